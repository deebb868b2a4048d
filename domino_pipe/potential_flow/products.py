"""Matrices applied along the axes of fields."""

from collections.abc import Sequence

import torch
from torch import Tensor

from domino_pipe.kernels.cpu.grids.products import FEWEST_COLUMNS, multiply


def along(field: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """A matrix (m, n) applied along one axis of fields (..., nx, ny, nz)."""
    if axis == 2:
        return _product(field.flatten(0, -2), matrix.T).unflatten(0, field.shape[:-1])
    if axis == 1:
        return _product(matrix, field)
    return _product(matrix, field.flatten(-2)).unflatten(-1, field.shape[-2:])


def along_each(field: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    for axis, matrix in enumerate(matrices):
        field = along(field, matrix, axis)
    return field


def is_plain(*tensors: Tensor) -> bool:
    """Whether a CPU kernel can take them."""
    if torch.compiler.is_compiling():
        return False
    return all(own.device.type == "cpu" and own.dtype == torch.float32 and not own.requires_grad for own in tensors)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Of (m, k) and (..., k, n)."""
    if right.shape[-1] < FEWEST_COLUMNS or not is_plain(left, right):
        return left @ right
    rights = right.contiguous().view(-1, *right.shape[-2:])
    results = right.new_empty(len(rights), len(left), right.shape[-1])
    multiply(left.contiguous().numpy(), rights.numpy(), results.numpy())
    return results.view(*right.shape[:-2], *results.shape[1:])
