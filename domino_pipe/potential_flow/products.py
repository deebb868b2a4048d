"""Matrices applied along the axes of fields."""

from collections.abc import Sequence

from torch import Tensor


def along(field: Tensor, matrix: Tensor, axis: int) -> Tensor:
    """A matrix (m, n) applied along one axis of fields (..., nx, ny, nz)."""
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
