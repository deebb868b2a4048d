"""Reuses the memory of batches that have been dropped. Fresh pages cost several times more than filling them."""

import math
import weakref
from collections import deque

import numpy as np

_POOLED_FROM, _POOLED_UP_TO = 1 << 15, 1 << 24  # items
_KEPT = 16
_idle: deque[np.ndarray] = deque(maxlen=_KEPT)


def empty_floats(shape: tuple[int, ...]) -> np.ndarray:
    """Like `np.empty(shape, np.float32)`. The memory returns to the pool when nothing refers to it any more."""
    size = math.prod(shape)
    if not _POOLED_FROM <= size <= _POOLED_UP_TO:
        return np.empty(shape, np.float32)
    memory = _take(size)
    # Every view and tensor of the result keeps `lease` alive, but not the other way round.
    lease = np.frombuffer(memory.data, np.float32, size)
    weakref.finalize(lease, _idle.append, memory).atexit = False
    return lease.reshape(shape)


def _take(size: int) -> np.ndarray:
    # Only atomic deque operations: finalizers may run in any thread, at any moment.
    for _ in range(len(_idle)):
        try:
            memory = _idle.pop()
        except IndexError:
            break
        if size <= len(memory) <= 1.25 * size:
            return memory
        _idle.appendleft(memory)
    return np.empty(size, np.float32)
