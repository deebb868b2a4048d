"""Intervals for coefficients, by conformal prediction from the members' errors on shapes that they had left out.

Each of the n left-out shapes gives a residual r = |predicted - true| / w(strangeness), where w(s) = sqrt(1 + s^4).
With q the ceil(0.9 (n + 1))-th smallest residual, a new shape's interval is predicted +- q w(strangeness).
Cm's residuals are kept on each shape's wetted area to the power of 3/2, so that they serve any reference length.
"""

import math
from collections.abc import Mapping, Sequence

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference

COEFFICIENTS = ("cd", "cl", "cs", "c_pitch")
COVERAGE = 0.9
FEWEST_SHAPES, FEWEST_MEMBERS = 20, 3

Interval = tuple[float, float]


def widening(strangeness: float) -> float:
    """w(s): by how much a shape's intervals are wider than those of a usual shape. At 1, a shape draws a warning."""
    return math.hypot(1.0, strangeness**2)


def error_scales(case: Case, reference: Reference, area_factor: float = 1.0) -> dict[str, float]:
    """By coefficient, what takes a residual to this reference. Cm has none if its length is unknown.

    `area_factor` is the reference area that training would have used, over this one.
    """
    scales = dict.fromkeys(("cd", "cl", "cs"), area_factor)
    if reference.length is not None:
        scales["c_pitch"] = case.info.geometry["area"] ** 1.5 / (reference.area * reference.length)
    return scales


def intervals(
    coefficients: Mapping[str, float],
    residuals: Mapping[str, Sequence[float]] | None,
    strangeness: float,
    scales: Mapping[str, float],
) -> dict[str, Interval | None]:
    """`cd_interval` and the like. `residuals` are absolute errors, over their shapes' `widening` and `error_scales`."""
    found: dict[str, Interval | None] = {}
    for name in COEFFICIENTS:
        found[f"{name}_interval"] = None
        if residuals and name in residuals and name in scales:
            errors = sorted(residuals[name])
            rank = math.ceil(COVERAGE * (len(errors) + 1))  # a new error is as likely to take any rank among them
            margin = errors[rank - 1] * widening(strangeness) * scales[name]
            found[f"{name}_interval"] = (coefficients[name] - margin, coefficients[name] + margin)
    return found


def interval_columns(found: Mapping[str, Interval | None]) -> dict[str, float | None]:
    """`cd_low`, `cd_high` and the like, for tables."""
    columns: dict[str, float | None] = {}
    for name in COEFFICIENTS:
        columns[f"{name}_low"], columns[f"{name}_high"] = found[f"{name}_interval"] or (None, None)
    return columns
