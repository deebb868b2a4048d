"""Pads rows with a mask, and undoes it. Tensors stay in torch, so that gradients flow through."""

import math
from typing import Any

import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.kernels.arrays import Home, is_cupy, is_tensor, to_host
from domino_pipe.kernels.checks import checked_count
from domino_pipe.kernels.cuda.gather import take_rows
from domino_pipe.runtime.forks import torch_safe_after_fork
from domino_pipe.runtime.profiling import profile


@profile
def pad(array: Any, n: int, value: Any = 0) -> tuple[Any, Any]:
    """Appends rows to an array. Nothing is ever cut.

    Args:
        array: Rows (N, ...), or None.
        n: How many rows the result has at least.
        value: What the new rows hold.

    Returns:
        The rows (max(n, N), ...) and a mask (max(n, N),) that is true on the real ones, both of the array's kind and
        on its device; or (None, None) for None.

    Raises:
        ConfigError: `n` is no whole number, 0 or more.
    """
    if array is None:
        return None, None
    real = len(array)
    n = max(checked_count(n, "n"), real)
    if is_tensor(array):
        import torch

        with torch_safe_after_fork():
            filler = array.new_full((n - real, *array.shape[1:]), value)
            return torch.cat([array, filler]), torch.arange(n, device=array.device) < real
    home = Home.of(array)
    with home.selected():
        rows = home.xp.arange(n, dtype=np.int64)
        if home.gpu is not None:
            return take_rows(array, rows[:real], n, value), rows < real
        array = np.asarray(array)
        return np.concatenate([array, np.full((n - real, *array.shape[1:]), value, array.dtype)]), rows < real


@profile
def unpad(padded: Any, mask: Any) -> Any:
    """Takes the real rows out of a padded array.

    Args:
        padded: Rows (N, ...), a batch (B, N, ...), or None.
        mask: (N,) or (B, N), true on real rows, of any kind and on any device. None keeps `padded` as it is.

    Returns:
        The real rows (R, ...) in order, one item of a batch after another, of the array's kind and on its device.

    Raises:
        DataError: The array's shape does not start with the mask's.
    """
    if padded is None or mask is None:
        return padded
    padded, mask = (given if hasattr(given, "shape") else np.asarray(given) for given in (padded, mask))
    if tuple(mask.shape) != tuple(padded.shape[: mask.ndim]):
        raise DataError(
            f"mask: its shape {tuple(mask.shape)} does not lead the array's {tuple(padded.shape)}. Pass the mask that "
            "came with this array."
        )
    if is_tensor(padded):
        import torch

        if not is_tensor(mask):
            origin = Home.of(mask)._replace(tensor=True)
            with origin.selected():
                mask = origin.give(mask if is_cupy(mask) else to_host(mask).astype(bool))
        with torch_safe_after_fork():
            return padded[mask.to(padded.device, torch.bool)]
    home = Home.of(padded)
    with home.selected():
        rows = home.xp.flatnonzero(home.bring(mask))
        table = padded.reshape(math.prod(mask.shape), *padded.shape[mask.ndim :])
        return table[rows] if home.gpu is None else take_rows(table, rows)
