"""Carries a wing's vortex lattice onto the grid, which could not resolve its trailing edge itself.

Across the camber surface and the wake, the potential jumps by mu(x, y). With a smooth step H from 0 below that sheet to
1 above it, the field B = -mu grad H has the sheet's vorticity. The sheet induces the velocity

    B + grad psi,    where div(B + grad psi) = 0.
"""

import numpy as np
import torch
from torch import Tensor

from domino_pipe.potential_flow.grid import FlowGrid, midway
from domino_pipe.potential_flow.lattice import Lattice, Wall
from domino_pipe.potential_flow.wing import wing_of

_SHEET_WIDTH = 0.7  # the standard deviation of grad H, in cells


def lattice_of(
    centers: Tensor, vectors: Tensor, direction: np.ndarray, axes: np.ndarray, grid: FlowGrid
) -> Lattice | None:
    """For quadrature points (N, 3), and the body's axes (3, 3). None if the body is no wing."""
    wing = wing_of(centers, vectors, axes)
    if wing is None:
        return None
    walls = [Wall(own, axes[own, at] * place) for at, place in grid.walls for own in (1, 2) if axes[own, at]]
    return Lattice.of(wing, (axes @ direction).tolist(), walls)


def sheet_steps(lattice: Lattice, axes: np.ndarray, grid: FlowGrid) -> list[Tensor]:
    """For each of the grid's axes: B times the distance between neighbouring cells, in the grid's units."""
    order = np.abs(axes).argmax(1).tolist()  # the grid's axis for each of the body's
    x, y, z = (lattice.edges.new_tensor(axes[own, at] * grid.axes[at].centers) for own, at in enumerate(order))
    heights = lattice.wing.height(x[:, None], y)
    above = torch.special.ndtr((z.float() - heights.float()[..., None]) / (_SHEET_WIDTH * grid.cell))
    jump = (lattice.jump(x, y, grid.cell) / grid.unit).float()[..., None].expand_as(above)
    above, jump = (own.movedim((0, 1, 2), order) for own in (above, jump))
    return [-midway(jump, axis) * above.diff(dim=axis) for axis in range(3)]
