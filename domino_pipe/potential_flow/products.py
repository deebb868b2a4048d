"""Matrices applied along the axes of fields."""

from collections.abc import Sequence

import torch
from torch import Tensor

from domino_pipe.kernels.cpu.products import product


def suit_kernels(*tensors: Tensor) -> bool:
    """Whether a CPU kernel may stand in for torch: they hold float32 on the host, and nothing traces them."""
    return not torch.compiler.is_compiling() and all(
        type(own) is Tensor and own.is_cpu and own.dtype == torch.float32 and not own.requires_grad for own in tensors
    )


def along(field: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """A matrix (m, n) applied along one axis of fields (..., nx, ny, nz)."""
    if suit_kernels(field, matrix):
        return torch.from_numpy(product(field.contiguous().numpy(), matrix.numpy(), field.ndim - 3 + axis))
    if axis == 2:
        return field @ matrix.T
    if axis == 1:
        return matrix @ field
    return (matrix @ field.flatten(-2)).unflatten(-1, field.shape[-2:])


def along_each(field: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """One matrix for each of the three axes: their Kronecker product applied to fields (..., nx, ny, nz)."""
    for axis, matrix in enumerate(matrices):
        field = along(field, matrix, axis)
    return field
