"""How every CPU kernel is compiled: without the GIL, without fast-math, and cached on disk."""

import os
from collections.abc import Callable
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from domino_pipe.kernels.cpu.disk_cache import KernelCache, sources_key
from domino_pipe.runtime.scratch import private_folder

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}

# A child that is forked while another thread compiles or loads a kernel would wait for this lock for ever.
os.register_at_fork(
    before=global_compiler_lock.acquire,
    after_in_parent=global_compiler_lock.release,
    after_in_child=global_compiler_lock.release,
)


def kernel(function: Callable[..., Any]) -> Any:
    """An entry point. It is cached beside the source, or in the user's cache folder if that is read-only."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    try:
        dispatcher._cache = KernelCache(function)
    except RuntimeError:  # neither can be written
        numba.config.CACHE_DIR = private_folder("numba")
        dispatcher._cache = KernelCache(function)
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It allocates nothing, so it can skip reference counting."""
    sources_key(function.__module__)  # now, while the file still holds what was imported
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False, **_OPTIONS)(
        function
    )


def frozen(array: Any) -> Any:
    """A read-only view, so that mapped files and fresh arrays share one compiled version of a kernel."""
    view = array.view()
    view.flags.writeable = False
    return view
