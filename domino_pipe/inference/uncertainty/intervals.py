"""Intervals for Cd and Cl, by conformal prediction from the errors that members made on shapes that they had left out.

Each of the n left-out shapes gives a residual r = |predicted - true| / w(strangeness), where w(s) = sqrt(1 + s^4).
With q the ceil(0.9 (n + 1))-th smallest residual, a new shape's interval is predicted +- q w(strangeness).
"""

import math
from collections.abc import Mapping, Sequence

COEFFICIENTS = ("cd", "cl")
COVERAGE = 0.9
FEWEST_SHAPES, FEWEST_MEMBERS = 20, 3

Interval = tuple[float, float]


def widening(strangeness: float) -> float:
    """w(s): by how much a shape's intervals are wider than those of a usual shape. At 1, a shape draws a warning."""
    return math.hypot(1.0, strangeness**2)


def intervals(
    coefficients: Mapping[str, float],
    residuals: Mapping[str, Sequence[float]] | None,
    strangeness: float,
    area_factor: float = 1.0,
) -> dict[str, Interval | None]:
    """`cd_interval` and `cl_interval`. `residuals` are absolute errors, each divided by its shape's `widening`.

    `area_factor` is the reference area that training would have used, over that of the coefficients.
    """
    found: dict[str, Interval | None] = {}
    for name in COEFFICIENTS:
        found[f"{name}_interval"] = None
        if residuals:
            errors = sorted(residuals[name])
            rank = math.ceil(COVERAGE * (len(errors) + 1))  # a new error is as likely to take any rank among them
            margin = errors[rank - 1] * widening(strangeness) * area_factor
            found[f"{name}_interval"] = (coefficients[name] - margin, coefficients[name] + margin)
    return found


def interval_columns(found: Mapping[str, Interval | None]) -> dict[str, float | None]:
    """`cd_low`, `cd_high`, `cl_low` and `cl_high`, for tables."""
    columns: dict[str, float | None] = {}
    for name in COEFFICIENTS:
        columns[f"{name}_low"], columns[f"{name}_high"] = found[f"{name}_interval"] or (None, None)
    return columns
