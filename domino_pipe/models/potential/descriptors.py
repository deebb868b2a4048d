"""What the out-of-distribution score knows of a shape: its outline on a coarse grid, and features of its points."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from domino_pipe.cases.case import Case
from domino_pipe.data.cache.potential_flow import fraction_around, volume_fraction_of
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.potential_flow.grid import FlowGrid, blurring
from domino_pipe.potential_flow.plane import FlowPlane
from domino_pipe.potential_flow.products import along, along_each
from domino_pipe.potential_flow.splines import SplineReader
from domino_pipe.potential_flow.surroundings import Surroundings, View

_BLURRED = (View(0), View(0, 0.08), View(0, 0.2))
_CARRIED = tuple(View(0, axis=axis, reach=reach) for axis in range(3) for reach in (0.4, -0.4))
_SHIFTS = np.linspace(-0.3, 0.3, 21)  # in the grid's units
_OUTLINE_STEP, _ROWS_READ_AT_ONCE = 0.1, 1 << 14
_PLANE_STEP, _PLANE_BLURS = 0.04, (0.01, 0.04, 0.15)  # in the plane's units


class GridDescriptors:
    """Describes a shape by its volume fraction (nx, ny, nz) alone."""

    def __init__(self, grid: FlowGrid) -> None:
        self._grid, self._surroundings = grid, Surroundings(grid, (*_BLURRED, *_CARRIED))
        self._read = SplineReader()

    def body_in(self, flow: Tensor) -> Tensor:
        return volume_fraction_of(flow.numpy())

    def body_of(self, case: Case, points: QuadraturePoints) -> Tensor:
        return fraction_around(points, case, self._grid)  # the cache may hold only a rounded one

    def outline(self, fraction: Tensor) -> Tensor:
        """(O,): the volume fraction on a coarse grid."""
        return along_each(fraction, [self._coarsening(axis) for axis in range(3)]).flatten()

    def shifted_outlines(self, fraction: Tensor, axis: int, middle: float) -> Tensor:
        """(2 * shifts, O): those of the shape shifted along an axis, first as it is and then turned round."""
        shifts = _SHIFTS * self._grid.unit
        matrices = [self._coarsening(at) for at in range(3)]
        shifted = torch.cat([self._coarsening(axis, 1, shifts), self._coarsening(axis, -1, 2 * middle + shifts)])
        for at in {0, 1, 2} - {axis}:  # first, since they shrink the field
            fraction = along(fraction, matrices[at], at)
        return along(fraction, shifted, axis).unflatten(axis, (-1, len(matrices[axis]))).movedim(axis, 0).flatten(1)

    def features(self, fraction: Tensor, centers: Tensor, normals: Tensor) -> Tensor:
        """(N, D), for surface points (N, 3): the position, the normal, and blurs of the volume fraction there."""
        views = self._surroundings(self._surroundings.halved(fraction[None, None]))
        shares = self._grid.shares(self._grid.places(centers)[0])
        readings = torch.cat([self._read(views, own[None])[0] for own in shares.split(_ROWS_READ_AT_ONCE)])
        return torch.cat([centers, normals, readings[:, 0], readings[:, 1:, : len(_BLURRED)].flatten(1)], 1)

    def _coarsening(self, at: int, sign: int = 1, offsets: Any = 0.0) -> Tensor:
        """(targets, cells) along one axis. Each target x reads the grid at sign * x + offset, for each offset."""
        axis, step = self._grid.axes[at], _OUTLINE_STEP * self._grid.unit
        targets = np.linspace(axis.low, axis.high, round((axis.high - axis.low) / step) + 1)
        targets = np.add.outer(offsets, sign * targets).ravel().clip(axis.edges[0], axis.edges[-1])
        return torch.tensor(blurring(axis.edges, step / 2, targets), dtype=torch.float32)


class PlaneDescriptors:
    """The same for a 2-D shape, by its table of panels."""

    def __init__(self, plane: FlowPlane) -> None:
        self._plane = plane
        sides = np.ptp(plane.box, axis=0) / plane.unit
        lines = [torch.linspace(-side / 2, side / 2, round(side / _PLANE_STEP) + 1, device="cpu") for side in sides]
        self._nodes = torch.cartesian_prod(*lines)

    def body_in(self, flow: Tensor) -> Tensor:
        return flow[flow[:, 4] > 0, :5]

    def body_of(self, case: Case, points: QuadraturePoints) -> Tensor:
        lengths, normals = points.areas_and_normals()
        columns = self._plane.places(points.centers), self._plane.in_plane(normals), lengths[:, None] / self._plane.unit
        return torch.cat(columns, 1)

    def outline(self, panels: Tensor) -> Tensor:
        return _share_inside(panels, self._nodes, _PLANE_STEP / 2)

    def shifted_outlines(self, panels: Tensor, axis: int, middle: float) -> Tensor:
        along = self._plane.in_plane(torch.eye(3, device="cpu")[axis])
        turned = self._nodes + 2 * along * (self._plane.places(panels.new_full((3,), middle)) - self._nodes)
        nodes = torch.stack([own + shift * along for own in (self._nodes, turned) for shift in _SHIFTS.tolist()])
        return _share_inside(panels, nodes, _PLANE_STEP / 2)

    def features(self, panels: Tensor, centers: Tensor, normals: Tensor) -> Tensor:
        places = self._plane.places(centers)
        shares = torch.stack([_share_inside(panels, places, blur) for blur in _PLANE_BLURS], 1)
        return torch.cat([places, self._plane.in_plane(normals), shares], 1)


def descriptors_for(grid: FlowGrid | FlowPlane) -> GridDescriptors | PlaneDescriptors:
    return GridDescriptors(grid) if isinstance(grid, FlowGrid) else PlaneDescriptors(grid)


def _share_inside(panels: Tensor, places: Tensor, blur: float) -> Tensor:
    """(...): how much of a Gaussian about each place (..., 2) lies in the body, by the divergence theorem."""
    x, y = (panels[:, axis] - places[..., axis, None] for axis in range(2))
    squares = x.square() + y.square() + 1e-12
    fluxes = (x * panels[:, 2] + y * panels[:, 3]) * -torch.expm1(-squares / (2 * blur**2)) / squares
    return fluxes @ panels[:, 4] / (2 * math.pi)
