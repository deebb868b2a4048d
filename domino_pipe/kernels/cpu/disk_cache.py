"""Keeps compiled kernels on disk: one file for each, named by everything that shaped its machine code.

Numba's own cache knows only the kernel's own file, so an edit to a helper leaves old code in use. It also numbers its
files through an index, so two first runs at once can file one signature's code under another's.
"""

import contextlib
import functools
import hashlib
import numbers
import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.core.sigutils import normalize_signature
from numba.extending import is_jitted

from domino_pipe.runtime.distributed.launchers import detect_launch


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:20]


@functools.cache
def sources_key(module_name: str) -> str:
    """Of a module's file, its constants, and in turn the modules whose kernels and helpers it imports by name."""
    module: Any = sys.modules[module_name]
    found = [hashlib.sha256(Path(module.__file__).read_bytes()).hexdigest()]
    for value in list(vars(module).values()):
        home = getattr(value, "__module__", "") if callable(value) else ""
        if _is_constant(value):
            found.append(repr(value.tolist() if isinstance(value, np.ndarray) else value))
        elif home != module_name and (is_jitted(value) or str(home).startswith(__package__)):
            found.append(sources_key(home))
    return _digest(found)


def _is_constant(value: object) -> bool:
    """Numba freezes these into the code."""
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, numbers.Number | np.ndarray)


class KernelCache(FunctionCache):
    """Numba chooses the folder. Its key for an entry holds the signature and the CPU's model and features."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Entries(self.cache_path, function)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler, and SciPy: half of a first batch's time. Loading needs neither.
        rtsys.initialize(context)
        compiled = self._load_overload(signature, context)
        if compiled is None:
            _announce_compilation()
        return compiled


class _Entries(IndexDataCacheFile):
    def __init__(self, folder: str, function: Callable[..., Any]) -> None:
        self._kernel = f"{function.__module__.rpartition('.')[2]}.{function.__name__}.kernel-"
        self._current = self._kernel + sources_key(function.__module__)
        super().__init__(folder, self._current, source_stamp=None)

    def _name(self, key: Any) -> str:
        arguments, _ = normalize_signature(key[0])
        fields = [getattr(argument, "fields", None) for argument in arguments]  # a named tuple's type omits them
        compiler = sys.implementation.cache_tag, numba.__version__, numba.config.BOUNDSCHECK
        return f"{self._current}-{_digest((key, fields, compiler))}.nbc"

    def load(self, key: Any) -> Any:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):  # absent, or torn by a power cut
            return self._load_data(self._name(key))

    def save(self, key: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # on a full disk, the next run compiles again
            self._save_data(self._name(key), data)
            for path in Path(self._cache_path).glob(f"{self._kernel}*.nbc"):
                if not path.name.startswith(self._current):
                    path.unlink()


@functools.cache
def _announce_compilation() -> None:
    if detect_launch().local_rank == 0:
        print("Compiling kernels for this machine. It may take a minute; later runs reuse them.", file=sys.stderr)
