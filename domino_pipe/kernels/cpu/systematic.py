"""Systematic sampling: the rows at even steps along their measures. `systematic.cu` picks the same rows.

Row i has the measure m_i = min(floor(scale A_i) + 1, ONE). Pick j of a run is the first row whose running sum of
measures exceeds phase + j ONE. `data/sampling/law.py` derives the chances.
"""

import math
from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.draws import random_below, random_bits
from domino_pipe.kernels.cpu.jit import helper, kernel

_BITS = 30
_GOLDEN = 0.6180339887
_U = np.uint64
ONE = 1 << _BITS  # the measure of a row that is certain to be picked
EVERY_ROW = 1e200  # a scale at which any area has that measure

# Consecutive rows of a table. `low` is the measure of all rows before them, and `length` is their own.
CLASS = np.dtype([(name, "i8") for name in ("start", "stop", "low", "length", "share")] + [("scale", "f8")])
# The rows from `start` to `stop` give `picks` picks. The runs of one slice fill `size` rows of the sample, from `first`
# on. Row first + i is the slice's pick number (offset + i stride) mod size.
RUN = np.dtype(
    [(name, "i8") for name in ("start", "stop", "picks", "phase", "first", "size", "stride", "offset")]
    + [("scale", "f8")]
)


@helper
def _measure(area: Any, scale: float) -> Any:
    """A whole number, so that sums are exact and the same everywhere. It is rounded up, and so never 0."""
    return np.int64(min(np.float64(area) * scale, float(ONE - 1))) + 1


@kernel
def measure_sums(areas: Any, edges: Any, scale: float) -> np.ndarray:
    """The measure of each block of rows between two edges."""
    sums = np.zeros(len(edges) - 1, np.int64)
    for block in range(len(sums)):
        for row in range(edges[block], edges[block + 1]):
            sums[block] += _measure(areas[row], scale)
    return sums


@kernel
def capped_rate(areas: np.ndarray, k: int) -> float:
    """The c for which sum_i min(1, c A_i) = k, for fewer picks than rows."""
    rate, capped = 0.0, -1
    while True:
        certain, rest = 0, 0.0
        for area in areas:
            if area * rate >= 1:
                certain += 1
            else:
                rest += area
        if certain <= capped or certain >= k or rest == 0:
            return rate
        rate, capped = (k - certain) / rest, certain


@kernel
def draw_runs(classes: Any, sums: Any, block_rows: int, k: int, slices: int, key: Any) -> np.ndarray:
    """The runs of a sample of k rows, slice after slice. `sums` has the measure before each block of rows."""
    counts, positions = _shares_and_starts(classes, k, key)
    runs = np.empty((slices + 1) * len(classes), RUN)
    found = first = 0
    for part in range(slices):
        first_run, size = found, 0
        for place in range(len(classes)):
            own, rounding = classes[place], random_below(random_bits(key, 2 * place + 2), _U(slices))
            left = (counts[place] * (part + 1) + rounding) // slices - (counts[place] * part + rounding) // slices
            size += left
            while left:
                taken = min(left, -((positions[place] - own.length) // ONE))
                _locate(runs[found], own, sums, block_rows, positions[place], taken)
                positions[place] = (positions[place] + taken * ONE) % own.length
                found, left = found + 1, left - taken
        stride, offset = 1, 0
        if len(classes) > 1 and size:
            stride, offset = int(size * _GOLDEN), random_below(random_bits(key, -1 - part), _U(size))
            while math.gcd(stride, size) != 1:
                stride += 1
        for place in range(first_run, found):
            run = runs[place]
            run.first, run.size, run.stride, run.offset = first, size, stride % size, offset
        first += size
    return runs[:found]


@kernel
def _shares_and_starts(classes: Any, k: int, key: Any) -> tuple[np.ndarray, np.ndarray]:
    """For each class: its picks k_h, by a systematic sample over the shares, and where on its ring they begin."""
    counts, positions = np.empty(len(classes), np.int64), np.empty(len(classes), np.int64)
    phase = random_below(random_bits(key, 0), _U(ONE))
    for place in range(len(classes) - 1, -1, -1):  # if rounding leaves a pick too many, the smallest cells lose it
        own = classes[place]
        counts[place] = min(-((phase - own.share) // ONE), k)
        # From any other start, a ring that is walked whole might give a row twice, or miss one that is certain.
        starts_at_phase = own.length == own.share and own.share % ONE != 0
        positions[place] = phase if starts_at_phase else random_below(random_bits(key, 2 * place + 1), _U(own.length))
        phase, k = phase + counts[place] * ONE - own.share, k - counts[place]
    return counts, positions


@helper
def _locate(run: Any, own: Any, sums: Any, block_rows: int, position: int, picks: int) -> None:
    """Finds the rows that hold those picks, from that position on the ring of the class `own`."""
    run.picks, run.scale = picks, own.scale
    if own.scale == EVERY_ROW:
        run.start, run.stop, run.phase = own.start + position // ONE, own.start + position // ONE + picks, 0
    else:
        first = _block_at(sums, own.low + position)
        last = _block_at(sums, own.low + position + (picks - 1) * ONE)
        run.start, run.stop = max(first * block_rows, own.start), min((last + 1) * block_rows, own.stop)
        run.phase = own.low + position - max(sums[first], own.low)


@helper
def _block_at(sums: Any, position: int) -> int:
    low, high = 0, len(sums) - 1
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if sums[middle] <= position else (low, middle - 1)
    return low


@kernel
def picked_rows(values: Any, width: int, column: int, runs: Any, starts: Any) -> np.ndarray:
    """The picks of whole slices, in the sample's order. Run i lies in the flat table `values` from row starts[i] on."""
    base = runs[0].first
    picks = np.empty(runs[-1].first + runs[-1].size - base, np.int32)
    in_order, found = np.empty(len(picks), np.int32), 0
    for place in range(len(runs)):
        run = runs[place]
        _pick(values, width, column, run, starts[place], in_order[found : found + run.picks])
        found += run.picks
        if found == run.first + run.size - base:
            _mix(in_order[found - run.size : found], run.stride, run.offset, picks[found - run.size : found])
    return picks


@helper
def _pick(values: Any, width: int, column: int, run: Any, first: int, picks: Any) -> None:
    scale, passed, end = run.scale, ONE - 1 - run.phase, first + run.stop - run.start
    if scale == EVERY_ROW:
        for i in range(len(picks)):
            picks[i] = first + i
        return
    slot = 0
    for row in range(first, end):
        # A row that holds no pick is overwritten by the next, so that there is no branch to mispredict.
        picks[_U(slot)] = row
        passed += _measure(values[_U(row * width + column)], scale)
        slot = max(passed >> _BITS, 0)
        if slot >= len(picks):
            return


@helper
def _mix(in_order: Any, stride: int, offset: int, picks: Any) -> None:
    at, onward, around = _U(offset), _U(stride), _U(stride - len(picks))
    for i in range(len(picks)):
        picks[i] = in_order[at]
        at = min(at + onward, at + around)  # unsigned, so a step to before the start is the larger
