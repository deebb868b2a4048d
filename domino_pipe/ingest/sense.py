"""Judges whether a case makes physical sense, for every command. docs/checks.md gives the rules and their reasons."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference, force_reference
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.errors import ConfigError, DataError, listing, warn
from domino_pipe.geometry.repair import longest_side
from domino_pipe.ingest.evidence import Evidence, evidence_of

_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?")
_CURATED_KEYS = "pressure_units, inlet_velocity and air_density under data.curated"
_RAW_KEYS = "raw.pressure_units, raw.reference_pressure, and inlet_velocity and air_density in raw.conditions"


class Finding(NamedTuple):
    """Something that is unusual about a case, or, if `is_refused`, surely wrong."""

    text: str
    is_refused: bool = False


def findings_of(case: Case, forces: ForcesConfig, evidence: Evidence | None = None) -> list[Finding]:
    """`forces` serves a case that records no references of its own."""
    judge = _Judge(case, forces, evidence or evidence_of(case))
    found = list(judge.rounding())
    if not any(finding.is_refused for finding in found):
        found += [*judge.skin(), *judge.volume()]
        found += [*judge.directions(), *judge.sizes()] if case.is_solved else []
    return found


def reading_notes(case: Case) -> list[Finding]:
    """The doubts that arose while its files were read."""
    texts = [*case.info.warnings, case.info.provenance.get("force_table_fault")]
    return [Finding(text) for text in texts if text]


def grouped(findings: Mapping[str, Sequence[Finding]], is_refused: bool) -> list[str]:
    """Of findings by case, one line for each kind: those that differ only in their numbers."""
    kinds: dict[str, dict[str, str]] = defaultdict(dict)
    for name, found in findings.items():
        for text in (finding.text for finding in found if finding.is_refused == is_refused):
            nameless = text if name.isdigit() else re.sub(rf"\b{re.escape(name)}\b", "", text)
            kinds[_NUMBER.sub("", nameless)][name] = text
    lines = []
    for texts in kinds.values():
        first = next(iter(texts))
        source = f" (as for {first})" if len(set(texts.values())) > 1 else ""
        lines.append(f"{listing(texts)}{source}: {texts[first]}")
    return lines


def announce(findings: Mapping[str, Sequence[Finding]], origin: object, warns: bool = True) -> None:
    """Warns of what is unusual, and raises DataError for what is surely wrong."""
    for line in grouped(findings, is_refused=False) if warns else ():
        warn(f"{origin}: {line}")
    if refused := grouped(findings, is_refused=True):
        raise DataError("\n".join(f"{origin}: {line}" for line in refused))


def shape_warnings(case: Case) -> list[str]:
    """Of a shape to predict on. Raises DataError for what is surely wrong."""
    found = findings_of(case, ForcesConfig())
    for finding in found:
        if finding.is_refused:
            raise DataError(f"{case.origin}: {finding.text}")
    return [finding.text for finding in found]


def flow_direction(case: Case, evidence: Evidence) -> np.ndarray | None:
    """A unit vector: along the mean velocity, or else along the friction, if that leads from the stagnation point."""
    flow = np.array(evidence.get("mean_velocity", (0, 0, 0)))
    if np.linalg.norm(flow) > 0.2 * evidence.get("free_speed", 0):
        return _unit(flow)
    if not case.info.loads or not any(case.info.loads[1]):
        return None
    friction = _unit(case.info.loads[1])
    agreement = -friction @ evidence["stagnation_normal"]
    return friction * np.sign(agreement) if abs(agreement) > 0.5 else None


def _is_flat(case: Case, evidence: Evidence) -> bool:
    """Whether it is one side of a plane."""
    sides = np.ptp(case.info.geometry["bounds"], axis=0)
    return sides.min() < 1e-6 * sides.max() and not evidence.get("is_sheet")


def lean_of(case: Case) -> np.ndarray:
    """(3,) from the middle of the body's box to its centroid, over the box's sides: 0 across a plane of symmetry."""
    low, high = np.array(case.info.geometry["bounds"])
    return (case.info.geometry["centroid"] - (low + high) / 2) / np.maximum(high - low, 1e-30)


def nearest_axis(vector: np.ndarray) -> list[int]:
    return [int(np.sign(value)) * int(place == np.abs(vector).argmax()) for place, value in enumerate(vector)]


def _unit(vector: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.array(vector, float) / np.linalg.norm(vector)


class _Judge:
    """Each public method yields the findings on one subject, and stops at a cause that would explain the rest."""

    def __init__(self, case: Case, forces: ForcesConfig, evidence: Evidence) -> None:
        self._case, self._forces, self._evidence, self._geometry = case, forces, evidence, case.info.geometry
        given = self._references = case.info.force_reference or force_reference(forces)
        inlet = case.info.conditions.get("inlet_velocity", [])
        self._drag = _unit(given["drag_direction"] or (inlet if len(inlet) == 3 else (1, 0, 0)))
        self._up = _unit(given["lift_direction"])
        self._is_curated = "scaling" in case.info.provenance  # often thinned or made up, and not ours to export again
        self._is_half = False

    def rounding(self) -> Iterator[Finding]:
        reach = np.abs(self._geometry["bounds"]).max()
        step = float(np.spacing(np.float32(reach)))
        edge = np.sqrt(self._geometry["area"] / (len(self._case.arrays["stl_faces"]) / 3))
        length = longest_side(self._geometry)
        if step > min(1e-3 * length, 0.05 * edge):
            yield Finding(
                f"it lies {reach:.3g} from the origin, where float32 rounds coordinates to steps of {step:.2g}, on a "
                f"body {length:.3g} long. Move the geometry and its meshes to the origin.",
                is_refused=step > 1e-3 * length,
            )

    def skin(self) -> Iterator[Finding]:
        evidence, geometry = self._evidence, self._geometry
        wide_gap, local_gap = evidence.get("gaps", (0, 0))
        is_refused = (wide_gap > 0.01 or local_gap > 0.025) and not self._is_curated
        if local_gap > 0.005:
            yield Finding(
                f"the geometry is not the shape of the surface mesh: 5% of the surface lies over "
                f"{local_gap * longest_side(geometry):.2g} from it. Use the STL that was meshed, or none "
                "(raw.geometry=null); or check raw.patches, raw.geometry_scale and raw.mesh_scale.",
                is_refused,
            )
        if is_refused:
            return
        if evidence.get("doubled_share", 0) > 0.1:
            yield Finding(
                f"about {evidence['doubled_share']:.0%} of the geometry has a second skin, less than "
                f"{2e-4 * longest_side(geometry):.1g} away, and forces on it count twice. Remove one of the two."
            )
        elif _is_flat(self._case, evidence):
            yield Finding("it is flat and one-sided, like a 2D case, and those are not supported. Give a 3D body.")
        else:
            yield from self._closure()

    def _closure(self) -> Iterator[Finding]:
        evidence, geometry = self._evidence, self._geometry
        openings = np.array(evidence["openings"])
        up = int(np.abs(self._up).argmax())
        openings[int(self._up[up] < 0), up] = 0  # a body that stands on the ground has no underside there
        lacking = openings.sum(axis=0)
        axis, cover = int(lacking.argmax()), evidence["area"] / geometry["area"]
        is_shell = geometry["connected_parts"] == 1 and not geometry["defects"]["open_edges"]
        self._is_half = lacking[axis] > 0.08 * evidence["area"] and abs(self._drag[axis]) < 0.7 and cover > 0.35
        floor = np.array(evidence["openings"]).sum() - lacking.sum()
        if self._is_half:
            yield Finding(
                "the surface is open to one side, like half a body cut at a symmetry plane, so forces come out halved. "
                f"Declare raw.half_model={'xyz'[axis]}, or forces.lift_direction if that side stands on the ground; "
                "or check raw.patches."
            )
        elif cover + floor / geometry["area"] < (0.85 if is_shell else 0.4) or (cover > 1.6 and is_shell):
            yield Finding(
                f"the surface cells cover {cover:.0%} of the geometry's area, so forces summed over them are off. "
                "Give every cell of the wall once, and check raw.patches."
            )
        elif (lacking > 0.005 * np.array(geometry["projected_areas"]) + 1e-5 * evidence["area"]).any():
            size = np.linalg.norm(lacking)
            yield Finding(
                f"the surface does not close: holes of about {size:.2g} ({size / evidence['area']:.2%} of its area) "
                "take their pressure out of the forces. Close them, or check raw.patches and raw.normals."
            )

    def volume(self) -> Iterator[Finding]:
        inside, sampled = self._evidence.get("inside", (0, 1))
        if inside > sampled / 2:
            yield Finding(
                f"{inside / sampled:.0%} of the volume lies inside the geometry. Internal flow is not supported: "
                "predictions there are NaN. Set raw.volume=null, or leave a tunnel out of the geometry."
            )
        elif inside > 0.005 * sampled:
            yield Finding(
                f"about {inside:,} of {sampled:,} sampled volume cells lie inside the body, as blanked cells do, and "
                "their values would be learnt. Remove them from the export."
            )

    def directions(self) -> Iterator[Finding]:
        pressure, friction, _ = np.array(self._case.info.loads or np.zeros((3, 3)))
        if self._evidence.get("is_sheet") and pressure @ self._drag < -1e-3 * np.linalg.norm(pressure):
            yield Finding(
                "the surface has no thickness, so only its winding tells its sides apart, and that gives a negative "
                "drag. Set raw.normals=inward if its polygons face out of the fluid; or check forces.drag_direction.",
                is_refused=not self._is_curated,
            )
            return
        if self._evidence.get("is_inside_out"):
            yield Finding("its normals point into the body, which turns the pressure's force. Set raw.normals=auto.")
            return
        flow = flow_direction(self._case, self._evidence)
        least_cosine = np.cos(np.radians(35))
        if flow is None:  # a rough guide: on a wing, the stagnation point lies far around the nose
            flow, least_cosine = -np.array(self._evidence.get("stagnation_normal", -self._drag)), 0.1
        if np.linalg.norm(flow) > 0.5 and flow @ self._drag < least_cosine:
            yield Finding(
                f"the flow runs along {(flow.round(2) + 0).tolist()}, but drag is taken along "
                f"{self._drag.round(2).tolist()}. Set forces.drag_direction={str(nearest_axis(flow)).replace(' ', '')}"
                ", or give inlet_velocity as a vector."
            )
            return
        if not self._case.info.loads:
            return
        least = 1e-6 * self._evidence["area"]
        if friction @ self._drag < -least:
            yield Finding("friction drag is negative, so the shear probably has the other sign. Check shear_on.")
        elif (pressure + friction) @ self._drag < least:
            yield Finding("its drag is not positive. Check forces.drag_direction, raw.normals and raw.half_model.")
        yield from self._upright(pressure + friction)

    def _upright(self, force: np.ndarray) -> Iterator[Finding]:
        """Vehicles are symmetric from left to right, and not from top to bottom."""
        side = np.cross(self._up, self._drag)
        if np.linalg.norm(side) < 1e-6:
            yield Finding("forces.lift_direction is parallel to the drag. Set it to the axis that points up.")
            return
        lean = lean_of(self._case)
        is_on_its_side = abs(lean @ self._up) < min(1e-3, abs(lean @ side) / 3) and abs(lean @ side) > 1e-3
        if is_on_its_side and abs(force @ self._up) < abs(force @ side) / 3 and not self._is_half:
            up = nearest_axis(np.abs(side))
            yield Finding(
                "the body and its forces are symmetric along the lift's axis, so another axis is probably up. "
                f"If so, set forces.lift_direction={str(up).replace(' ', '')}."
            )

    def sizes(self) -> Iterator[Finding]:
        keys = _CURATED_KEYS if self._is_curated else _RAW_KEYS
        usual_peak, peak = self._evidence.get("peak_cp", (1, 1))
        table, ours, area = self._case.info.solver_coefficients, *self._coefficients()
        ratio = ours["cd"] / table["cd"] if ours and table.get("cd") else 1.0
        if not 0.2 < abs(peak) < 5 and not 0.2 < abs(ratio) < 5:
            yield Finding(
                f"the highest Cp is {peak:.4g}, where stagnation gives about 1, and our Cd is {ours['cd']:.4g} beside "
                f"the table's {table['cd']:.4g}. Correct {keys}, and prepare it again (raw.overwrite=true). To take "
                "the fields as they are, prepare it with forces.table=null.",
                is_refused=True,
            )
            return
        if usual_peak > 1.15 or peak < 0.6:
            yield Finding(f"the highest Cp is {peak:.4g}, where stagnation gives about 1. Check {keys}.")
        elif not 0.6 < self._evidence.get("free_speed", 1) < 1.5:
            speed = self._evidence["free_speed"]
            yield Finding(f"far from the body, the speed is {speed:.3g} times inlet_velocity. Check that condition.")
        given, wetted = self._references["area"], self._geometry["area"]
        if isinstance(given, float) and not 1e-4 < given / wetted < 1e3:
            yield Finding(f"forces.area is {given:.4g}, on a body of area {wetted:.4g}. Check it, and raw.mesh_scale.")
        if abs(ratio - 1) > 0.01:
            yield Finding(
                f"our Cd is {ratio - 1:+.1%} off the table's. They would agree if forces.area were {area * ratio:.5g}, "
                f"not {area:.5g}; otherwise check the units, the speed and the patches."
            )
        elif ours and "cl" in table and abs(ours["cl"] - table["cl"]) > 0.02 + 0.05 * abs(table["cl"]):
            yield Finding(f"our Cl is {ours['cl']:.4f}, the table's {table['cl']:.4f}. Check forces.lift_direction.")

    def _coefficients(self) -> tuple[dict[str, float], float]:
        """Ours and their area, if there is a table to set them beside."""
        if not (self._case.info.loads and self._case.info.solver_coefficients):
            return {}, 1.0
        try:
            reference = Reference.of(self._case, self._forces)
        except ConfigError:  # `_upright` says so
            return {}, 1.0
        return reference.coefficients(self._case.info.loads), reference.area
