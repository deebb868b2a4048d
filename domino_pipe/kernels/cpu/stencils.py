"""The steps of conjugate gradients on a grid. Fields are (ny, nx, nz), so that y and z each take one product."""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import kernel


@kernel
def solve_lines(values: Any, couplings: Any, inverse_pivots: Any) -> None:
    """Solves, in place, a symmetric tridiagonal system along x for each y and z. Its off-diagonal is -couplings."""
    ny, nx, nz = values.shape
    for j in range(ny):
        plane, pivots = values[j], inverse_pivots[j]
        for k in range(nz):
            plane[0, k] *= pivots[0, k]
        for i in range(1, nx):
            line, former, own, coupling = plane[i], plane[i - 1], pivots[i], couplings[i - 1]
            for k in range(nz):
                line[k] = (line[k] + coupling * former[k]) * own[k]
        for i in range(nx - 2, -1, -1):
            line, later, own, coupling = plane[i], plane[i + 1], pivots[i], couplings[i]
            for k in range(nz):
                line[k] += coupling * own[k] * later[k]


@kernel
def outflow(field: Any, conductances: Any, strides: Any, result: Any) -> None:
    """Of a flat field. `conductances` (3, N) join each cell to the one a stride further, and are 0 at the ends."""
    result[:] = 0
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
