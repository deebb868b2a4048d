"""Errors of fields and of coefficients. An absent figure is None."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from domino_pipe.cases.fields import STANDARD_FIELDS, Field
from domino_pipe.cases.forces import AXLE_NAMES
from domino_pipe.inference.uncertainty.intervals import COEFFICIENTS

Cases = Sequence[dict[str, Any]]  # each case's scores, by their names
_WEIGHTED = "_area_weighted"
_ROUNDING = 1e-7  # of a coefficient, such as a mirrored half's Cs


def field_scores(fields: Sequence[Field]) -> list[str]:
    """The names of the fields' relative errors. The standard fields' are always there, if only as None."""
    names = []
    for field in (*STANDARD_FIELDS, *fields):
        names += [field.name, field.name + _WEIGHTED] if field.part == "surface" else [field.name]
    return list(dict.fromkeys(names))


def finite(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


class RelativeErrors:
    """sqrt(sum w |predicted - true|^2 / sum w |true|^2) over one part of one case, with w = 1 or the cells' areas."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self._fields = fields
        self._sums: dict[str, np.ndarray] = {}

    def add(self, predicted: np.ndarray, true: np.ndarray, areas: np.ndarray | None = None) -> None:
        """Rows (N, C), or one predicted row (C,) for all."""
        squares = np.square([predicted - true.astype(np.float64), true])
        for field in self._fields:
            rows = squares[..., field.places].sum(-1)  # (2, N): of the error, and of the truth
            self._sums[field.name] = self._sums.get(field.name, 0) + rows.sum(1)
            if areas is not None:
                self._sums[field.name + _WEIGHTED] = self._sums.get(field.name + _WEIGHTED, 0) + rows @ areas

    def result(self) -> dict[str, float | None]:
        return {
            name: finite(math.sqrt(error / size)) if size > 0 else None for name, (error, size) in self._sums.items()
        }


def summary(cases: Cases, truths: Cases, fields: Sequence[Field]) -> dict[str, float | None]:
    """The mean of each field error over the cases that have it, and how well the coefficients follow the true ones."""
    scores = {
        name: _mean([case[name] for case in cases if case.get(name) is not None]) for name in field_scores(fields)
    }
    axles = [name for name in AXLE_NAMES if any(f"{name}_true" in truth for truth in truths)]
    for name in (*COEFFICIENTS, *axles):
        predicted, true = _columns(cases, truths, name, [name])
        varies = len(true) > 1 and np.ptp(true) > _ROUNDING
        both_vary = varies and np.ptp(predicted) > 0
        scores[f"{name}_r2"] = finite(1 - np.mean((predicted - true) ** 2) / true.var()) if varies else None
        scores[f"{name}_mean_absolute_error"] = _mean(np.abs(predicted - true))
        scores[f"{name}_rank_correlation"] = _rank_correlation(predicted, true) if both_vary else None
        low, high, true = _columns(cases, truths, name, [f"{name}_low", f"{name}_high"])
        scores[f"{name}_interval_coverage"] = _mean((low <= true) & (true <= high))
        scores[f"{name}_interval_width"] = _mean(high - low)
    return scores


def _columns(cases: Cases, truths: Cases, name: str, keys: Sequence[str]) -> np.ndarray:
    """(keys + 1, N): those keys, and then the coefficient's true value, of the N cases that have them all."""
    rows = [[*map(case.get, keys), truth.get(f"{name}_true")] for case, truth in zip(cases, truths, strict=True)]
    return np.array([row for row in rows if None not in row]).reshape(-1, len(keys) + 1).T


def _mean(values: Any) -> float | None:
    return float(np.mean(values)) if len(values) else None


def _rank_correlation(a: np.ndarray, b: np.ndarray) -> float | None:
    from scipy.stats import spearmanr

    return finite(spearmanr(a, b).statistic)
