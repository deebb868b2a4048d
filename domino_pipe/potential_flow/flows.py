"""A shape's solid on a grid, and two potential flows: around the solid, and around it with a wake."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.potential_flow.grid import FlowGrid, blurring, carrying, midway, smooth_step
from domino_pipe.potential_flow.poisson import EvenMedium, net_inflow, potential
from domino_pipe.potential_flow.products import along, along_each
from domino_pipe.potential_flow.splines import spread_normals
from domino_pipe.potential_flow.streamlines import History

CHANNELS = (
    *("solid", "wake", "potential", "pressure", "wake_potential", "wake_pressure"),
    *("wall_passed", "suction_passed", "rise_passed", "wake_rise_passed"),
)
_LEAK = 0.02  # the solid's conductivity; less would take more iterations
_WAKE_REACH, _WAKE_OPACITY = 2.0, 24.0  # a tenth of a unit of solid casts a shadow of 70%, which fades over two
_STEEP_RISE = 10.0  # of the pressure coefficient, over a unit


class _Flow(NamedTuple):
    potential: Tensor  # (nx, ny, nz), of the disturbance
    velocity: Tensor  # (3, nx, ny, nz)
    pressure: Tensor  # (nx, ny, nz), the coefficient


class IdealFlow:
    """Lengths are in the grid's units, and the stream's speed is 1."""

    def __init__(self, grid: FlowGrid, dtype: torch.dtype = torch.float32) -> None:
        self._grid = grid
        self._like = like = torch.zeros((), dtype=dtype, device="cpu")
        widths = [axis.widths / grid.unit for axis in grid.axes]
        self._by_place = EvenMedium([np.ones(count) for count in grid.shape], like)
        self._by_length = EvenMedium(widths, like)
        spread = np.ix_(*widths)
        self._gaps = [like.new_tensor(own) for own in np.ix_(*((own[1:] + own[:-1]) / 2 for own in widths))]
        self._faces = [like.new_tensor(math.prod(spread[:axis] + spread[axis + 1 :])) for axis in range(3)]
        self._to_the_wall = [like.new_tensor(blurring(axis.edges, 0.7 * axis.step)) for axis in grid.axes]
        self._history = History(grid, like)

    def __call__(self, centers: Tensor, vectors: Tensor, direction: np.ndarray) -> Tensor:
        """(nx, ny, nz, CHANNELS), for small pieces of a surface with centres and outward area vectors (N, 3)."""
        solid = self.solid(centers, vectors)
        axis = int(np.abs(direction).argmax())
        sign = int(np.sign(direction[axis]))
        downstream = carrying(self._grid.axes[axis].edges / self._grid.unit, sign * _WAKE_REACH)
        wake = 1 - torch.exp(-_WAKE_OPACITY * along(solid, self._like.new_tensor(downstream), axis))
        plain, wakeful = self._flow(1 - solid, direction), self._flow((1 - solid) * (1 - wake), direction)
        passed = self._history(self._burdens(solid, plain, wakeful), plain.velocity, axis, sign)
        channels = [solid, wake, plain.potential, plain.pressure, wakeful.potential, wakeful.pressure, *passed]
        return torch.stack(channels, -1)

    def solid(self, centers: Tensor, vectors: Tensor) -> Tensor:
        """(nx, ny, nz): 1 inside, 0 outside, and smooth between.

        Its Laplacian is an integral over the surface. So it ignores how that is cut into triangles, hardly notices a
        thin rod, and bridges holes.
        """
        grid = self._grid
        places, rates = grid.places(centers)
        in_cells = vectors * rates.roll(1, -1) * rates.roll(2, -1) * grid.exposure(centers)[:, None]
        winding = -self._by_place(spread_normals(places, in_cells, grid.shape))
        corners = winding[tuple(slice(None, None, count - 1) for count in grid.shape)]
        return smooth_step(winding - corners.mean())

    def _flow(self, openness: Tensor, direction: np.ndarray) -> _Flow:
        """Velocity and pressure are those of the open side, carried a little across the wall."""
        conductances, blocked = [], []
        for axis, (face, gap, speed) in enumerate(zip(self._faces, self._gaps, direction.tolist(), strict=True)):
            conductivity = _LEAK + (1 - _LEAK) * midway(openness, axis)
            conductances.append(conductivity * (face / gap))
            blocked.append((1 - conductivity) * (face * speed))
        disturbance = potential(net_inflow(blocked), conductances, self._by_length)
        velocity = self._gradient(disturbance) + self._like.new_tensor(direction)[:, None, None, None]
        values = torch.cat([velocity, 1 - velocity.square().sum(0, keepdim=True)])
        weight = openness + 1e-3
        means = along_each(weight * values, self._to_the_wall) / along_each(weight, self._to_the_wall)
        return _Flow(disturbance, means[:3], means[3])

    def _burdens(self, solid: Tensor, plain: _Flow, wakeful: _Flow) -> Tensor:
        """(4, nx, ny, nz): what thickens a boundary layer or tears it off: wall, suction, and rising pressure."""
        blurred = along_each(solid, self._to_the_wall)
        nearness = 4 * blurred * (1 - blurred)
        heading = plain.velocity * (plain.velocity.square().sum(0) + 0.1).rsqrt()
        rises = [(self._gradient(flow.pressure) * heading).sum(0) / _STEEP_RISE for flow in (plain, wakeful)]
        excesses = torch.stack([-plain.pressure, *rises]).relu().square()
        return torch.cat([nearness[None], nearness * excesses])

    def _gradient(self, field: Tensor) -> Tensor:
        """(3, nx, ny, nz), at the cells' centres."""
        slopes = []
        for axis, gap in enumerate(self._gaps):
            closed_ends = [0, 0] * (2 - axis) + [1, 1]
            slopes.append(midway(torch.nn.functional.pad(field.diff(dim=axis) / gap, closed_ends), axis))
        return torch.stack(slopes)
