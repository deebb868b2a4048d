"""Holds a shape and its conditions to the training set: refuses what cannot be right, and warns of the rest."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.config.findings import refuse_unless_accepted
from domino_pipe.data.normalization import Normalization, measures
from domino_pipe.errors import DataError
from domino_pipe.geometry.skin.slots import widest_slot
from domino_pipe.inference.conditions import DENSITY
from domino_pipe.inference.inflow import SPEED, Inflow
from domino_pipe.models.out_of_distribution import OodScore

_UNITS = {"millimetres": 1e3, "centimetres": 1e2, "inches": 1 / 0.0254, "metres, not millimetres": 1e-3}
_MOST_OUTSIDE = 0.8  # of a shape's area, beyond the place where the training shapes stood
_MOST_IN_SLOTS = 0.01  # of its area
_OUTSIDE = "it lies outside the training range, so check the prediction with CFD: {}."


def check_size(case: Case, normalization: Normalization, scale: float) -> None:
    """`scale` is the `raw.geometry_scale` with which the shape was read."""
    ratio = np.ptp(case.info.geometry["bounds"], axis=0).max() / _usual_size(normalization)
    if not 0.1 < ratio < 10:
        unit = min(_UNITS, key=lambda name: abs(np.log(ratio / _UNITS[name])))
        raise DataError(
            f"{case.origin}: it is {ratio:.3g} times the size of the training shapes, so it looks to be in other units "
            f"({unit}?), or to hold a stray triangle or the tunnel. Set raw.geometry_scale={scale / _UNITS[unit]:g} "
            f"(for a Predictor, multiply the vertices by {1 / _UNITS[unit]:g}), or choose the body with raw.patches."
        )


def check_place(case: Case, normalization: Normalization, accepted: Collection[str]) -> None:
    middles = np.array([normalization.ranges[f"position in {axis}"] for axis in "xyz"]).T
    sizes = np.array([normalization.ranges[f"size in {axis}"] for axis in "xyz"]).T
    low = np.minimum(normalization.surface_box[0], middles[0] - sizes[1] / 2)
    high = np.maximum(normalization.surface_box[1], middles[1] + sizes[1] / 2)
    centers, areas = case.arrays["stl_centers"], case.arrays["stl_areas"]
    share = areas[((centers < low) | (centers > high)).any(axis=1)].sum() / areas.sum()
    if share > _MOST_OUTSIDE:
        shift = (middles.mean(0) - np.mean(case.info.geometry["bounds"], 0)).round(3) + 0
        refuse_unless_accepted(
            "misplaced_shape",
            accepted,
            f"{case.origin}: {share:.0%} of its surface lies away from where the training shapes stood, so it has "
            f"another origin, other axes or other units. Moving it by {shift.tolist()} would put its middle at theirs. "
            "If it holds the ground or the tunnel, choose the body with raw.patches.",
        )


def check_gaps(case: Case, trained_share: float, accepted: Collection[str]) -> None:
    """A model takes the walls of a slot for faces in the open. `trained_share` is the most that training showed it."""
    share, width = case.info.geometry["slot_share"], widest_slot(np.array(case.info.geometry["bounds"]))
    if share > _MOST_IN_SLOTS + 2 * trained_share:
        refuse_unless_accepted(
            "narrow_gap",
            accepted,
            f"{case.origin}: {share:.0%} of its surface faces another wall less than {width:.2g} away. "
            "The gap is too wide to count as closed and too narrow for the model to see, and the training shapes have "
            "none like it. Close the gap, or widen it.",
        )


def beyond_trained_conditions(case: Case, normalization: Normalization, inflow: Inflow | None) -> list[str]:
    """A sentence, if there are such. The model's errors there are unknown, so it can give no interval."""
    names = [name for name in normalization.ranges if name.partition("[")[0] in normalization.references]
    if (ends := normalization.ranges.get(DENSITY)) and ends[0] == ends[1]:
        names.remove(DENSITY)  # it only scales the forces
    found, ranges = measures(case), {name: normalization.ranges[name] for name in names}
    if inflow:
        ranges = {name: ends for name, ends in ranges.items() if not name.startswith(f"{SPEED}[")}
        measured = inflow.measures(case.info.conditions[SPEED])
        for name in ("speed", *inflow.varied):
            key = SPEED if name == "speed" else f"the inflow's {name}"
            found[key], ranges[key] = measured[name], inflow.ranges[name]
    outside = list(_outside(found, ranges, _usual_size(normalization)))
    return [_OUTSIDE.format("; ".join(outside)) + " It gets no interval."] if outside else []


def range_warnings(case: Case, normalization: Normalization, ood: OodScore) -> list[str]:
    """One sentence for each way in which the shape lies outside the training set."""
    names = [name for name in normalization.ranges if name.partition("[")[0] not in normalization.references]
    ranges, size = {name: normalization.ranges[name] for name in names}, _usual_size(normalization)
    outside, slack = list(_outside(measures(case), ranges, size)), 0.01 * size
    (low, high), (box_low, box_high) = np.array(case.info.geometry["bounds"]), np.array(normalization.surface_box)
    if (low < box_low - slack).any() or (high > box_high + slack).any():
        outside.append("the shape reaches out of the surface box")
    reasons = [_OUTSIDE.format("; ".join(outside))] if outside else []
    if ood.is_backwards:
        reasons.append(
            "it looks to face backwards: turned round, it is more like the training shapes. Check its heading."
        )
    if ood.strangeness > 1:
        reasons.append(
            f"it is unlike any training shape. Its strangeness is {np.ceil(100 * ood.strangeness) / 100:.2f}, on "
            f"a scale on which the training shapes score below 1, and the nearest of them is {ood.similar[0][0]}. "
            "Check that it stands as they do, see the field `novelty`, and check the prediction with CFD."
        )
    return reasons


def _outside(found: Mapping[str, float], ranges: Mapping[str, list[float]], usual_size: float) -> Iterator[str]:
    for name, (low, high) in ranges.items():
        # A tenth of the range is no real extrapolation; the second term serves measures that never varied.
        scale = usual_size if name.startswith("position") else max(abs(low), abs(high))
        slack = 0.1 * (high - low) + 0.01 * scale
        if not low - slack <= found[name] <= high + slack:
            trained_on = f"{low:.4g} alone" if f"{low:.4g}" == f"{high:.4g}" else f"{low:.4g} to {high:.4g}"
            yield f"{name} is {found[name]:.4g} (trained on {trained_on})"


def _usual_size(normalization: Normalization) -> float:
    return max(float(np.mean(normalization.ranges[f"size in {axis}"])) for axis in "xyz")
