"""How every CPU kernel is compiled: without the GIL, without fast-math, and cached on disk."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point. Numba caches it beside the source, or in the user's cache folder if that is read-only."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return _without_a_home(function)


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It allocates nothing, so it can skip reference counting."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **_OPTIONS)(
        function
    )


def frozen(array: Any) -> Any:
    """A read-only view, so that mapped files and fresh arrays share one compiled version of a kernel."""
    view = array.view()
    view.flags.writeable = False
    return view


def _without_a_home(function: Callable[..., Any]) -> Any:
    # Numba loads its cache as code, so the folder must be this user's alone.
    folder = Path(tempfile.gettempdir()) / f"domino_pipe-numba-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    if private:
        numba.config.CACHE_DIR = str(folder)
    return numba.njit(cache=private, **_OPTIONS)(function)
