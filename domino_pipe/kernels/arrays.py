"""Tells NumPy arrays, CuPy arrays and torch tensors apart, and hands data between them without copies."""

import contextlib
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.kernels.cuda.launch import load_cupy
from domino_pipe.runtime.forks import torch_safe_after_fork


def is_tensor(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_cupy(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def to_host(array: Any) -> np.ndarray:
    if is_tensor(array):
        return _plain_tensor(array).cpu().numpy()
    return load_cupy().asnumpy(array) if is_cupy(array) else np.asarray(array)


def _plain_tensor(tensor: Any) -> Any:
    tensor = tensor.detach()
    if tensor.dtype != sys.modules["torch"].bfloat16:
        return tensor
    with torch_safe_after_fork():
        return tensor.float()


@contextlib.contextmanager
def gpu_selected(index: int) -> Iterator[None]:
    """For CuPy, and for torch, which keeps its own note of the current device and exports tensors of no other.

    torch goes first: CuPy then has no other device to restore, and so opens no context on one.
    """
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    for_torch = cuda.device(index) if cuda and cuda.is_available() else contextlib.nullcontext()
    with for_torch, load_cupy().cuda.Device(index):
        yield


class Home(NamedTuple):
    """Where a kernel's main input lives: its other inputs are brought there, and its results go back there."""

    tensor: bool = False
    gpu: int | None = None

    @classmethod
    def of(cls, array: Any) -> "Home":
        if is_tensor(array):
            return cls(True, array.device.index if array.device.type == "cuda" else None)
        return cls(False, array.device.id if is_cupy(array) else None)

    @property
    def xp(self) -> Any:
        return np if self.gpu is None else load_cupy()

    def selected(self) -> AbstractContextManager[Any]:
        return contextlib.nullcontext() if self.gpu is None else gpu_selected(self.gpu)

    def bring(self, array: Any) -> Any:
        """`array` as a NumPy array, or as a CuPy array on this GPU, which must be selected."""
        if self.gpu is None:
            return to_host(array)
        cupy, origin = load_cupy(), Home.of(array)
        if origin.gpu is None:
            host = to_host(array)
            return cupy.asarray(host.astype(host.dtype.newbyteorder("="), order="C", copy=False), blocking=True)
        if origin.tensor:
            return cupy.from_dlpack(_plain_tensor(array).to(f"cuda:{self.gpu}").contiguous())
        return array if origin.gpu == self.gpu else array.copy()  # CuPy copies onto the current device

    def give(self, array: Any) -> Any:
        """A result as the caller's kind of array."""
        if not self.tensor:
            return array
        import torch

        # Negative strides abort the process inside torch.
        array = array if array.flags.c_contiguous else array.copy()
        return torch.from_numpy(array) if self.gpu is None else torch.from_dlpack(array)
