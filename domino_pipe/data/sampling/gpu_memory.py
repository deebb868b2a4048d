"""A GPU's memory: one pool with torch, one budget for all datasets, and uploads that never stall the host."""

import contextlib
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from domino_pipe.kernels.arrays import gpu_selected
from domino_pipe.kernels.cuda.launch import load_cupy

Filler = Callable[[np.ndarray], object]
_STAGES = 4  # buffers for streamed arrays, of which the one that was read longest ago is written next
_FIRST_PASS_BYTES = 4e9  # until steps have run, the free memory includes what they will need
_NO_STAGE: tuple[Any, Any] = ((), None)
_used: Counter[int] = Counter()  # by device: the bytes that all datasets keep there
_lock = threading.RLock()  # a finalizer may run in a thread that holds it


class GpuMemory:
    def __init__(self, device: torch.device, budget_gb: float | None) -> None:
        self._cupy, self._device, self._budget_gb = load_cupy(), device, budget_gb
        self._uploads: deque[tuple[Any, np.ndarray]] = deque()
        self._stages: deque[tuple[Any, Any]] = deque()  # each buffer, and the event after its last use
        self._stream: Any = None

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        """The current device and allocator are per thread, so every prefetch thread comes through here."""
        with gpu_selected(self._device.index), self._cupy.cuda.using_allocator(self._from_torchs_pool):
            yield

    def admits(self, size: int, share: float, is_first_pass: bool) -> bool:
        """Claims bytes, if all that is kept then stays within that share of the budget, and leaves as much free.

        With no budget given, it is half of what the steps leave. Torch holds on to their memory, so that is not free.
        """
        index = self._device.index
        with _lock:
            wanted, free = _used[index] + size, self._cupy.cuda.runtime.memGetInfo()[0]
            budget = (_used[index] + free) / 2
            if self._budget_gb is not None:
                budget = self._budget_gb * 1e9
            elif is_first_pass:
                budget = min(budget, _FIRST_PASS_BYTES)
            if wanted > share * budget or wanted + size > free:
                return False
            _used[index] = wanted
        weakref.finalize(self, _release, index, size)
        return True

    def copied(self, array: np.ndarray) -> Any:
        """A small array, on the default stream."""
        copy = self._cupy.empty(array.shape, array.dtype)
        self._send(copy, lambda target: np.copyto(target, array), self._cupy.cuda.get_current_stream())
        return copy

    @contextlib.contextmanager
    def streamed(self, count: int, fill: Filler) -> Iterator[Any]:
        """Bytes (count,) for the work that the block queues. They travel on a stream of their own, beside the step."""
        default = self._cupy.cuda.get_current_stream()
        with _lock:
            self._stream = self._stream or self._cupy.cuda.Stream(non_blocking=True)
            stage, last_use = self._stages.popleft() if len(self._stages) >= _STAGES else _NO_STAGE
        if len(stage) < count:  # new memory may still be read by work that is queued
            stage, last_use = self._cupy.empty(count + count // 8, np.uint8), default.record()
        array = stage[:count]
        self._stream.wait_event(last_use)
        default.wait_event(self._send(array, fill, self._stream))
        try:
            yield array
        finally:
            self._stages.append((stage, default.record()))

    def _send(self, array: Any, fill: Filler, stream: Any) -> Any:
        """Holds on to a pinned buffer until its copy has finished, and gives the event of that."""
        memory = self._cupy.cuda.alloc_pinned_memory(array.nbytes)
        pinned = np.frombuffer(memory, array.dtype, array.size).reshape(array.shape)
        fill(pinned)
        array.set(pinned, stream=stream)
        event = stream.record()
        with _lock:
            self._uploads.append((event, pinned))
            while self._uploads and self._uploads[0][0].done:
                self._uploads.popleft()
        return event

    def _from_torchs_pool(self, size: int) -> Any:
        """CuPy's own pool could not take what torch has freed, nor torch what CuPy has."""
        owner, cuda = torch.empty(size, dtype=torch.uint8, device=self._device), self._cupy.cuda
        return cuda.MemoryPointer(cuda.UnownedMemory(owner.data_ptr(), size, owner, self._device.index), 0)


def _release(index: int, size: int) -> None:
    with _lock:
        _used[index] -= size
