"""Says when a shape or a condition lies outside what a model was trained on."""

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.data.normalization import Normalization, measures
from domino_pipe.inference.familiarity import Likeness

_UNITS = {"millimetres": 1e3, "centimetres": 1e2, "inches": 1 / 0.0254, "metres, not millimetres": 1e-3}


def doubts(case: Case, normalization: Normalization, likeness: Likeness) -> list[str]:
    """One sentence for each reason not to believe a prediction."""
    found, ranges = measures(case), normalization.ranges
    usual_size = max(np.mean(ranges[f"size in {axis}"]) for axis in "xyz")
    ratio = max(found[f"size in {axis}"] for axis in "xyz") / usual_size
    if not 0.1 < ratio < 10:
        unit = min(_UNITS, key=lambda name: abs(np.log(ratio / _UNITS[name])))
        return [
            f"it is {ratio:.3g} times the size of the training shapes, so it looks to be in other units ({unit}?) and "
            f"the prediction means nothing. Scale it by {1 / _UNITS[unit]:g}."
        ]
    outside = []
    for name, (low, high) in ranges.items():
        # A tenth of the range is no real extrapolation; the second term serves measures that never varied.
        scale = usual_size if name.startswith("position") else max(abs(low), abs(high))
        slack = 0.1 * (high - low) + 0.01 * scale
        only_scales_forces = name == "air_density" and low == high
        if not low - slack <= found[name] <= high + slack and not only_scales_forces:
            trained_on = f"{low:.4g} alone" if low == high else f"{low:.4g} to {high:.4g}"
            outside.append(f"{name} is {found[name]:.4g} (trained on {trained_on})")
    (low, high), (box_low, box_high) = np.array(case.info.geometry["bounds"]), np.array(normalization.surface_box)
    if (low < box_low - 0.01 * usual_size).any() or (high > box_high + 0.01 * usual_size).any():
        outside.append("the shape reaches out of the surface box")
    reasons = []
    if outside:
        reasons.append(f"it lies outside the training range, so check the prediction with CFD: {'; '.join(outside)}.")
    if likeness.is_backwards:
        reasons.append(
            "it looks to face backwards: turned round, it is more like the training shapes. Check its heading."
        )
    if likeness.strangeness > 1:
        reasons.append(
            f"it is unlike any training shape (strangeness {likeness.strangeness:.2f}, where 1 is the limit; the "
            f"nearest is {likeness.similar[0][0]}). Check that it stands as they do, see `novelty`, and check the "
            "prediction with CFD."
        )
    return reasons
