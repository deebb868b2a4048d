"""Looks for trailing edges among the training shapes, and says what the potential flow will be like."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from domino_pipe.cases.case import Case
from domino_pipe.cases.directions import axes_of, flow_direction
from domino_pipe.geometry.outlines import plane_axes
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.potential_flow.circulation import lattice_of
from domino_pipe.potential_flow.grid import FEWEST_POINTS, FlowGrid
from domino_pipe.potential_flow.panels import panels_and_edges, solved
from domino_pipe.potential_flow.plane import FlowPlane
from domino_pipe.potential_flow.wing import wing_of

_MOST_SHAPES = 8


def some_shapes(cases: Sequence[Case]) -> Iterator[tuple[Case, QuadraturePoints]]:
    """A few of them, spread from the first to the last."""
    for case in cases[:: math.ceil(len(cases) / _MOST_SHAPES)]:
        yield case, QuadraturePoints.of(*case.mesh(), _spacing(case))


def _spacing(case: Case) -> float:
    return math.sqrt(case.info.geometry["area"] / FEWEST_POINTS) if case.span_axis is None else math.inf


def _surroundings(grid: FlowGrid | FlowPlane, up: np.ndarray) -> str:
    if isinstance(grid, FlowPlane):
        return "two dimensions and no ground"
    ground = grid.ground(up)
    walls = [f"{'a ground' if wall == ground else 'a wall'} at {'xyz'[wall[0]]} = {wall[1]:g}" for wall in grid.walls]
    return " and ".join(walls + ["no ground"] * (ground is None))


def flow_summary(cases: Sequence[Case], grid: FlowGrid | FlowPlane) -> str:
    surroundings = _surroundings(grid, axes_of(cases[0])[2])
    if not grid.has_circulation:
        return f"The potential flow has {surroundings}, and no circulation."
    are_wings = [is_wing(*shape) for shape in some_shapes(cases)]
    wings, seen = sum(are_wings), len(are_wings)
    return (
        f"The potential flow has {surroundings}. A wing with a sharp trailing edge gets circulation, and {wings} of "
        f"the {seen} shapes that were looked at are such wings."
    )


def ideal_lift(case: Case, points: QuadraturePoints, grid: FlowGrid | FlowPlane) -> Tensor | None:
    """(): the lift of its circulation, over the dynamic pressure. None if it gets none."""
    if not grid.has_circulation:
        return None
    stream, (aft, _, up) = flow_direction(case), axes_of(case)
    if isinstance(grid, FlowGrid):
        lattice = lattice_of(points.centers, points.vectors, stream, axes_of(case), grid)
        return None if lattice is None else lattice.lift_area()
    panels, edges = panels_and_edges(points, grid.span_axis, aft)
    vorticity = solved(panels, panels.starts.new_tensor(stream[plane_axes(grid.span_axis)]), edges).vorticity
    return 2 * np.cross(up, aft)[grid.span_axis] * vorticity @ panels.lengths if edges.sharpness.any() else None


def is_wing(case: Case, points: QuadraturePoints) -> bool:
    """Whether it gets all of its circulation, or nearly."""
    if case.span_axis is not None:
        _, edges = panels_and_edges(points, case.span_axis, axes_of(case)[0])
        return bool(edges.sharpness.max() > 0.95)
    wing = wing_of(points.centers, points.vectors, axes_of(case))
    return wing is not None and bool(wing.certainty > 0.95)
