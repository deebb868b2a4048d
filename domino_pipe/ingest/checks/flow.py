"""Checks that a solved case's fields fit the directions, units and references that were declared for them.

U is the declared inlet speed, Cp = 2 (p - p_ref) / (rho U^2), and L is the longest side of the body's bounding box. The
far field is the tenth of the volume's cells that lie farthest from that box.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from domino_pipe.cases.angles import nearest_axis
from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference, force_reference
from domino_pipe.cases.records import Diagnostics
from domino_pipe.config.findings import Finding, refusal
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.errors import ConfigError
from domino_pipe.ingest.checks.declared import has_known_units, is_curated

_CURATED_KEYS = "pressure_units, inlet_velocity and air_density under data.curated"
_RAW_KEYS = "raw.pressure_units, raw.reference_pressure, and inlet_velocity and air_density in raw.conditions"
_GIVE_THE_DIRECTION = "Give raw.conditions.inlet_velocity as a vector or with its alpha, or set forces.drag_direction."
_CLEAR_OF_THE_BODY = 0.1  # over its length
_DRAG_NOISE = 0.005  # over rho U^2 and the perimeter


def flow_direction(case: Case, diagnostics: Diagnostics) -> np.ndarray | None:
    """The unit vector (3,) along which the fields say the flow runs, or None if they do not tell.

    It is the mean velocity, if that exceeds a fifth of the far field's speed. Otherwise it is the line of the friction
    force, pointing away from the stagnation point, if it lies within 60 degrees of the normal there.
    """
    flow = np.array(diagnostics.get("mean_velocity", (0, 0, 0)))
    if np.linalg.norm(flow) > 0.2 * diagnostics.get("free_speed", 0):
        return _unit(flow)
    if not case.info.loads or not any(case.info.loads[1]):
        return None
    friction = _unit(case.info.loads[1])
    agreement = -friction @ diagnostics["stagnation_normal"]
    return friction * np.sign(agreement) if abs(agreement) > 0.5 else None


def centroid_offset(case: Case) -> np.ndarray:
    """(3,) the centroid's offset from the middle of the box, over the box's sides. It is 0 across a symmetry plane."""
    low, high = np.array(case.info.geometry["bounds"])
    return (case.info.geometry["centroid"] - (low + high) / 2) / np.maximum(high - low, 1e-30)


def _unit(vector: Sequence[float] | np.ndarray) -> np.ndarray:
    return np.array(vector, float) / np.linalg.norm(vector)


def degrees_between(first: Sequence[float] | np.ndarray, second: Sequence[float] | np.ndarray) -> float:
    """atan2(|a x b|, a . b), for vectors of any length."""
    return float(np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second)), np.dot(first, second))))


def _shown(vector: np.ndarray) -> list[float]:
    return (vector.round(2) + 0).tolist()


class FlowChecks:
    """Each public method yields the findings on one subject. `forces` serves a case that records no references.

    Attributes:
        drag: The unit vector along which drag is taken.
        up: That of `forces.lift_direction`.
    """

    def __init__(self, case: Case, forces: ForcesConfig, diagnostics: Diagnostics) -> None:
        self._case, self._forces, self._diagnostics = case, forces, diagnostics
        given = self._references = case.info.force_reference or force_reference(forces)
        inlet = case.info.conditions.get("inlet_velocity", [])
        self.drag = _unit(given["drag_direction"] or (inlet if len(inlet) == 3 else (1, 0, 0)))
        self.up = _unit(given["lift_direction"])
        self._stream = _unit(inlet) if len(inlet) == 3 else self.drag
        self._has_units = has_known_units(case)  # fields that claim no units cannot contradict them

    def volume(self) -> Iterator[Finding]:
        """Refuses a volume with more than 0.5% of its cells inside the body. Over half of them means internal flow."""
        inside, sampled = self._diagnostics.get("inside", (0, 1))
        if inside > sampled / 2:
            text = (
                f"{inside / sampled:.0%} of the volume lies inside the geometry. Internal flow is not supported: "
                "predictions there are NaN. Set raw.volume=null, or leave a tunnel out of the geometry (raw.patches)."
            )
        else:
            text = (
                f"about {inside:,} of {sampled:,} sampled volume cells lie inside the body, as blanked cells do, and "
                "their values would be learnt. Remove them from the export, or check raw.geometry."
            )
        if inside > 0.005 * sampled:
            yield refusal("cells_inside", text, inside / sampled)

    def directions(self, is_whole: bool, gives_drag: bool) -> Iterator[Finding]:
        """Checks the normals, the direction of the stream, the sign of the shear, and the sign of the drag.

        The shear is refused if the friction force F_f has F_f . stream < 0. The drag is refused if the whole force F
        has F . stream < -0.02 |F|, and draws a warning if it is not positive.

        Args:
            is_whole: Whether the surface is the whole body, once.
            gives_drag: Whether the sum over the surface has at least the drag's sign.
        """
        pressure, friction, _ = np.array(self._case.info.loads or np.zeros((3, 3)))
        diagnostics = self._diagnostics.copy()
        # Each fault is undone once it is found, so that it neither hides the next one nor is taken for it.
        if turned := self._turned_normals(pressure, gives_drag):
            yield turned
            pressure = -pressure
            if "stagnation_normal" in diagnostics:
                diagnostics["stagnation_normal"] = np.negative(diagnostics["stagnation_normal"]).tolist()
        flow, is_rough = flow_direction(self._case, diagnostics), False
        if flow is None:  # on a wing, the stagnation point lies far around the nose
            flow, is_rough = -np.array(diagnostics.get("stagnation_normal", -self._stream)), True
        wrong_axis = self._wrong_axis(flow, is_rough)
        if signs := list(filter(None, [wrong_axis, self._turned_from_the_table(), self._wrong_angle()])):
            yield max(signs, key=lambda finding: finding.is_refused)
        least = 1e-6 * diagnostics["area"]
        if friction @ (flow if wrong_axis else self._stream) < -least:
            key = "data.curated.shear_on" if is_curated(self._case) else "raw.shear_on"
            text = f"friction drag is negative, so the shear has the other sign. Change {key}: it is fluid or wall."
            yield refusal("reversed_shear", text, is_sure=self._has_units)
            friction = -friction
        if not self._case.info.loads:
            return
        force = pressure + friction
        # An airfoil's pressure drag may be less than the error of a sum over a hundred lines.
        is_noisy = self._case.span_axis is not None and not friction.any()
        if gives_drag and force @ self._stream < (-_DRAG_NOISE * diagnostics["area"] if is_noisy else least):
            text = "its drag is not positive. Check forces.drag_direction, raw.normals and raw.half_model."
            is_beyond_rounding = force @ self._stream < -0.02 * np.linalg.norm(force) - least
            yield refusal("negative_drag", text, is_sure=is_beyond_rounding)
        if np.linalg.norm(np.cross(self.up, self.drag)) < 1e-6:
            yield Finding("forces.lift_direction is parallel to the drag. Set it to the axis that points up.", True)
        elif is_whole and not wrong_axis:
            yield from self._upright(force)

    def _turned_normals(self, pressure: np.ndarray, gives_drag: bool) -> Finding | None:
        """Refuses normals that enclose a negative volume, or a sheet whose pressure drag is below -1e-3 |F_p|."""
        if self._diagnostics.get("is_sheet") and gives_drag and pressure @ self.drag < -1e-3 * np.linalg.norm(pressure):
            return refusal(
                "inward_normals",
                "the surface has no thickness, so only its winding tells its sides apart, and that gives a negative "
                "drag. Set raw.normals=inward if its polygons face out of the fluid; or check forces.drag_direction.",
            )
        if self._diagnostics.get("is_inside_out"):
            text = "its normals point into the body, which turns the pressure's force. Set raw.normals=auto."
            return refusal("inward_normals", text)
        return None

    def _wrong_axis(self, flow: np.ndarray, is_rough: bool) -> Finding | None:
        """Refuses a flow (3,) that is 35 degrees or more off the declared stream or the drag.

        A flow that `is_rough` was judged by the stagnation point alone, so its limit is 84 degrees. It is then refused
        only beyond 120 degrees or on a blunt body, and otherwise draws a warning.
        """
        if np.linalg.norm(flow) <= 0.5:
            return None
        angle = max(degrees_between(flow, declared) for declared in (self.drag, self._stream))
        if angle < (84 if is_rough else 35):
            return None
        text = (
            f"the flow runs along {_shown(flow)}, but the stream is taken along {_shown(self._stream)} and the drag "
            f"along {_shown(self.drag)}. Set forces.drag_direction={str(nearest_axis(flow)).replace(' ', '')}, or give "
            "inlet_velocity as a vector."
        )
        # The highest pressure of a sharp or finely resolved nose may lie on its side, but never on the tail.
        return refusal("flow_direction", text, angle, is_sure=not is_rough or angle > 120 or self._is_blunt(flow))

    def _is_blunt(self, flow: np.ndarray) -> bool:
        """Whether its outline along this flow is at most 1.5 times that along the declared one, unlike a wing's."""
        outlines = np.array(self._case.info.geometry["projected_areas"])
        return bool(outlines @ np.abs(flow) <= 1.5 * outlines @ np.abs(self._stream))

    def _wrong_angle(self) -> Finding | None:
        """Refuses an upstream flow that is over 1 degree further off the stream than the body can bend it.

        It warns from 0.5 degrees. Each component may be off by `_deflections` plus 0.7 times its interquartile range.
        The upstream cells are judged only if their speed is within 15% of U.
        """
        if "upstream_velocities" not in self._diagnostics:
            return None
        velocities = np.array(self._diagnostics["upstream_velocities"])
        speed = np.linalg.norm(velocities[1])
        if abs(speed - 1) > 0.15:
            return None
        low, flow, high = velocities / speed
        # The body turns some of those points, but only another stream turns them all.
        deflections = self._deflections() + 0.7 * (high - low)  # points that disagree are no free stream
        excess = degrees_between(np.clip(self._stream, low - deflections, high + deflections), self._stream)
        if excess < 0.5:
            return None
        angle = degrees_between(flow, self._stream)
        text = (
            f"ahead of the body, the flow runs along {_shown(flow)}, {angle:.1f} degrees off {_shown(self._stream)}. "
            f"{_GIVE_THE_DIRECTION}"
        )
        return refusal("flow_direction", text, angle, is_sure=excess > 1)

    def _deflections(self) -> np.ndarray:
        """(3,) how far the body itself may turn all the upstream cells one way, in radians, by potential flow.

            deflection = (A + F / 4) / (4 pi r^2),    or in two dimensions (A + F) / (2 pi r)

        A is the frontal area, F is the force across the stream over rho U^2, and r is the cells' distance from the box
        plus sqrt(A) / 2. The lift draws the flow up. The body's bulk parts the flow, which looks like a turn from one
        side only, as over the ground, so A is left out along an axis on which the cells surround the body.
        """
        outlines = np.array(self._case.info.geometry["projected_areas"])
        frontal, lift = outlines[np.abs(self._stream).argmax()], outlines.max() / 2
        if self._case.info.loads:
            lift = np.linalg.norm(np.cross(np.sum(self._case.info.loads[:2], axis=0), self._stream))
        bulk = np.where(self._diagnostics["upstream_surrounds"], 0, frontal)
        if self._case.span_axis is not None:
            return (bulk + lift) / (2 * np.pi * (self._diagnostics["upstream_distance"] + frontal / 2))
        distance = self._diagnostics["upstream_distance"] + np.sqrt(frontal) / 2
        return (bulk + lift / 4) / (4 * np.pi * distance**2)

    def _turned_from_the_table(self) -> Finding | None:
        """Refuses a force that is as large as the table's, but is split otherwise into drag and lift.

        With C = (Cd, Cl), that is so if our Cd is at least 3% off, while our |C| is off by less than 0.3%, less than a
        quarter of the error in Cd, and less than half the error in Cl.
        """
        table, (ours, _) = self._case.info.solver_coefficients, self._coefficients()
        if not (ours and "cd" in table and "cl" in table and any(self._case.info.loads[1])):
            return None
        own, solvers = (complex(given["cd"], given["cl"]) for given in (ours, table))
        gap, size_gap = own - solvers, abs(abs(own) - abs(solvers))
        explains_both = size_gap < min(abs(gap.real) / 4, abs(gap.imag) / 2, 0.003 * abs(solvers))
        if not explains_both or abs(gap.real) < 0.03 * abs(solvers.real):
            return None
        turn = np.angle(own / solvers)
        lift = _unit(np.cross(self.drag, np.cross(self.up, self.drag)))
        drag = np.cos(turn) * self.drag + np.sin(turn) * lift
        text = (
            f"our Cd is {own.real:.4g} and the table's {solvers.real:.4g}, but both Cd and Cl agree if drag is taken "
            f"along {(drag.round(4) + 0).tolist()}, {abs(np.degrees(turn)):.1f} degrees off {_shown(self.drag)}. "
            f"{_GIVE_THE_DIRECTION}"
        )
        # Beside an oblique stream, a table may rightly give its forces along the body's own axes.
        is_in_body_axes = degrees_between(drag, nearest_axis(drag)) < 0.1 * abs(np.degrees(turn))
        return refusal("flow_direction", text, abs(np.degrees(turn)), is_sure=not is_in_body_axes)

    def _upright(self, force: np.ndarray) -> Iterator[Finding]:
        """Warns if the body seems to lie on its side. Vehicles are symmetric from left to right, not top to bottom.

        That is so if its `centroid_offset` is under 0.001 along the lift and over that sideways, and both that
        offset and its force are over three times as large sideways.
        """
        side, offset = np.cross(self.up, self.drag), centroid_offset(self._case)
        is_on_its_side = abs(offset @ self.up) < min(1e-3, abs(offset @ side) / 3) and abs(offset @ side) > 1e-3
        if is_on_its_side and abs(force @ self.up) < abs(force @ side) / 3:
            up = nearest_axis(np.abs(side))
            yield Finding(
                "the body and its forces are symmetric along the lift's axis, so another axis is probably up. "
                f"If so, set forces.lift_direction={str(up).replace(' ', '')}."
            )

    def sizes(self) -> Iterator[Finding]:
        """Checks the gauge, the peak pressure, the speed and the area, and then compares with the solver's table.

        It warns if our Cd is over 1% off the table's, or else if our Cl is off by more than 0.02 + 0.05 |Cl|.
        """
        table, ours, area = self._case.info.solver_coefficients, *self._coefficients()
        ratio = ours["cd"] / table["cd"] if ours and table.get("cd") else 1.0
        table_note = f", and our Cd is {ours['cd']:.4g} beside the table's {table['cd']:.4g}" if ratio != 1 else ""
        gauge, peak = self._gauge(), self._peak(ratio, table_note)
        if gauge and not self._peak(1.0, table_note, self._far_cp()):  # the gauge explains the peak
            peak = None
        yield from filter(None, [gauge, peak, self._speed(), self._area()])
        if any(scale and scale.is_refused for scale in (gauge, peak)):
            return
        if abs(ratio - 1) > 0.01:
            yield Finding(
                f"our Cd is {ratio - 1:+.1%} off the table's. They would agree if forces.area were {area * ratio:.5g}, "
                f"not {area:.5g}; otherwise check the units, the speed and the patches.",
                size=abs(ratio - 1),
            )
        elif ours and "cl" in table and (gap := abs(ours["cl"] - table["cl"])) > 0.02 + 0.05 * abs(table["cl"]):
            text = f"our Cl is {ours['cl']:.4f}, the table's {table['cl']:.4f}. Check forces.lift_direction."
            yield Finding(text, size=gap)

    def _far_cp(self) -> float:
        if "far_cp" in self._diagnostics:
            return self._diagnostics["far_cp"]
        moments = self._case.info.moments.get("volume_fields")  # of an older store, whose mean shows a gross offset
        has_pressure = "p" in self._case.info.columns.get("volume_fields", ())
        return 2 * moments["mean"][3] if moments and has_pressure else 0.0

    def _gauge(self) -> Finding | None:
        """Refuses a far field with |Cp| >= max(0.3, 0.2 |peak Cp|), where the free stream has 0.

        The limit of 0.3 becomes 1 if the far field lies within 0.1 L of the body's box.
        """
        diagnostics, cp = self._diagnostics, self._far_cp()
        limit = 0.3 if diagnostics.get("far_distance", 0) >= _CLEAR_OF_THE_BODY else 1.0
        _, peak = diagnostics.get("peak_cp", (1, 1))
        if abs(cp) < max(limit, 0.2 * abs(peak)):  # a wrong scale raises both, and the peak far more
            return None
        remedy = "Set raw.reference_pressure to the free stream's pressure, or check raw.volume_pressure_units."
        if is_curated(self._case):
            remedy = "data.curated takes off no gauge: run `prepare` on the raw files with raw.reference_pressure."
        text = f"far from the body, Cp is {cp:.4g}, where the free stream has 0. {remedy}"
        return refusal("far_pressure", text, abs(cp), is_sure=self._has_units)

    def _peak(self, ratio: float, table_note: str, gauge: float = 0.0) -> Finding | None:
        """Checks that the highest Cp, less `gauge`, is near the stagnation value of 1.

        `ratio` is our Cd over the table's. It is refused if Cp > 1.15 on 1 cell in 300, or if the peak is over 1.1 and
        within 15% of a `ratio` over 1.15. A coarse or sharp nose has a low peak, so one under 0.6 only warns. That is
        refused if it is under 0.3, if `ratio` is under 0.7, or if the far field's speed is under 0.8 U.
        """
        usual_peak, peak = np.subtract(self._diagnostics.get("peak_cp", (1, 1)), gauge)
        is_high = usual_peak > 1.15 or (peak > 1.1 and ratio > 1.15 and abs(peak / ratio - 1) < 0.15)
        if not is_high and peak >= 0.6:
            return None
        is_too_low = peak < 0.3 or ratio < 0.7 or self._diagnostics.get("free_speed", 1) < 0.8
        is_wrong = is_high or (is_too_low and not self._is_edge_on())
        keys = _CURATED_KEYS if is_curated(self._case) else _RAW_KEYS
        text = f"the highest Cp is {peak:.4g}, where stagnation gives about 1{table_note}. Correct {keys}."
        size = abs(np.log(max(peak, 1e-30)))
        return refusal("peak_pressure", text, size, is_sure=self._has_units and is_wrong)

    def _is_edge_on(self) -> bool:
        """Whether it is a plate along the stream, with no stagnation point: its outline is under 0.1% of its area."""
        geometry = self._case.info.geometry
        return bool(np.abs(self._stream) @ geometry["projected_areas"] < 1e-3 * geometry["area"])

    def _speed(self) -> Finding | None:
        """Refuses a speed in the far field outside 0.5 U to 1.3 U. It warns outside 0.7 U to 1.2 U."""
        speed = self._diagnostics.get("free_speed", 1)
        if 0.7 < speed < 1.2:
            return None
        key = "data.curated.inlet_velocity" if is_curated(self._case) else "raw.conditions.inlet_velocity"
        text = f"far from the body, the speed is {speed:.3g} times inlet_velocity. Correct {key}, which is in m/s."
        return refusal("far_speed", text, abs(speed - 1), is_sure=self._has_units and not 0.5 < speed < 1.3)

    def _area(self) -> Finding | None:
        """Refuses a reference area outside 1e-4 to 1e3 times the body's area, as one in other units would be."""
        given, wetted = self._references["area"], self._case.info.geometry["area"]
        if not isinstance(given, float) or 1e-4 < given / wetted < 1e3:
            return None
        text = f"forces.area is {given:.4g}, on a body of area {wetted:.4g}. Check it, and raw.mesh_scale."
        return refusal("reference_area", text)

    def _coefficients(self) -> tuple[dict[str, float], float]:
        """Our coefficients and their reference area, if there is a table to compare them with."""
        if not (self._case.info.loads and self._case.info.solver_coefficients):
            return {}, 1.0
        try:
            reference = Reference.of(self._case, self._forces)
        except ConfigError:  # `directions` says so
            return {}, 1.0
        return reference.coefficients(self._case.info.loads), reference.area
