"""Guesses what a case's numbers mean from the flow itself: scales, halves, directions, units and the area."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.cases.angles import nearest_axis
from domino_pipe.cases.case import Case
from domino_pipe.cases.records import Diagnostics
from domino_pipe.cases.units import flow_speed
from domino_pipe.errors import ConfigError, DataError, listing
from domino_pipe.geometry.repair import longest_side
from domino_pipe.ingest.checks.diagnostics import diagnostics_of
from domino_pipe.ingest.checks.flow import degrees_between
from domino_pipe.ingest.discovery.layout import RawCase, find_raw_cases
from domino_pipe.ingest.parts import read_triangles
from domino_pipe.ingest.patches import NOT_THE_BODY
from domino_pipe.ingest.reading import read_raw_case
from domino_pipe.ingest.source import Contents
from domino_pipe.inspection.area import guess_area, match_their_tables
from domino_pipe.inspection.axes import (
    follow_their_inflows,
    guess_drag_direction,
    guess_upright,
    lift_across_their_inflows,
    stream_of,
)
from domino_pipe.inspection.columns import DENSITY, SPEED
from domino_pipe.inspection.draft import Draft
from domino_pipe.inspection.field_names import find_field
from domino_pipe.inspection.patches import Planes

_MOST_CASES = 4  # that are read to confirm a guess
_AIR, _WATER = 1.225, 998.0
_SCALES = (1.0, 1e-3, 1e-2, 0.0254, 1e2, 1e3)


def guess_physics(
    draft: Draft, root: Path, contents: Contents, shapes: Sequence[str], planes: Planes, angles: Mapping[str, str]
) -> None:
    """Reads a few cases under a draft that names their files, fields and tables, and completes the draft.

    Args:
        draft: It gets the geometry, the units, the directions and the area.
        root: The folder of raw cases.
        contents: Of the surface's file.
        shapes: Patterns of the files that may be the geometry, the likeliest first.
        planes: The symmetry planes and grounds among the surface's patches.
        angles: The tables' columns that are named like `alpha` and `yaw`.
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
            diagnostics = diagnostics_of(case)
            states_direction = contents.inflow or len(case.info.conditions["inlet_velocity"]) == 3
            if not states_direction and not draft.is_given("forces.drag_direction"):
                others = (other for _, other in probe.readable({"raw.geometry": None}, first=1))
                guess_drag_direction(draft, case, others, list(angles.values()))
            if friction := np.array(case.info.loads[1]) @ stream_of(case, diagnostics)[0]:
                side = "fluid" if friction > 0 else "wall"
                draft.guess("raw.shear_on", side, "only so is the friction drag positive.")
            guess_upright(draft, case, planes, probe.geometry_straddles)
            columns = np.asarray(case.arrays.get("surface_extra_fields", ()), float).T
            probe.guess_units(case, diagnostics, dict(zip(pressures, columns, strict=True)))
            probe.guess_geometry(case, shapes)
            if angles and not states_direction:
                probe.guess_angles(angles)
            probe.guess_area()
            if case.span_axis is not None and not draft.values["forces.area"] and not draft.values.get("forces.table"):
                draft.guess("forces.area", "planform", "forces are per unit span, and this area is the chord.")
        except (DataError, ConfigError) as error:
            draft.notes.append(f"SET: units, signs and directions could not be checked against a case. {error}")


def _rounded(value: float, digits: int = 4) -> float:
    return float(f"{value:.{digits}g}")


class _Probe:
    """Reads cases under the draft, with some of its keys changed."""

    def __init__(self, draft: Draft, root: Path, scratch: Path) -> None:
        self._draft, self._root, self._scratch = draft, root, scratch

    def read(self, changes: Mapping[str, Any]) -> Case:
        return read_raw_case(self._sources(changes)[0], self._draft.config(changes), self._scratch)

    def _sources(self, changes: Mapping[str, Any]) -> list[RawCase]:
        """A few, spread from the first to the last, of the cases that lack the fewest of the draft's files."""
        sources = find_raw_cases(self._root, self._draft.config(changes))
        sources = [source for source in sources if source.matches.get("surface")]
        for role in ("tables", "geometry", "shear_file", "volume", "forces"):
            # A case needs every table, but more files of another role are only its segments.
            counts = [len(source.matches.get(role, [])[: None if role == "tables" else 1]) for source in sources]
            most = max(counts, default=0)
            sources = [source for source, count in zip(sources, counts, strict=True) if count == most]
        if not sources:
            raise DataError("None has a surface.")
        return [
            sources[place] for place in np.unique(np.linspace(0, len(sources) - 1, _MOST_CASES).round().astype(int))
        ]

    def readable(self, changes: Mapping[str, Any], first: int = 0) -> Iterator[tuple[RawCase, Case]]:
        for source in self._sources(changes)[first:]:
            try:
                case = read_raw_case(source, self._draft.config(changes), self._scratch)
            except DataError:  # the survey will report it
                continue
            yield source, case

    def geometry_straddles(self, axis: int) -> bool:
        """Whether the STL reaches equally far to both sides of the plane, which is then no ground."""
        for path in self._sources({})[0].matches.get("geometry", [])[:1]:
            reach = read_triangles(path, self._draft.config().raw).vertices[:, axis]
            return bool(abs(reach.min() + reach.max()) < 0.1 * np.ptp(reach))
        return False

    def guess_units(self, case: Case, diagnostics: Diagnostics, pressures: Mapping[str, np.ndarray]) -> None:
        """The dynamic pressure q and the speed U give rho = 2 q / U^2, which is 1 if the pressure is kinematic."""
        draft, speed = self._draft, flow_speed(case.info.conditions) or 1.0
        if not draft.is_settled(SPEED) and "free_speed" in diagnostics:
            speed = _rounded(diagnostics["free_speed"], 3)
            draft.ask(SPEED, speed, "the free-stream speed, or a column. This is the first case's, far from the body.")
        is_cp = draft.values["raw.pressure_units"] == "coefficient"
        key = "raw.volume_pressure_units" if is_cp else "raw.pressure_units"
        if "pressure" not in pressures or (is_cp and draft.values.get(key, "coefficient") == "coefficient"):
            return
        has_speed = draft.is_settled(SPEED) or "free_speed" in diagnostics
        far = None
        on_wall = pressures["pressure"]
        if "far_cp" in diagnostics and not draft.values.get("raw.volume_pressure_units") and np.ptp(on_wall):
            to_the_files_units = np.polyfit(2.0 * case.arrays["surface_fields"][:, 0].astype(float), on_wall, 1)
            far = float(np.polyval(to_the_files_units, diagnostics["far_cp"]))
        q, seen = self._dynamic_pressure(pressures, speed if has_speed else None, far)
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
                # One that was fitted to the peak would pass the check of the peak, whatever else is wrong.
                fluid, usual = ("water", _WATER) if 0.7 < density / _WATER < 1.2 else ("air", _AIR)
                draft.ask(DENSITY, usual, f"the density, which Cd goes by. This is that of {fluid}, beside {seen}.")

    def _guess_kind(self, key: str, q: float, density: float, named_pascal: bool, seen: str) -> None:
        if 0.7 < q < 1.1 and not 0.7 < density < 1.5:
            self._draft.guess(key, "coefficient", f"{seen}.")
        elif density > 1.12:
            self._draft.guess(key, "pascal", f"{seen}.")
        elif 0.9 < density < 1.06 and not named_pascal:
            self._draft.guess(key, "kinematic", f"{seen}.")
        else:  # a coarse mesh misses the peak by more than air's density differs from 1
            kind = "pascal" if named_pascal else "kinematic"
            self._draft.ask(
                key, kind, f"kinematic or pascal. This goes by its name, since nothing follows from {seen}."
            )

    def _dynamic_pressure(
        self, pressures: Mapping[str, np.ndarray], speed: float | None, far: float | None
    ) -> tuple[float, str]:
        """q, and a phrase that says where it came from. Also guesses the gauge. `far` is the far field's pressure."""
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
        if far is not None and low < far < peak:
            gauges = [gauge for gauge in gauges if abs(gauge - far) < 0.5 * (peak - far)]
            expected, span = peak - far, f"{span} Far from the body it is {far:.6g}."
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
        if case.span_axis is not None:
            return draft.guess("raw.geometry", None, "a 2D wall is its own shape.")
        for pattern in [draft.values["raw.geometry"], *shapes[1:4]] if draft.values["raw.geometry"] else ():
            changes: dict[str, Any] = {"raw.geometry": pattern, "raw.volume": None, "raw.geometry_scale": 1.0}
            for path in self._sources(changes)[0].files("geometry"):
                changes |= self._solids_of_the_body(path, changes)
                shape = read_triangles(path, draft.config(changes).raw)
                own_length = np.ptp(shape.vertices[shape.faces.reshape(-1)], axis=0).max()
                scale = min(_SCALES, key=lambda scale: abs(np.log(scale * own_length / length)))
                if self._fits(changes | {"raw.geometry_scale": scale}):
                    draft.guess("raw.geometry", pattern, f"{path.name} fits the surface.")
                    draft.guess("raw.geometry_scale", scale, f"it is {own_length:.4g} long, the surface {length:.4g}.")
                    if "raw.patches" in changes:
                        said = f"the other solids of {path.name} are named like parts of a tunnel."
                        draft.guess("raw.patches", changes["raw.patches"], said)
                    return
        if shapes:
            draft.ask("raw.geometry", None, f"{shapes[0]} does not fit the surface, which serves as the shape instead.")

    def _solids_of_the_body(self, path: Path, changes: Mapping[str, Any]) -> dict[str, list[str]]:
        """A change of `raw.patches`, if the geometry has a solid that is named like a part of a tunnel and spans it."""
        shape = read_triangles(path, self._draft.config(changes).raw)
        if "raw.patches" in self._draft.values or shape.patch_ids is None:
            return {}
        spans = {}
        for number in np.unique(shape.patch_ids).tolist():
            spans[shape.patch_names[number]] = shape.vertices[shape.faces[shape.patch_ids == number]].reshape(-1, 3)
        rest = [points for name, points in spans.items() if not NOT_THE_BODY.match(name)]
        reach = 1.1 * np.ptp(np.concatenate(rest), axis=0) if rest else np.inf
        body = [name for name, points in spans.items() if (np.ptp(points, axis=0) <= reach).all()]
        return {"raw.patches": body} if len(body) < len(spans) else {}

    def _fits(self, changes: Mapping[str, Any]) -> bool:
        try:
            return diagnostics_of(self.read(changes))["gaps"][1] < 0.005
        except DataError:
            return False

    def guess_angles(self, angles: Mapping[str, str]) -> None:
        """Such a column may as well have turned the body, or count the other way. So the solutions must bear it out."""
        draft, key = self._draft, "forces.drag_direction"
        if draft.is_given(SPEED) or draft.is_given(key) or not draft.is_settled(SPEED):
            return
        axis = nearest_axis(np.array(draft.values[key]))
        turned = {"speed": draft.values[SPEED], **angles} | ({} if axis == [1, 0, 0] else {"downstream": axis})
        cases = [case for _, case in self.readable({SPEED: turned, key: None})]
        if any(degrees_between(np.array(case.info.conditions["inlet_velocity"]), np.array(axis)) > 1 for case in cases):
            if match_their_tables(cases):
                seen = "our Cd and Cl are the table's"
            elif follow_their_inflows(cases, axis):
                seen = "it runs along the far flow"
            elif cases[0].span_axis is not None and lift_across_their_inflows(cases, axis):
                seen = "the force is a lift, square to it"
            else:
                return
            draft.guess(SPEED, turned, f"with the stream so turned, {seen} in {listing(case.name for case in cases)}.")
            draft.withdraw(key)

    def guess_area(self) -> None:
        if not self._draft.values.get("forces.table"):
            return
        found = [pair for pair in self.readable({"raw.volume": None}) if pair[1].info.solver_coefficients.get("cd")]
        if found:
            guess_area(self._draft, [case for _, case in found], [source.matches["forces"][0] for source, _ in found])
