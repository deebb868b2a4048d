"""The steps of conjugate gradients on a grid. Fields are (ny, nx, nz), so that y and z each take one product."""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import kernel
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
def add_outflow(field: Any, conductances: Any, strides: Any, result: Any) -> None:
    """Of a flat field. `conductances` (3, N) join each cell to the one a stride further, and are 0 at the ends."""
    flows = np.empty(4096, field.dtype)
    for start in range(0, len(field), len(flows)):
        for axis in range(3):
            near, far = field[start:], field[start + strides[axis] :]
            own, leaving, arriving = conductances[axis, start:], result[start:], result[start + strides[axis] :]
            count = min(len(flows), len(far))
            for i in range(count):
                flows[i] = own[i] * (near[i] - far[i])
                leaving[i] += flows[i]
            for i in range(count):
                arriving[i] -= flows[i]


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
