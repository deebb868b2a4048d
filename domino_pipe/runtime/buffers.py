"""Reuses the memory of batches that have been dropped. Fresh pages cost several times more than filling them."""

import contextlib
import math
import weakref
from collections import deque
from typing import Any

import numpy as np

_POOLED_FROM, _MOST_IDLE = 1 << 16, 1 << 29  # bytes
_idle: deque[np.ndarray] = deque(maxlen=64)  # the one that has been idle the longest comes first


def empty(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Like `np.empty`. The memory returns to the pool only when nothing refers to it any more."""
    count = math.prod(shape)
    size = count * np.dtype(dtype).itemsize
    if not _POOLED_FROM <= size <= _MOST_IDLE // 2:
        return np.empty(shape, dtype)
    memory = _take(size)
    # Every view and tensor of the result keeps `lease` alive, but not the other way round.
    lease = np.frombuffer(memory.data, dtype, count)
    weakref.finalize(lease, _give_back, memory).atexit = False
    return lease.reshape(shape)


# Both use only atomic deque operations: finalizers may run in any thread, at any moment.
def _take(size: int) -> np.ndarray:
    unsuited: list[np.ndarray] = []
    try:
        while not size <= len(memory := _idle.pop()) <= 1.25 * size:
            unsuited.append(memory)
    except IndexError:
        memory = np.empty(size, np.uint8)
    _idle.extend(reversed(unsuited))
    return memory


def _give_back(memory: np.ndarray) -> None:
    _idle.append(memory)
    with contextlib.suppress(IndexError, RuntimeError):  # another thread has changed it meanwhile
        while sum(map(len, _idle)) > _MOST_IDLE:
            _idle.popleft()
