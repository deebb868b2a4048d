"""Scores as words and figures."""

from typing import Any

from domino_pipe.cases.fields import STANDARD_FIELDS

_LABELS = {field.name: field.name.replace("_", " ").capitalize() for field in STANDARD_FIELDS}
_SCORES = {
    "": "",
    "_true": ", true",
    "_r2": ", R2",
    "_mean_absolute_error": ", mean absolute error",
    "_rank_correlation": ", rank correlation",
    "_interval_width": ", mean width of the intervals",
}
_TITLES = {"cd": "Cd", "cl": "Cl", "cs": "Cs", "c_pitch": "Cm", "cl_front": "Front Cl", "cl_rear": "Rear Cl"}
_COEFFICIENTS = {name + ending: title + words for name, title in _TITLES.items() for ending, words in _SCORES.items()}
_LABELS |= {f"{name}_interval_coverage": f"{title}, intervals that hold it" for name, title in _TITLES.items()}
_LEAST_SIDE_FORCE = 0.03  # a solver's noise gives a symmetric body less


def title_of(coefficient: str) -> str:
    return _TITLES.get(coefficient, coefficient.capitalize())


def shown_coefficients(metrics: dict[str, Any]) -> list[str]:
    """Those with an interval that are worth a reader's time."""
    has_side_force = any(abs(case.get("cs_true") or 0) > _LEAST_SIDE_FORCE for case in metrics["cases"].values())
    return ["cd", "cl", "c_pitch", *["cs"] * has_side_force]


def label(key: str) -> str:
    """A user's field keeps its own name."""
    name = key.removesuffix("_area_weighted")
    return (_LABELS | _COEFFICIENTS).get(name, name) + ("" if name == key else ", weighted by area")


def shown(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.4f}" if key in _COEFFICIENTS else f"{value:.1%}"


def score_rows(metrics: dict[str, Any], *columns: dict[str, Any]) -> list[list[str]]:
    """For each score that `metrics` has: its label, and its figure in each of the columns."""
    keys = [key for key in metrics["trivial"] if metrics[key] is not None]
    if "cs" not in shown_coefficients(metrics):
        keys = [key for key in keys if key.removeprefix("cs") not in (*_SCORES, "_interval_coverage")]
    return [[label(key), *(shown(key, column.get(key)) for column in columns)] for key in keys]
