"""Systematic sampling: the rows at even steps along their measures. `systematic.cu` gives the same rows.

Row i has the measure m_i = min(floor(scale A_i) + 1, ONE). Pick j is the first row whose running sum of measures
exceeds phase + j ONE. `data/sampling/systematic.py` derives the chances.
"""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel

_BITS = 30
_BLOCK = 512  # rows whose places are found before any is written, so that no write waits for its place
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
def systematic_rows(table: Any, column: int, first: int, phase: int, scale: float, picks: Any) -> None:
    """Fills `picks` (k,) from the rows `first` on of table (R, C), whose `column` holds the areas."""
    if scale == EVERY_ROW:
        for i in range(len(picks)):
            picks[i] = first + i
        return
    passed, slots = ONE - 1 - phase, np.empty(_BLOCK, np.int64)
    for start in range(first, len(table), _BLOCK):
        count = min(_BLOCK, len(table) - start)
        for i in range(count):
            slots[i] = max(passed >> _BITS, 0)
            passed += _measure(table[np.uint64(start + i), np.uint64(column)], scale)
        for i in range(count):
            if slots[i] >= len(picks):
                return
            # A row that holds no pick is overwritten by the next, so that there is no branch to mispredict.
            picks[np.uint64(slots[i])] = start + i


@kernel
def mixed(picks: Any, stride: int, offset: int, start: int, stop: int) -> np.ndarray:
    """Entries `start` to `stop` of picks[(offset + i * stride) % k]."""
    rows, at = np.empty(stop - start, np.int64), np.uint64((offset + start * stride) % len(picks))
    onward, around = np.uint64(stride), np.uint64(stride - len(picks))
    for i in range(len(rows)):
        rows[i] = picks[at]
        at = min(at + onward, at + around)  # unsigned, so a step to before the start is the larger
    return rows
