"""Imports torch and Numba for a command that is over in seconds."""

import contextlib
import gc
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def heavy_imports() -> Iterator[None]:
    """Python would spend half a second searching their objects for cycles, though they last as long as the process."""
    if "torch" in sys.modules or not gc.isenabled():  # a program of the user's called the command
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
