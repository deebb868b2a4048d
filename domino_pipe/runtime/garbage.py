"""Pauses Python's garbage collector while many long-lived objects are made, since it would find nothing to free."""

import contextlib
import gc
import sys
from collections.abc import Iterator

_NEVER = 1 << 30


@contextlib.contextmanager
def heavy_imports() -> Iterator[None]:
    """Around a command's imports of torch and Numba, where collections would take half a second."""
    if "torch" in sys.modules or not gc.isenabled():  # a program of the user's called the command
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def no_full_collections() -> Iterator[None]:
    """Suspends collections of the oldest generation. Short-lived cycles are still freed."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        if old != _NEVER:  # or another thread's block restores it
            gc.set_threshold(young, middle, old)
