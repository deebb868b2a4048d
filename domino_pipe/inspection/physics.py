"""Guesses what a case's numbers mean from the flow itself: scales, halves, directions, units and the area."""

import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference
from domino_pipe.cases.units import flow_speed
from domino_pipe.errors import ConfigError, DataError
from domino_pipe.geometry.repair import longest_side
from domino_pipe.ingest.evidence import Evidence, evidence_of
from domino_pipe.ingest.layout import RawCase, find_raw_cases
from domino_pipe.ingest.parts import read_triangles
from domino_pipe.ingest.reading import read_raw_case
from domino_pipe.ingest.sense import flow_direction, lean_of, nearest_axis
from domino_pipe.ingest.source import Contents
from domino_pipe.inspection.draft import Draft
from domino_pipe.inspection.field_names import find_field

SPEED, DENSITY = "raw.conditions.inlet_velocity", "raw.conditions.air_density"
_AIR = 1.225
_SCALES = (1.0, 1e-3, 1e-2, 0.0254, 1e2, 1e3)


def guess_physics(draft: Draft, root: Path, shapes: Sequence[str], contents: Contents) -> None:
    """Reads one case under the draft, and corrects the draft by what it sees.

    Args:
        draft: With its files, fields and tables named.
        root: The raw folder.
        shapes: Patterns of files that may be the geometry, the likeliest first.
        contents: Of the surface's file.
    """
    draft.guess("raw.geometry", shapes[0] if shapes else None, "by its suffix. With null, the surface is the shape.")
    stated = contents.units.get(draft.values.get("raw.pressure", ""))
    if stated in ("kinematic", "pascal", "coefficient"):
        draft.guess("raw.pressure_units", stated, "the file states it.")
    if not draft.is_settled(DENSITY) and draft.values.get("raw.pressure_units") == "pascal":
        draft.ask(DENSITY, _AIR, "the density.")
    if not draft.is_settled("raw.pressure_units"):
        draft.ask("raw.pressure_units", "kinematic", "kinematic (over the density), pascal or coefficient.")
    pressures = {kind: find_field(contents.arrays.get("surface", {}), kind) for kind in ("pressure", "cp")}
    pressures = {kind: name for kind, name in pressures.items() if name}
    with tempfile.TemporaryDirectory() as scratch:
        probe = _Probe(draft, root, Path(scratch))
        try:
            case = probe.read({"raw.geometry": None, "raw.extra_surface_fields": list(pressures.values())})
            evidence = evidence_of(case)
            probe.guess_directions(case, evidence)
            probe.guess_units(case, evidence, dict(zip(pressures, _extras(case), strict=True)))
            probe.guess_geometry(case, shapes)
            probe.guess_area()
        except (DataError, ConfigError) as error:
            draft.notes.append(f"SET: units, signs and directions could not be checked against a case. {error}")


def _extras(case: Case) -> np.ndarray:
    return np.asarray(case.arrays.get("surface_extra_fields", np.empty((0, 0))), float).T


def _rounded(value: float, digits: int = 4) -> float:
    return float(f"{value:.{digits}g}")


class _Probe:
    def __init__(self, draft: Draft, root: Path, scratch: Path) -> None:
        self._draft, self._root, self._scratch = draft, root, scratch

    def read(self, changes: Mapping[str, Any], place: int = 0) -> Case:
        return read_raw_case(self._source(changes, place), self._draft.config(changes), self._scratch)

    def _source(self, changes: Mapping[str, Any], place: int = 0) -> RawCase:
        with warnings.catch_warnings(action="ignore"):  # the survey will give them
            sources = find_raw_cases(self._root, self._draft.config(changes))
        sources = [source for source in sources if source.matches.get("surface")]
        if not sources:
            raise DataError("None has a surface.")
        return sources[place]

    def guess_directions(self, case: Case, evidence: Evidence) -> None:
        draft, flow = self._draft, flow_direction(case, evidence)
        source = "mean velocity" if "mean_velocity" in evidence else "friction, from the stagnation point,"
        is_clear = flow is not None and np.abs(flow).max() > 0.98
        if flow is None:
            flow, source = -np.array(evidence["stagnation_normal"]), "inward normal at the stagnation point"
        seen = f"the {source} runs along {(flow.round(2) + 0).tolist()}."
        if len(case.info.conditions["inlet_velocity"]) == 1:
            (draft.guess if is_clear else draft.ask)("forces.drag_direction", nearest_axis(flow), seen)
        friction = np.array(case.info.loads[1]) @ flow
        if friction:
            draft.guess("raw.shear_on", "fluid" if friction > 0 else "wall", "only so is the friction drag positive.")

        # Of the two axes across the flow, the later is up unless the body says otherwise.
        side, up = (axis for axis in range(3) if axis != np.abs(flow).argmax())
        lacking = np.sum(evidence["openings"], axis=0) / evidence["area"]
        lean, bounds = np.abs(lean_of(case)), np.array(case.info.geometry["bounds"])
        is_cut = (lacking > 0.08) & (np.abs(bounds).min(axis=0) < 1e-3 * longest_side(case.info.geometry))
        if is_cut[up] and self._geometry_straddles(up):
            side, up = up, side
        if is_cut[side]:
            seen = f"the surface is open at {'xyz'[side]} = 0, by {lacking[side]:.0%} of its area."
            draft.guess("raw.half_model", "xyz"[side], seen)
        elif is_cut[up]:
            question = f"the surface is open at {'xyz'[up]} = 0, which is taken for the ground. If that is a symmetry "
            draft.ask("raw.half_model", None, f"{question}plane, name its axis, and correct forces.lift_direction.")
        elif lean[up] < 1e-3 < lean[side] and lean[up] < lean[side] / 3:
            side, up = up, side
        seen = f"the body's centroid lies {lean[up]:.1%} off its middle along this axis, and {lean[side]:.1%} across."
        draft.guess("forces.lift_direction", [int(axis == up) for axis in range(3)], seen)

    def _geometry_straddles(self, axis: int) -> bool:
        """Whether the STL reaches equally far to both sides of the plane, which is then no ground."""
        for path in self._source({}).matches["geometry"][:1]:
            reach = read_triangles(path, self._draft.config().raw).vertices[:, axis]
            return bool(abs(reach.min() + reach.max()) < 0.1 * np.ptp(reach))
        return False

    def guess_units(self, case: Case, evidence: Evidence, pressures: Mapping[str, np.ndarray]) -> None:
        """The dynamic pressure q, against the speed, gives the density: 1 if the pressure is kinematic."""
        draft, speed = self._draft, flow_speed(case.info.conditions) or 1.0
        if not draft.is_settled(SPEED) and "free_speed" in evidence:
            speed = _rounded(evidence["free_speed"], 3)
            draft.ask(SPEED, speed, "the free-stream speed, or a column. This is the first case's, far from the body.")
        is_cp = draft.values["raw.pressure_units"] == "coefficient"
        key = "raw.volume_pressure_units" if is_cp else "raw.pressure_units"
        if "pressure" not in pressures or (is_cp and draft.values.get(key, "coefficient") == "coefficient"):
            return
        has_speed = draft.is_settled(SPEED) or "free_speed" in evidence
        q, seen = self._dynamic_pressure(pressures, speed if has_speed else None)
        # Only OpenFOAM's solvers divide by the density, and they call the result p.
        named_pascal = "pressure" in draft.values["raw.pressure"].lower()
        if not has_speed:
            if not draft.is_settled(key):
                draft.ask(key, "pascal" if named_pascal else "kinematic", "kinematic or pascal. This goes by its name.")
            density = case.info.conditions.get("air_density", [_AIR])[0] if draft.values[key] == "pascal" else 1.0
            speed = _rounded(np.sqrt(2 * q / density), 3)
            draft.ask(SPEED, speed, f"the free-stream speed, or a column. This is the first case's, from {seen}.")
        else:
            density = 2 * q / speed**2
            seen += f", which is {density:.4g} x U^2 / 2 at a speed of {speed:.4g}"
            if not draft.is_settled(key):
                self._guess_kind(key, q, density, named_pascal, seen)
        if draft.values[key] == "pascal" and not draft.is_settled(DENSITY):
            if "cp" in pressures and draft.is_settled(SPEED):
                draft.guess(DENSITY, _rounded(density), f"{seen}.")
            else:
                stand_in = _AIR if 0.95 < density < 1.4 else _rounded(density, 3)
                draft.ask(DENSITY, stand_in, f"the density. Cd goes by it, and it is only known to 10% from {seen}.")

    def _guess_kind(self, key: str, q: float, density: float, named_pascal: bool, seen: str) -> None:
        if 0.7 < q < 1.1 and not 0.7 < density < 1.5:
            self._draft.guess(key, "coefficient", f"{seen}.")
        elif not 0.7 < density < 1.12:
            self._draft.guess(key, "pascal", f"{seen}.")
        elif 0.9 < density < 1.06 and not named_pascal:
            self._draft.guess(key, "kinematic", f"{seen}.")
        else:  # a coarse mesh misses the peak by as much as air's density differs from 1
            kind = "pascal" if named_pascal else "kinematic"
            self._draft.ask(key, kind, f"kinematic or pascal. This goes by its name, since both fit {seen}.")

    def _dynamic_pressure(self, pressures: Mapping[str, np.ndarray], speed: float | None) -> tuple[float, str]:
        """With the evidence for it. Also guesses the gauge."""
        draft, pressure, key = self._draft, pressures["pressure"], "raw.reference_pressure"
        low, peak = pressure.min(), np.quantile(pressure, 0.9999)
        if "cp" in pressures and np.ptp(pressures["cp"]):
            q, gauge = np.polyfit(pressures["cp"], pressure, 1)
            gauge = _rounded(gauge, 7) if abs(gauge) > 1e-3 * abs(q) else 0.0
            draft.guess(key, gauge, "the pressure where the file's Cp is 0.")
            return abs(q), f"a dynamic pressure of {q:.4g}, by the file's own Cp"
        span = f"the wall's pressure runs from {low:.6g} to {peak:.6g}."
        expected = _AIR * speed**2 / 2 if speed else (peak - low) / 3
        gauges = [gauge for gauge in (0.0, 101325.0, 1e5) if low < gauge < peak]
        if gauges:
            draft.guess(key, min(gauges, key=lambda gauge: abs(peak - gauge - expected)), span)
        else:
            draft.ask(key, _rounded(peak - expected, 6), f"the free stream's pressure: {span}")
        q = abs(peak - draft.config().raw.reference_pressure)
        return q, f"a peak of {q:.4g} above the gauge"

    def guess_geometry(self, case: Case, shapes: Sequence[str]) -> None:
        """The first shape that fits the surface, in whichever unit makes it so."""
        draft, length = self._draft, longest_side(case.info.geometry)
        if length > 300 and not draft.is_settled("raw.mesh_scale"):
            draft.guess("raw.mesh_scale", 0.001, f"the body is {length:.4g} long, which looks like millimetres.")
            length *= 0.001
        for pattern in [draft.values["raw.geometry"], *shapes[1:4]] if draft.values["raw.geometry"] else ():
            changes = {"raw.geometry": pattern, "raw.volume": None, "raw.geometry_scale": 1.0}
            for path in self._source(changes).files("geometry"):
                own_length = np.ptp(read_triangles(path, draft.config(changes).raw).vertices, axis=0).max()
                scale = min(_SCALES, key=lambda scale: abs(np.log(scale * own_length / length)))
                if self._fits(changes | {"raw.geometry_scale": scale}):
                    draft.guess("raw.geometry", pattern, f"{path.name} fits the surface.")
                    draft.guess("raw.geometry_scale", scale, f"it is {own_length:.4g} long, the surface {length:.4g}.")
                    return
        if shapes:
            draft.ask("raw.geometry", None, f"{shapes[0]} does not fit the surface, which serves as the shape instead.")

    def _fits(self, changes: Mapping[str, Any]) -> bool:
        try:
            return evidence_of(self.read(changes))["gaps"][1] < 0.005
        except DataError:
            return False

    def guess_area(self) -> None:
        """That on which our drag gives the solver's Cd."""
        if self._draft.is_settled("forces.area") or not self._draft.values.get("forces.table"):
            return
        areas, frontal_areas = [], []
        for place in (0, -1):
            case = self.read({"raw.volume": None}, place)
            reference, theirs = Reference.of(case, self._draft.config().forces), case.info.solver_coefficients.get("cd")
            if not theirs:
                return
            areas.append(abs(reference.area * reference.coefficients(case.info.loads)["cd"] / theirs))
            frontal_areas.append(reference.area)
        seen = f"our drag gives the table's Cd on {areas[0]:.5g} in the first case and {areas[1]:.5g} in the last"
        is_sure = all(self._draft.is_settled(key) for key in (SPEED, DENSITY) if key in self._draft.values)
        if np.allclose(areas, frontal_areas, rtol=0.005):
            self._draft.guess("forces.area", None, f"{seen}: their frontal areas, which null stands for.")
        elif is_sure and np.isclose(areas[0], areas[1], rtol=0.01):
            self._draft.guess("forces.area", _rounded(areas[0], 5), f"{seen}.")
        else:
            question = f"the reference area, or a column. With the speed and density above, {seen}."
            self._draft.ask("forces.area", _rounded(areas[0], 5), question)
