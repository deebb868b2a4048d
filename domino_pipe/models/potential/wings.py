"""Looks for trailing edges among the training shapes, and says what the potential flow will be like."""

import math
from collections.abc import Sequence

from domino_pipe.cases.case import Case
from domino_pipe.data.cache.potential_flow import axes_of
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.potential_flow.grid import FEWEST_POINTS, FlowGrid
from domino_pipe.potential_flow.wing import wing_of

_MOST_SHAPES = 8


def count_wings(cases: Sequence[Case]) -> tuple[int, int]:
    """How many are wings with a sharp trailing edge, of how many that were looked at."""
    chosen = cases[:: math.ceil(len(cases) / _MOST_SHAPES)]
    spacings = [math.sqrt(case.info.geometry["area"] / FEWEST_POINTS) for case in chosen]
    points = (QuadraturePoints.of(*case.triangles(), size) for case, size in zip(chosen, spacings, strict=True))
    return sum(map(is_wing, chosen, points)), len(chosen)


def flow_summary(cases: Sequence[Case], grid: FlowGrid) -> str:
    up = axes_of(cases[0])[2]
    lowest = [(at, grid.axes[at].low if up[at] > 0 else grid.axes[at].high) for at in range(3) if up[at]]
    walls = [f"{'a ground' if wall in lowest else 'a wall'} at {'xyz'[wall[0]]} = {wall[1]:g}" for wall in grid.walls]
    surroundings = " and ".join(walls + ["no ground"] * (lowest[0] not in grid.walls))
    if not grid.has_circulation:
        return f"The potential flow has {surroundings}, and no circulation."
    wings, seen = count_wings(cases)
    return (
        f"The potential flow has {surroundings}. A wing with a sharp trailing edge gets circulation, and {wings} of "
        f"the {seen} shapes that were looked at are such wings."
    )


def is_wing(case: Case, points: QuadraturePoints) -> bool:
    """Whether it gets all of its circulation, or nearly."""
    wing = wing_of(points.centers, points.vectors, axes_of(case))
    return wing is not None and bool(wing.certainty > 0.95)
