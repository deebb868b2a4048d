"""Turns a case's potential flow (the batch key `ideal_flow`) into features of points, and into probes on its surface.

Lengths are in the grid's unit. Take a point x at a distance d from the body, and the unit normal n of its closest wall
point. Let f(x) be the spline interpolant of the flow's channels and of `_VIEWS`, their blurred and shifted copies.
The features are:

    x - the grid's centre                                       3
    m = n exp(-d / 0.15)                                        3
    1 on the surface, 0 in the volume                           1
    exp(-d / s)                                                 for each s of `_BODY_SCALES`
    the sum over the tunnel's walls of exp(-gap / s)            for each s of `_WALL_SCALES`
    f, grad f and m . grad f                                    1 + 3 + 1 for each channel and view
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from domino_pipe.kernels.cpu.jit import kernel
from domino_pipe.kernels.cpu.simd import LANES, load, splat, store
from domino_pipe.potential_flow.flows import CHANNELS
from domino_pipe.potential_flow.grid import FlowGrid
from domino_pipe.potential_flow.products import suit_kernels
from domino_pipe.potential_flow.splines import SplineReader
from domino_pipe.potential_flow.surroundings import Surroundings, View

_FRACTION, _PRESSURE = range(2)
_VIEWS = (
    *(View(_FRACTION, blur) for blur in (0.0, 0.08, 0.2)),
    *(View(_FRACTION, axis=axis, reach=reach) for axis in range(3) for reach in (0.25, -0.25)),
    View(_PRESSURE, 0.1),
)
# In the grid's units: how near the body, and how near a wall such as the ground.
_BODY_SCALES, _WALL_SCALES, _NORMAL_SCALE = (0.001, 0.008, 0.03, 0.1, 0.3), (0.015, 0.05, 0.15), 0.15
_FAINT_SLOPE = 0.04  # of the volume fraction, per cell; a cell with a smaller slope gives no probe
_WEIGHT_STEPS = 2.0**32  # to a weight of 1, in fixed point
_LAYER_CELLS = 1.5  # over which the volume fraction falls from 1 to 0
FEATURES = 7 + len(_BODY_SCALES) + len(_WALL_SCALES) + 5 * (len(CHANNELS) + len(_VIEWS))


class Grids(NamedTuple):
    fine: Tensor  # (B, nx, ny, nz, CHANNELS)
    coarse: Tensor  # (B, mx, my, mz, views)
    fraction: Tensor  # (B, nx, ny, nz) the share of each cell that lies inside the body


class Points(NamedTuple):
    positions: Tensor  # (B, N, 3), physical
    normals: Tensor  # (B, N, 3), away from the body
    distances: Tensor  # (B, N, 1), physical, from the body
    on_surface: Tensor  # (B, N, 1): 1 or 0

    @classmethod
    def of_surface(cls, positions: Tensor, normals: Tensor) -> "Points":
        zeros = torch.zeros_like(positions[..., :1])
        return cls(positions, normals, zeros, zeros + 1)

    @classmethod
    def joined(cls, *parts: "Points") -> "Points":
        return cls(*(torch.cat(same, 1) for same in zip(*parts, strict=True)))


class FlowReader(nn.Module):
    """It has no weights. Every feature is a smooth function of the grid and of the point."""

    width = FEATURES
    middle: Tensor
    body_rates: Tensor
    wall_rates: Tensor
    probed_cells: Tensor

    def __init__(self, grid: FlowGrid) -> None:
        super().__init__()
        self._grid, self.surroundings = grid, Surroundings(grid, _VIEWS)
        self.read = SplineReader()
        constants = {
            "middle": [(axis.low + axis.high) / 2 for axis in grid.axes],
            "body_rates": -1 / np.array(_BODY_SCALES) / grid.unit,
            "wall_rates": -1 / np.array(_WALL_SCALES) / grid.unit,
        }
        constants |= {f"centers_{at}": axis.centers for at, axis in enumerate(grid.axes)}
        for name, value in constants.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32), persistent=False)
        i, j, k = np.indices(grid.shape).reshape(3, -1) % (2 if grid.is_fine else 1)  # every fourth cell, or all
        self.register_buffer("probed_cells", torch.tensor(np.flatnonzero((i == j) & (j == k))), persistent=False)

    def grids(self, flow: Tensor) -> Grids:
        fraction = flow[..., CHANNELS.index("solid")].contiguous()
        pressure = flow[..., CHANNELS.index("wake_pressure")]
        sources = [self.surroundings.halved(own) for own in (fraction, pressure.addcmul(pressure, fraction, value=-1))]
        return Grids(flow, self.surroundings(torch.stack(sources, 1)), fraction)

    def forward(self, grids: Grids, points: Points) -> Tensor:
        """(B, N, FEATURES)."""
        unit = self._grid.unit
        places, rates = self._grid.places(points.positions)
        shares = self._grid.shares(places)
        readings = [self.read(fields, shares) for fields in (grids.fine, grids.coarse)]
        # Far from the body, the direction from its nearest point jumps, so it must not count there.
        normals = points.normals * decay(points.distances * (-1 / _NORMAL_SCALE / unit))
        features = [
            (points.positions - self.middle) / unit,
            normals,
            points.on_surface,
            decay(points.distances * self.body_rates),
            self._nearness_to_walls(points.positions),
        ]
        return _with_readings(torch.cat(features, -1), readings, rates * unit, normals)

    def drawn_probes(self, grids: Grids, draws: Tensor) -> Points:
        """A probe for each of `draws` (B, P), which are shares of the surface's area."""
        weights = _surface_weights(grids.fraction).flatten(1)
        # CUDA has no deterministic running sum of floats.
        totals = (weights * _WEIGHT_STEPS).long().cumsum(1).to(weights.dtype)
        cells = torch.searchsorted(totals, draws * totals[:, -1:]).clamp_max(totals.shape[1] - 1)
        return self._probes_of(grids.fraction, cells)

    def all_probes(self, grids: Grids) -> tuple[Points, Tensor]:
        """Probes in the cells that the surface passes through, and their weights (B, P), which follow its area."""
        weights = _surface_weights(grids.fraction).flatten(1).index_select(1, self.probed_cells)
        count = max(int((weights > 0).sum(1).max()), 1)
        chosen = (weights <= 0).to(torch.uint8).argsort(dim=1, stable=True)[:, :count]
        return self._probes_of(grids.fraction, self.probed_cells[chosen]), weights.gather(1, chosen)

    def _probes_of(self, fraction: Tensor, cells: Tensor) -> Points:
        """The centres of cells (B, P), moved along the normal to where the volume fraction is 1/2."""
        ny, nz = fraction.shape[2:]
        numbers = cells // (ny * nz), cells // nz % ny, cells % nz
        centers = torch.stack([self.get_buffer(f"centers_{at}")[own] for at, own in enumerate(numbers)], -1)
        shares = self._grid.shares(torch.stack(numbers, -1).to(fraction.dtype) + 0.5)
        readings = self.read(fraction[..., None], shares)[..., 0]
        values, slopes = readings[..., :1], readings[..., 1:]
        normals = -slopes * (slopes.square().sum(-1, keepdim=True) + 1e-4).rsqrt()
        positions = centers + normals * (values - 0.5) * (_LAYER_CELLS * self._grid.axes[0].step)
        return Points.of_surface(positions, normals)

    def _nearness_to_walls(self, positions: Tensor) -> Tensor:
        nearness = positions.new_zeros(*positions.shape[:-1], len(_WALL_SCALES))
        for gaps in self._grid.gaps_to_walls(positions):
            nearness = nearness + decay(gaps.clamp_min(0)[..., None] * self.wall_rates)
        return nearness


def _with_readings(leading: Tensor, readings: list[Tensor], rates: Tensor, normals: Tensor) -> Tensor:
    """The leading features, and then f, grad f and m . grad f, of two grids' readings (B, N, 4, C)."""
    if suit_kernels(leading, *readings, rates, normals):
        features = leading.new_empty(*leading.shape[:2], FEATURES)
        _fill(*(own.contiguous().flatten(0, 1).numpy() for own in (features, leading, *readings, rates, normals)))
        return features
    both = torch.cat(readings, -1)
    slopes = both[:, :, 1:] * rates[..., None]
    return torch.cat([leading, both[:, :, 0], slopes.flatten(2), (slopes * normals[..., None]).sum(2)], -1)


@kernel
def _fill(features: Any, leading: Any, fine: Any, coarse: Any, rates: Any, normals: Any) -> None:
    """Each grid has at least `LANES` channels."""
    channels = fine.shape[2] + coarse.shape[2]
    for point in range(len(features)):
        for column in range(leading.shape[1]):
            features[point, column] = leading[point, column]
        first = point * features.shape[1] + leading.shape[1]
        for readings in (fine, coarse):
            count = readings.shape[2]
            for group in range(0, count, LANES):
                channel, along_normal = min(group, count - LANES), splat(0)
                store(features, first + channel, load(readings, 4 * point * count + channel))
                for axis in range(3):
                    slope = load(readings, (4 * point + 1 + axis) * count + channel) * rates[point, axis]
                    store(features, first + (1 + axis) * channels + channel, slope)
                    along_normal = along_normal + slope * normals[point, axis]
                store(features, first + 4 * channels + channel, along_normal)
            first += count


def _surface_weights(fraction: Tensor) -> Tensor:
    """(B, nx, ny, nz): about the surface's area in each cell, from the gradient of the volume fraction f.

    weight = e^2 / (e + e0), where e = max(|grad f| - e0, 0) and e0 is `_FAINT_SLOPE`. The sum of |grad f| across a
    surface is the same wherever the surface lies among the cells.
    """
    squares = torch.full_like(fraction, 1e-12)
    for axis in (1, 2, 3):
        inner = fraction.shape[axis] - 2
        steps = fraction.narrow(axis, 2, inner) - fraction.narrow(axis, 0, inner)
        squares.narrow(axis, 1, inner).addcmul_(steps, steps, value=0.25)
    excess = (squares.sqrt() - _FAINT_SLOPE).relu_()
    return excess * excess / (excess + _FAINT_SLOPE)


def decay(exponents: Tensor) -> Tensor:
    return exponents.clamp_min(-30).exp()  # without the clamp, products would be subnormal numbers, which are slow
