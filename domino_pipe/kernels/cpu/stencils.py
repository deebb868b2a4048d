"""The steps of conjugate gradients on a grid. Fields are (ny, nx, nz), so that y and z each take one product."""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.simd import LANES, load, multiply_add, store


@kernel
def solve_lines(values: Any, couplings: Any, inverse_pivots: Any) -> None:
    """Solves, in place, a symmetric tridiagonal system along x for each y and z. Its off-diagonal is -couplings.

    nz is a multiple of `LANES`.
    """
    ny, nx, nz = values.shape
    for j in range(ny):
        plane, pivots = values[j], inverse_pivots[j]
        for at in range(0, nz, LANES):
            store(plane, at, load(plane, at) * load(pivots, at))
        for i in range(1, nx):
            for at in range(i * nz, (i + 1) * nz, LANES):
                store(
                    plane, at, multiply_add(load(plane, at - nz), couplings[i - 1], load(plane, at)) * load(pivots, at)
                )
        for i in range(nx - 2, -1, -1):
            for at in range(i * nz, (i + 1) * nz, LANES):
                store(plane, at, multiply_add(load(plane, at + nz), load(pivots, at) * couplings[i], load(plane, at)))


@kernel
def outflow(field: Any, conductances: Any, strides: Any, result: Any) -> None:
    """The net flow out of each cell of a flat field, but for those of the first and the last plane.

    `conductances` (3, N) join each cell to the one a stride further, and are 0 at the ends. The second stride is the
    longest.
    """
    x, y, z = np.uint64(strides[0]), np.uint64(strides[1]), np.uint64(strides[2])
    along_x, along_y, along_z = conductances[0], conductances[1], conductances[2]
    for i in range(y, np.uint64(len(field)) - y):
        result[i] = (
            _through_both_faces(field, along_x, i, x)
            + _through_both_faces(field, along_y, i, y)
            + _through_both_faces(field, along_z, i, z)
        )


@helper
def _through_both_faces(field: Any, conductances: Any, i: Any, stride: Any) -> Any:
    return conductances[i] * (field[i] - field[i + stride]) + conductances[i - stride] * (field[i] - field[i - stride])


@kernel
def outflow_at(cells: Any, field: Any, conductances: Any, strides: Any, base: Any, result: Any) -> None:
    """The same for any of the cells, added to their values in `base`."""
    for i in cells:
        total = base[i]
        for axis in range(3):
            after, before = i + strides[axis], i - strides[axis]
            if after < len(field):
                total += conductances[axis, i] * (field[i] - field[after])
            if before >= 0:
                total += conductances[axis, before] * (field[i] - field[before])
        result[i] = total


@kernel
def dot(first: Any, second: Any) -> float:
    """Of fields, in an order that is the same on any processor."""
    sums = np.zeros(first[0].size, np.float32)
    for j in range(len(first)):
        a, b = first[j].reshape(-1), second[j].reshape(-1)
        for i in range(len(sums)):
            sums[i] += a[i] * b[i]
    total = 0.0
    for value in sums:  # NumPy's `sum` would make loading this kernel import SciPy
        total += value
    return total


@kernel
def add_scaled(field: Any, factor: float, other: Any) -> None:
    """field += factor * other."""
    a, b, scale = field.reshape(-1), other.reshape(-1), np.float32(factor)
    for i in range(len(a)):
        a[i] += scale * b[i]


@kernel
def scale_and_add(field: Any, factor: float, other: Any) -> None:
    """field = factor * field + other."""
    a, b, scale = field.reshape(-1), other.reshape(-1), np.float32(factor)
    for i in range(len(a)):
        a[i] = scale * a[i] + b[i]
