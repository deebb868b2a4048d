"""Finds the reference area of the solver's table. It is fitted only if several cases and both coefficients agree."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.cases.angles import nearest_axis
from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.errors import listing
from domino_pipe.inspection.columns import DENSITY, SPEED
from domino_pipe.inspection.draft import Draft
from domino_pipe.inspection.files import number_in_header


class _Forces:
    """Of some cases, under any `changes` of their references, such as `drag_direction`.

    Attributes:
        ours: (N, 2) drag and lift over the dynamic pressure.
        theirs: (N, 2) the table's Cd and Cl, which may be NaN.
        areas: (N,) the reference areas under the draft.
    """

    def __init__(self, cases: Sequence[Case], **changes: Any) -> None:
        rows = []
        for case in cases:
            reference, table = Reference.of(case, ForcesConfig(), **changes), case.info.solver_coefficients
            ours = reference.coefficients(case.info.loads)
            rows.append([ours["cd"], ours["cl"], table["cd"], table.get("cl", np.nan), reference.area])
        values = np.array(rows)
        self.ours, self.theirs, self.areas = values[:, :2] * values[:, 4:], values[:, 2:4], values[:, 4]
        self.implied_areas = self.ours[:, 0] / self.theirs[:, 0]

    def agree_on(self, areas: np.ndarray | float) -> bool:
        """Whether our Cd and Cl on these areas are within 0.5% of the table's. Cl may be off by 0.002 more."""
        gaps = np.abs(self.ours / np.reshape(areas, (-1, 1)) - self.theirs)
        return not (gaps > [0, 0.002] + 0.005 * np.abs(self.theirs)).any()

    def fitted_area(self) -> float | None:
        """A wrong direction, a missing patch or a missing friction could hide behind one Cd, but not behind all."""
        area = float(f"{np.median(self.implied_areas):.5g}")
        can_tell = len(self.theirs) > 1 and np.isfinite(self.theirs).all()
        return area if can_tell and area > 0 and self.agree_on(area) else None


def match_their_tables(cases: Sequence[Case]) -> bool:
    """Whether our Cd and Cl of several cases are the solver's, on their reference areas or on any one area."""
    solved = [
        case for case in cases if case.info.solver_coefficients.get("cd") and "cl" in case.info.solver_coefficients
    ]
    if len(solved) < 2:
        return False
    forces = _Forces(solved)
    return forces.agree_on(forces.areas) or bool(forces.fitted_area())


def guess_area(draft: Draft, cases: Sequence[Case], tables: Sequence[Path]) -> None:
    """`cases` were read under the draft, and `tables` gave their solver's coefficients."""
    has_area = draft.is_settled("forces.area")
    forces = _along_the_tables_drag(draft, cases, has_area)
    if has_area:
        is_open = "raw.pressure_units" in draft.open_keys() and draft.values["raw.pressure_units"] == "kinematic"
        if is_open and draft.is_settled(SPEED) and forces.agree_on(forces.areas):
            draft.guess("raw.pressure_units", "kinematic", "only so are our Cd and Cl the table's.")
        return
    seen = f"Our drag gives the table's Cd on {listing(f'{area:.5g}' for area in forces.implied_areas)}"
    seen += f" (in {listing(case.name for case in cases)})"
    stated, area = _stated_area(tables), forces.fitted_area()
    # OpenFOAM's coefficients of a half model are often on half the area.
    wholes = [] if stated is None else [stated, 2 * stated][: 1 + bool(draft.values.get("raw.half_model"))]
    scales = [key for key in (SPEED, DENSITY) if key in draft.values and not draft.is_settled(key)]
    if whole := next(filter(forces.agree_on, wholes), None):
        draft.guess("forces.area", whole, f"{tables[0].name} states Aref = {stated:g}. {seen}.")
    elif forces.agree_on(forces.areas):
        draft.guess("forces.area", None, f"null stands for each body's frontal area, or in 2D its chord. {seen}.")
    elif area and not scales:
        said = f"on this area, both our Cd and our Cl are the table's in {listing(case.name for case in cases)}."
        if draft.is_settled("raw.pressure_units"):
            draft.guess("forces.area", area, said)
        else:
            draft.ask("forces.area", area, f"{said} It is right only if raw.pressure_units is.")
    else:
        reason = f"it goes by {listing(scales)}" if area else "it takes several cases whose Cd and Cl all agree on it"
        said = f"the reference area, or a column. With null, each body's frontal area serves. {seen}"
        draft.ask("forces.area", None, f"{said}. That is not taken, since {reason}.")


def _along_the_tables_drag(draft: Draft, cases: Sequence[Case], has_area: bool) -> _Forces:
    """A yawed car's drag is usually given along its own axis, and a wing's along the stream."""
    forces, inflows = _Forces(cases), [case.info.conditions["inlet_velocity"] for case in cases]
    inflows = [inflow for inflow in inflows if len(inflow) == 3]
    if not inflows or "forces.drag_direction" in draft.values:
        return forces

    def is_borne_out(own: _Forces) -> bool:
        return own.agree_on(own.areas) if has_area else bool(own.fitted_area())

    axis = nearest_axis(np.array(inflows[0]))
    if is_borne_out(forces) or not is_borne_out(on_axis := _Forces(cases, drag_direction=axis)):
        return forces
    draft.guess(
        "forces.drag_direction", axis, "the table's coefficients are along this axis, and not along the stream."
    )
    return on_axis


def _stated_area(tables: Sequence[Path]) -> float | None:
    """That in the header of OpenFOAM's force histories, if they all state the same."""
    found = {number_in_header(path, rb"#\s*Aref\s*:\s*") for path in tables}
    return found.pop() or None if len(found) == 1 else None
