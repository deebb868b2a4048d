"""The potential flow of a 2-D case as a table with a row for each panel, which takes the place of the 3-D grid."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from domino_pipe.config.schema import Box
from domino_pipe.errors import DataError
from domino_pipe.geometry.outlines import plane_axes
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.potential_flow.panels import MOST_PANELS, Panels, Solution, TrailingEdges, solved, turned_left

PANEL_COLUMNS = ("x", "y", "normal_x", "normal_y", "length", "stream_x", "stream_y", "stream_function")
FLOW_COLUMNS = (
    *("vorticity", "pressure", "by_angle", "pressure_by_angle", "by_circulation", "pressure_by_circulation"),
    *("near_pressure", "near_rise", "near_curvature", "far_pressure", "far_rise", "far_curvature"),
    *("from_stagnation", "from_edge", "momentum_thickness", "circulation", "peak_speed", "section_area"),
)
_BLURS = (0.01, 0.06)  # along the outline, in units
_MOST_LOOPS = 16


@dataclass(frozen=True)
class FlowPlane:
    """It has those members of `FlowGrid` that mean something without a grid. The air is free on all sides.

    Attributes:
        box: The surface box's corners, in the plane's own axes.
    """

    span_axis: int
    box: tuple[tuple[float, ...], ...]
    has_circulation: bool = False
    shape = (MOST_PANELS,)
    anchor = None
    cell = 0.0
    is_fine = False

    @classmethod
    def around(cls, surface_box: Box, span_axis: int, has_circulation: bool) -> "FlowPlane":
        corners = np.array(surface_box)[:, plane_axes(span_axis)]
        return cls(span_axis, tuple(map(tuple, corners.tolist())), has_circulation)

    @property
    def unit(self) -> float:
        return float(np.ptp(self.box, axis=0).max())

    def point_spacing(self, area: float) -> float:
        return area  # an outline's own segments serve

    def exposure(self, points: Tensor) -> Tensor:
        return torch.ones_like(points[..., 0])

    def in_plane(self, vectors: Tensor) -> Tensor:
        """(..., 2), of (..., 3)."""
        return torch.stack([vectors[..., axis] for axis in plane_axes(self.span_axis)], -1)

    def places(self, points: Tensor) -> Tensor:
        """(..., 2): points (..., 3) in units, from the box's middle."""
        return _shifted(self.in_plane(points), -np.mean(self.box, axis=0)) / self.unit

    def in_space(self, vectors: Tensor) -> Tensor:
        """The inverse of `in_plane`."""
        return torch.nn.functional.pad(vectors, (1, 0)).roll(self.span_axis, -1)

    def points(self, places: Tensor) -> Tensor:
        """The inverse of `places`."""
        return self.in_space(_shifted(places * self.unit, np.mean(self.box, axis=0)))

    @torch.autocast("cpu", enabled=False)  # a user's loop may draw its first sample under autocast
    def flow(self, points: QuadraturePoints, direction: np.ndarray, aft: np.ndarray, origin: str) -> Tensor:
        """float32 (MOST_PANELS, columns), with lengths in units. Rows of zeros fill it up."""
        panels = Panels.of(points, self.span_axis, aft)
        if (loops := panels.loops.shape[1]) > _MOST_LOOPS:
            raise DataError(f"{origin}: its {loops} outlines are over the limit of {_MOST_LOOPS}. Give fewer bodies.")
        middle = panels.starts.new_tensor(self.box).mean(0)
        panels = Panels((panels.starts - middle) / self.unit, (panels.ends - middle) / self.unit, panels.loops)
        stream, own_axis = (self.in_plane(middle.new_tensor(own)) for own in (direction, aft))
        edges = TrailingEdges.of(panels, own_axis)
        solution = solved(panels, stream, edges._replace(sharpness=edges.sharpness * self.has_circulation))
        columns = [*panels.middles.T, *panels.normals.T, panels.lengths, *stream[:, None].expand(-1, len(panels.loops))]
        columns += [panels.loops @ solution.stream_function, *_local_columns(panels, solution)]
        table = torch.stack([*columns, *_upstream_columns(panels, solution.vorticity)], 1).float()
        return torch.nn.functional.pad(table, (0, 0, 0, MOST_PANELS - len(table)))


def _shifted(points: Tensor, shift: np.ndarray) -> Tensor:
    """By plain numbers, which need no copy to a GPU."""
    return torch.stack([own + step for own, step in zip(points.unbind(-1), shift.tolist(), strict=True)], -1)


def _distances_along(panels: Panels, rates: Tensor | float = 1.0) -> Tensor:
    """(P,): the integral of `rates` from its loop's beginning to each panel's middle."""
    amounts = panels.lengths * rates
    totals = amounts @ panels.loops
    return amounts.cumsum(0) - amounts / 2 - panels.loops @ (totals.cumsum(0) - totals)


def _local_columns(panels: Panels, solution: Solution) -> list[Tensor]:
    """The flow on each panel, and then Gaussian means and slopes along the outline at two scales."""
    speed, by_angle, by_circulation, _ = solution
    pressure, along = 1 - speed.square(), _distances_along(panels)
    columns = [speed, pressure, by_angle, speed * by_angle, by_circulation, speed * by_circulation]
    gaps, same_loop = along - along[:, None], panels.loops @ panels.loops.T
    for blur in _BLURS:
        weights = same_loop * panels.lengths * (-gaps.square() / (2 * blur**2 + panels.lengths[:, None] ** 2)).exp()
        weights = weights / weights.sum(1, keepdim=True)
        offsets = gaps - (weights * gaps).sum(1, keepdim=True)
        slopes = weights * offsets / ((weights * offsets.square()).sum(1, keepdim=True) + 1e-12)
        curvature = (slopes @ panels.normals * turned_left(panels.normals)).sum(1)
        columns += [weights @ pressure, (slopes @ pressure * (5 * speed).tanh()).asinh(), curvature.asinh()]
    return columns


def _upstream_columns(panels: Panels, speed: Tensor) -> list[Tensor]:
    """What a boundary layer has passed since its stagnation point, and three measures of the whole loop.

    A turbulent layer's momentum thickness grows as (integral of u^4 ds)^0.8 / u^3.4.
    """
    elsewhere, along = panels.loops.T.log(), _distances_along(panels)

    def since_stagnation(rates: Tensor) -> Tensor:
        sums = _distances_along(panels, rates)
        return sums - panels.loops @ (sums - elsewhere).amin(1) + 1e-3

    speeds = (speed.square() + 0.01).sqrt()
    thickness = 0.8 * since_stagnation(speed**3 * speeds).log() - 3.4 * speeds.log()
    from_edge = along.minimum(panels.loops @ (panels.lengths @ panels.loops) - along)
    of_loops = torch.stack([speed, speed**8, (panels.middles * panels.normals).sum(1) / 2]) * panels.lengths
    circulation, peak, area = of_loops @ panels.loops @ panels.loops.T
    distances = since_stagnation((5 * speed).tanh()), from_edge
    return [*((own + 5e-3).log() for own in distances), thickness, circulation, (peak + 1e-12) ** (1 / 8), area]
