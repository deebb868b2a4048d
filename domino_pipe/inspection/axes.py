"""Guesses which way the stream runs, which axis is up, and whether the body is half a model."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from domino_pipe.cases.angles import nearest_axis
from domino_pipe.cases.case import Case
from domino_pipe.cases.records import Diagnostics
from domino_pipe.errors import listing
from domino_pipe.geometry.repair import longest_side
from domino_pipe.ingest.checks.diagnostics import box_distances, diagnostics_of, sample_rows
from domino_pipe.ingest.checks.flow import centroid_offset, degrees_between, flow_direction
from domino_pipe.inspection.draft import Draft
from domino_pipe.inspection.patches import Planes

_SAME_STREAM = 1.5  # degrees, by which the far flows of two bodies in one stream may differ
_THIN = 0.3  # a wing's height is less than this share of its chord and of its span


def stream_of(case: Case, diagnostics: Diagnostics) -> tuple[np.ndarray, str]:
    """A unit vector, and what shows it."""
    inlet, flow = case.info.conditions["inlet_velocity"], flow_direction(case, diagnostics)
    if len(inlet) == 3:
        return np.divide(inlet, np.linalg.norm(inlet)), "inflow"
    if flow is None:
        return -np.array(diagnostics["stagnation_normal"]), "inward direction from the stagnation point"
    return flow, "mean velocity" if "mean_velocity" in diagnostics else "friction"


def _far_flow(case: Case) -> tuple[np.ndarray, np.ndarray]:
    """The unit vector of the flow farthest from the body, and (3,) how far the body may have bent each component.

    A volume that is cropped close to a car shows a few degrees in a straight stream, but then its far cells disagree.
    """
    rows = sample_rows(case, "volume")
    distances = box_distances(case, case.arrays["volume_mesh_centers"][rows])
    velocities = case.arrays["volume_fields"][rows][:, :3]
    far = velocities[distances >= np.quantile(distances, 0.9)].astype(float)
    far /= np.maximum(np.linalg.norm(far, axis=1, keepdims=True), 1e-30)
    least, middle, most = np.quantile(far, [0.1, 0.5, 0.9], axis=0)
    return middle / max(np.linalg.norm(middle), 1e-30), 0.005 + 0.35 * (most - least)


def guess_drag_direction(draft: Draft, case: Case, others: Iterable[Case], angles: Sequence[str]) -> None:
    """For cases whose inflow is a bare speed. `others` are read only if the first one's stream is oblique."""
    key, (flow, source) = "forces.drag_direction", stream_of(case, diagnostics_of(case))
    axis, is_oblique = nearest_axis(flow), False
    if source == "mean velocity":
        (flow, bends), source = _far_flow(case), "far flow"
        is_oblique = bool(((np.abs(flow) > bends) & np.equal(axis, 0)).any())
    angle, seen = degrees_between(flow, axis), f"the {source} runs along {(flow.round(3) + 0).tolist()}"
    columns = "Give raw.conditions.inlet_velocity as {speed: COLUMN, alpha: COLUMN, yaw: COLUMN}, or as three columns."
    if is_oblique:
        flows = [flow, *(_far_flow(other)[0] for other in others if other.rows("volume"))]
        spread = max(degrees_between(flow, other) for other in flows)
        if spread > _SAME_STREAM:
            draft.ask(
                key, axis, f"{seen} in {case.name}, and {spread:.1f} degrees from that in another case. {columns}"
            )
        else:
            direction = np.mean(flows, axis=0)
            direction[(np.abs(direction) <= bends) & np.equal(axis, 0)] = 0
            caveat = "A body bends the flow a little, which changes a wing's Cd: give the solver's own direction."
            said = f"{seen}, {angle:.1f} degrees off the nearest axis. {caveat}"
            draft.ask(key, (direction.round(5) + 0).tolist(), said)
    elif angles:
        draft.ask(
            key, axis, f"{seen} in {case.name}. Does {listing(angles)} turn the stream, and not the body? {columns}"
        )
    elif source.startswith("inward") or angle > 11:
        draft.ask(key, axis, f"{seen}, which shows the stream only roughly.")
    else:
        draft.guess(key, axis, f"{seen}.")


def follow_their_inflows(cases: Sequence[Case], axis: Sequence[float]) -> bool:
    """Whether the far flows are much nearer to the cases' own inflows than to the axis."""
    flows = [(_far_flow(case)[0], case.info.conditions["inlet_velocity"]) for case in cases if case.rows("volume")]
    off_the_inflows = sum(degrees_between(flow, np.array(inflow)) for flow, inflow in flows)
    return off_the_inflows < sum(degrees_between(flow, np.array(axis)) for flow, _ in flows) / 2


def lift_across_their_inflows(cases: Sequence[Case], axis: Sequence[float]) -> bool:
    """Whether the forces are much more nearly square to the cases' own inflows than to the axis, as an airfoil's is."""
    forces = [(np.sum(case.info.loads[:2], axis=0), case.info.conditions["inlet_velocity"]) for case in cases]
    along_the_inflows = sum(abs(force @ inflow) / np.linalg.norm(inflow) for force, inflow in forces)
    return bool(along_the_inflows < sum(abs(force @ axis) for force, _ in forces) / 3)


def guess_upright(draft: Draft, case: Case, planes: Planes, geometry_straddles: Callable[[int], bool]) -> None:
    """Guesses `raw.half_model` and `forces.lift_direction`, from a case that was read without being mirrored."""
    diagnostics = diagnostics_of(case)
    along = int(np.abs(stream_of(case, diagnostics)[0]).argmax())
    side, up = (axis for axis in range(3) if axis != along)  # the later axis is up, unless something says otherwise
    if case.span_axis is not None:
        lift = [int(axis not in (along, case.span_axis)) for axis in range(3)]
        return draft.guess(
            "forces.lift_direction", lift, f"the case is 2D, in a plane of constant {'xyz'[case.span_axis]}."
        )
    is_cut, lean = _cut_planes(case, diagnostics), np.abs(centroid_offset(case))
    sides = np.ptp(case.info.geometry["bounds"], axis=0)
    spans_upward = sides[side] < _THIN * min(sides[along], sides[up])
    grounds = [axis for axis in (side, up) if planes.get(axis) == "ground"]
    halves = [axis for axis in (side, up) if is_cut[axis] and axis not in grounds]
    sure = [axis for axis in halves if planes.get(axis) == "symmetry"] or [*filter(geometry_straddles, halves)]
    half = next(iter(sure or [axis for axis in halves if axis == side or spans_upward or grounds]), None)
    if half is not None:
        up, name = side + up - half, "xyz"[half]
        seen = f"the surface is open at {name} = 0" + ", where the file has a symmetry plane" * (half in planes)
        if len(sure) > 1:
            draft.ask("raw.half_model", name, f"{seen}. It seems to be a quarter, and only one plane can be mirrored.")
        elif sure or grounds or half < up:
            draft.guess("raw.half_model", name, f"{seen}.")
        else:
            draft.ask("raw.half_model", name, f"{seen}, like a wing at its root. If it stands on the ground, set null.")
        why = f"it is square to the stream and to the symmetry plane's axis, {name}."
    elif grounds:
        up, why = grounds[0], "the file has a ground across this axis."
    elif halves:
        question = f"the surface is open at {'xyz'[up]} = 0, which is taken for the ground. If that is a symmetry "
        draft.ask("raw.half_model", None, f"{question}plane, name its axis, and correct forces.lift_direction.")
        why = "the body stands on a plane across this axis."
    elif lean[up] < 1e-3 and spans_upward:
        up, why = side, "the body is thin along this axis, as a wing is."
    else:
        side, up = (up, side) if lean[up] < 1e-3 < lean[side] and lean[up] < lean[side] / 3 else (side, up)
        why = f"the body's centroid lies {lean[up]:.1%} off its middle along this axis, and {lean[side]:.1%} across."
    draft.guess("forces.lift_direction", [int(axis == up) for axis in range(3)], why)


def _cut_planes(case: Case, diagnostics: Diagnostics) -> np.ndarray:
    """(3,) whether the surface ends in each coordinate plane, with an opening like the body's own cross-section.

    The opening must exceed 8% of the area, or 40% of the mean section, which is the volume over the side. A wing's root
    is little of its area, but more than its mean section. A car's contact patches are far less.
    """
    bounds, arrays = np.array(case.info.geometry["bounds"]), case.arrays
    vectors = case.outward_normals() * arrays["surface_areas"][:, None]
    volumes = np.einsum("ij,ij->j", arrays["surface_mesh_centers"], vectors, dtype=float)
    mean_sections = np.abs(volumes) / np.maximum(np.ptp(bounds, axis=0), 1e-30)
    lacking = np.sum(diagnostics["openings"], axis=0)
    is_open = (lacking > 0.08 * diagnostics["area"]) | (
        lacking > np.maximum(0.4 * mean_sections, 1e-3 * diagnostics["area"])
    )
    return is_open & (np.abs(bounds).min(axis=0) < 1e-3 * longest_side(case.info.geometry))
