"""Picks rows at even steps along their measures. `sweeps.cu` gives the same rows."""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel

_BITS = 30
ONE = 1 << _BITS  # the measure of a row that is certain to be picked
EVERY_ROW = 1e200  # a scale at which any area has that measure


@helper
def _measure(area: Any, scale: float) -> Any:
    """A whole number, so that sums are exact and the same everywhere. It is rounded up, and so never 0."""
    return min(np.int64(min(np.float64(area) * scale, float(ONE))) + 1, ONE)


@kernel
def measure_sums(areas: Any, edges: Any, scale: float) -> np.ndarray:
    """The measure of each block of rows between two edges."""
    sums = np.zeros(len(edges) - 1, np.int64)
    for block in range(len(sums)):
        for row in range(edges[block], edges[block + 1]):
            sums[block] += _measure(areas[row], scale)
    return sums


@kernel
def sweep_rows(table: Any, column: int, first: int, phase: int, scale: float, picks: Any) -> None:
    """Fills `picks` with the table's rows, from `first` on, that lie at `phase`, `phase + ONE`..."""
    if scale == EVERY_ROW:
        for i in range(len(picks)):
            picks[i] = first + i
        return
    passed = ONE - 1 - phase
    for row in range(first, len(table)):
        # A row that holds no pick is overwritten by the next, so that there is no branch to mispredict.
        slot = passed >> _BITS
        if slot >= len(picks):
            return
        picks[np.uint64(max(slot, 0))] = row
        passed += _measure(table[np.uint64(row), np.uint64(column)], scale)


@kernel
def mixed(picks: Any, stride: int, offset: int, start: int, stop: int) -> np.ndarray:
    """Entries `start` to `stop` of picks[(offset + i * stride) % k]."""
    rows, at = np.empty(stop - start, np.int64), (offset + start * stride) % len(picks)
    for i in range(len(rows)):
        rows[i] = picks[np.uint64(at)]
        at += stride
        at -= len(picks) if at >= len(picks) else 0
    return rows
