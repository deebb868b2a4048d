"""The functions of `cpu.draws`, on the current GPU. Weights are float64."""

import math
from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.draws import WEIGHT_BLOCK
from domino_pipe.kernels.cuda.gather import take_rows
from domino_pipe.kernels.cuda.launch import launch, load_cupy


def permutation(n: int, start: int, stop: int, key: int) -> Any:
    rows = load_cupy().empty(stop - start, np.int64)
    launch("sampling.cu", "permute", len(rows), n, start, key, rows)
    return rows


def weight_range(weights: Any) -> float:
    cupy = load_cupy()
    low, high = cupy.asnumpy(cupy.stack([weights.min(), weights.max()]))
    return float(high) if low >= 0 else math.nan


def cumulative_weights(weights: Any, scale: float) -> Any:
    cupy = load_cupy()
    sums = cupy.empty(-(-len(weights) // WEIGHT_BLOCK), np.int64)
    launch("sampling.cu", "block_sums", len(sums), weights, len(weights), scale, sums)
    return cupy.cumsum(sums)


def distinct_draws(weights: Any, cumulative: Any, scale: float, k: int, tries: int, key: int) -> Any:
    cupy = load_cupy()
    rows, is_first = cupy.empty(tries, np.int64), cupy.empty(tries, np.bool_)
    if not tries:
        return rows
    launch("sampling.cu", "weighted_draws", tries, weights, cumulative, len(cumulative), scale, key, rows)
    launch("sampling.cu", "mark_first_draws", tries, rows, cupy.argsort(rows, kind="stable"), is_first)
    return take_rows(rows, cupy.flatnonzero(is_first)[:k])


def race(weights: Any, taken: Any, k: int, key: int) -> Any:
    cupy = load_cupy()
    times = cupy.empty(len(weights), np.float64)
    in_order = cupy.sort(taken) if len(taken) else taken
    launch("sampling.cu", "race_times", len(times), weights, in_order, len(taken), key, times)
    return cupy.concatenate([taken, cupy.argsort(times, kind="stable")[: k - len(taken)]])
