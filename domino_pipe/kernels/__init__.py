"""Kernels over NumPy arrays, CuPy arrays and torch tensors. Each returns its input's kind, on its input's device."""

from domino_pipe.kernels.padding import pad, unpad
from domino_pipe.kernels.sampling import WeightTable, sample_indices, shuffle
from domino_pipe.kernels.search import farthest, nearest, signed_distance, within

__all__ = [
    "WeightTable",
    "farthest",
    "nearest",
    "pad",
    "sample_indices",
    "shuffle",
    "signed_distance",
    "unpad",
    "within",
]
