"""Per-column moments that merge exactly, so that statistics never need two cases in memory."""

import functools
from collections.abc import Iterable

import numpy as np

from domino_pipe.cases.records import Moments
from domino_pipe.kernels.cpu.jit import frozen, kernel


def moments_of(rows: np.ndarray) -> Moments:
    """Of float32 rows (N, C), with N > 0."""
    mean, m2, low, high = _column_moments(frozen(np.ascontiguousarray(rows))).tolist()
    return {"count": len(rows), "mean": mean, "m2": m2, "min": low, "max": high}


def merged(shares: Iterable[Moments]) -> Moments:
    return functools.reduce(_merge, shares)


def _merge(a: Moments, b: Moments) -> Moments:
    """With d = mean_b - mean_a and n = n_a + n_b: mean = mean_a + d n_b / n, and m2 = m2_a + m2_b + d^2 n_a n_b / n."""
    count = a["count"] + b["count"]
    shift = np.subtract(b["mean"], a["mean"])
    return {
        "count": count,
        "mean": (a["mean"] + shift * (b["count"] / count)).tolist(),
        "m2": (np.add(a["m2"], b["m2"]) + shift**2 * (a["count"] * b["count"] / count)).tolist(),
        "min": np.minimum(a["min"], b["min"]).tolist(),
        "max": np.maximum(a["max"], b["max"]).tolist(),
    }


@kernel
def _column_moments(rows: np.ndarray) -> np.ndarray:
    """(4, C): the mean, m2, minimum and maximum of rows (N, C)."""
    count, width = rows.shape
    result = np.zeros((4, width))
    result[2], result[3] = np.inf, -np.inf
    for start in range(0, count, 4096):
        for column in range(width):
            # Sums about the first value do not cancel, however large the mean.
            pivot, total, squares = np.float64(rows[0, column]), 0.0, 0.0
            low, high = result[2, column], result[3, column]
            for i in range(np.uint64(start), np.uint64(min(start + 4096, count))):
                value = np.float64(rows[i, column])
                total, squares = total + (value - pivot), squares + (value - pivot) ** 2
                low, high = value if value < low else low, value if value > high else high
            result[0, column] += total
            result[1, column] += squares
            result[2, column], result[3, column] = low, high
    for column in range(width):
        result[1, column] = max(result[1, column] - result[0, column] ** 2 / count, 0.0)
        result[0, column] = rows[0, column] + result[0, column] / count
    return result
