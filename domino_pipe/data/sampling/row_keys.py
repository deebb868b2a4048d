"""Finishes the keys that say which rows a sample holds.

On a CPU this goes through NumPy: torch would start threads of its own, which compete with the training step's.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from domino_pipe.data.sampling.placement import Tensors
from domino_pipe.runtime.buffers import empty

_INTEGER_KEYS = ("surface_source_rows", "surface_part_ids", "volume_source_rows")
_LARGEST_RATE, _LEAST_CHANCE = 3e38, 1e-37  # within float32, so that padding gives no NaN


def with_long_integers(tensors: Tensors) -> Tensors:
    """The tables hold int32, but torch's indices are int64."""
    return tensors | {key: _converted(tensors[key], "int64") for key in _INTEGER_KEYS if key in tensors}


def set_weights(tensors: Tensors, part: str, rates: Sequence[float]) -> None:
    """Sets them to 1 / min(1, c A), with each sample's rate c. The key holds the areas A, or is absent if all are 1."""
    key, mask = f"{part}_weights", tensors[f"{part}_mask"]
    if key not in tensors:
        tensors[key] = _converted(mask, "float32")
    xp: Any = np if mask.is_cpu else torch
    weights, is_real = (own.numpy() if own.is_cpu else own for own in (tensors[key], mask))
    with np.errstate(over="ignore"):
        for own, rate in zip(weights.reshape(len(rates), mask.shape[-1]), rates, strict=True):
            own *= min(rate, _LARGEST_RATE)
    xp.clip(weights, _LEAST_CHANCE, 1, out=weights)
    xp.divide(is_real, weights, out=weights)


def _converted(values: torch.Tensor, dtype: str) -> torch.Tensor:
    if not values.is_cpu:
        return values.to(getattr(torch, dtype))
    result = empty(tuple(values.shape), dtype)
    result[...] = values.numpy()
    return torch.from_numpy(result)
