"""Errors of fields and of coefficients. An absent figure is None."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

QUANTITIES = {
    "surface": {"surface_pressure": ("p",), "wall_shear": ("tau_x", "tau_y", "tau_z")},
    "volume": {"velocity": ("u", "v", "w"), "volume_pressure": ("p",), "turbulent_viscosity": ("nut",)},
}
FIELD_SCORES = (
    *QUANTITIES["surface"],
    *(f"{name}_area_weighted" for name in QUANTITIES["surface"]),
    *QUANTITIES["volume"],
)
SCORE_LABELS = {
    "surface_pressure": "Surface pressure",
    "surface_pressure_area_weighted": "Surface pressure, weighted by area",
    "wall_shear": "Wall shear",
    "wall_shear_area_weighted": "Wall shear, weighted by area",
    "velocity": "Velocity",
    "volume_pressure": "Volume pressure",
    "turbulent_viscosity": "Turbulent viscosity",
    "cd_r2": "Cd, R2",
    "cd_mean_absolute_error": "Cd, mean absolute error",
    "cd_rank_correlation": "Cd, rank correlation",
    "cl_r2": "Cl, R2",
    "cl_mean_absolute_error": "Cl, mean absolute error",
}


def shown(name: str, value: float | None) -> str:
    """A score as text."""
    return "-" if value is None else f"{value:.1%}" if name in FIELD_SCORES else f"{value:.4f}"


def finite(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


class RelativeErrors:
    """Relative L2 of one part of one case, added up chunk by chunk. Vectors count as vectors."""

    def __init__(self, part: str, columns: Sequence[str]) -> None:
        self._places = {
            name: [columns.index(c) for c in wanted]
            for name, wanted in QUANTITIES[part].items()
            if set(wanted) <= set(columns)
        }
        self._sums: dict[str, np.ndarray] = {}

    def add(self, predicted: np.ndarray, true: np.ndarray, areas: np.ndarray | None = None) -> None:
        """Rows (N, C), or one predicted row (C,) for all."""
        squares = np.square([predicted - true.astype(np.float64), true])
        for name, places in self._places.items():
            rows = squares[..., places].sum(-1)
            self._sums[name] = self._sums.get(name, 0) + rows.sum(1)
            if areas is not None:
                self._sums[f"{name}_area_weighted"] = self._sums.get(f"{name}_area_weighted", 0) + rows @ areas

    def result(self) -> dict[str, float | None]:
        return {
            name: finite(math.sqrt(error / size)) if size > 0 else None for name, (error, size) in self._sums.items()
        }


def summary(cases: Sequence[dict[str, Any]], truths: Sequence[dict[str, Any]]) -> dict[str, float | None]:
    """The mean of each field error over the cases that have it, and how well Cd and Cl follow their true values."""
    scores: dict[str, float | None] = {}
    for name in FIELD_SCORES:
        values = [case[name] for case in cases if case.get(name) is not None]
        scores[name] = float(np.mean(values)) if values else None
    for name in ("cd", "cl"):
        pairs = [(case.get(name), truth[f"{name}_true"]) for case, truth in zip(cases, truths, strict=True)]
        predicted, true = np.array([pair for pair in pairs if None not in pair]).reshape(-1, 2).T
        varies = len(true) > 1 and np.ptp(true) > 0
        scores[f"{name}_r2"] = finite(1 - np.mean((predicted - true) ** 2) / true.var()) if varies else None
        scores[f"{name}_mean_absolute_error"] = float(np.abs(predicted - true).mean()) if len(true) else None
        scores[f"{name}_rank_correlation"] = (
            _rank_correlation(predicted, true) if varies and np.ptp(predicted) > 0 else None
        )
    return scores


def _rank_correlation(a: np.ndarray, b: np.ndarray) -> float | None:
    from scipy.stats import spearmanr

    return finite(spearmanr(a, b).statistic)
