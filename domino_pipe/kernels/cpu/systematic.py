"""Systematic sampling: the rows at even steps along their measures. `systematic.cu` picks the same rows.

Row i has the measure m_i = min(floor(scale A_i) + 1, ONE). Pick j of a run is the first row whose running sum of
measures exceeds phase + j ONE. `data/sampling/law.py` derives the chances.

A sample's k picks are listed class by class. Its row i belongs to the class that holds entry (offset + i stride) mod k
of that list, and each class hands out its picks in order. So any window of the sample needs one run of each class.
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
# The rows from `start` to `stop` give `picks` picks.
RUN = np.dtype([(name, "i8") for name in ("start", "stop", "picks", "phase")] + [("scale", "f8")])
_GUIDE_BITS = 11  # of the table that finds an entry's class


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
def draw_runs(classes: Any, sums: Any, block_rows: int, k: int, key: Any, first: int, last: int) -> np.ndarray:
    """The runs, class by class, for the rows from `first` to `last` of a sample of k.

    `sums` has the measure before each block of the table's rows.
    """
    counts, positions = _shares_and_starts(classes, k, key)
    before, until = _shares_before(counts, key, first), _shares_before(counts, key, last)
    runs, found = np.empty(2 * len(classes), RUN), 0
    for place in range(len(classes)):
        own, left = classes[place], until[place] - before[place]
        position = (positions[place] + before[place] * ONE) % own.length
        while left:
            taken = min(left, -((position - own.length) // ONE))
            _locate(runs[found], own, sums, block_rows, position, taken)
            position, found, left = (position + taken * ONE) % own.length, found + 1, left - taken
    return runs[:found]


@kernel
def sample_order(classes: Any, k: int, key: Any, first: int, last: int, picks: Any) -> np.ndarray:
    """int32: the `picks` of those runs, in the order of the sample."""
    counts = _shares_and_starts(classes, k, key)[0]
    before, until = _shares_before(counts, key, first), _shares_before(counts, key, last)
    ends, cursors, total, listed = np.empty_like(counts), np.empty_like(counts), 0, 0
    for place in range(len(counts)):
        total += counts[place]
        ends[place], cursors[place] = total, listed
        listed += until[place] - before[place]
    shift, place = 0, 0
    while k >> shift > 1 << _GUIDE_BITS:
        shift += 1
    guide = np.empty(((k - 1) >> shift) + 1, np.int32)
    for slot in range(len(guide)):
        while ends[place] <= slot << shift:
            place += 1
        guide[slot] = place
    stride, offset = _walk(k, key)
    ordered, entry = np.empty(last - first, np.int32), _U((offset + first * stride) % k)
    onward, around = _U(stride), _U(stride - k)
    for i in range(len(ordered)):
        own = _U(guide[entry >> _U(shift)])
        while _U(ends[own]) <= entry:
            own += _U(1)
        ordered[i] = picks[_U(cursors[own])]
        cursors[own] += 1
        entry = min(entry + onward, entry + around)  # unsigned, so a step to before the start is the larger
    return ordered


@helper
def _walk(k: int, key: Any) -> tuple[int, int]:
    """The stride and the offset. Steps of the golden ratio spread most evenly."""
    stride = int(k * _GOLDEN)
    while math.gcd(stride, k) != 1:
        stride += 1
    return stride % k, random_below(random_bits(key, -1), _U(k))


@kernel
def _shares_before(counts: Any, key: Any, rows: int) -> np.ndarray:
    """How many of the sample's first `rows` belong to each class.

    With x = offset + i stride, x mod k lies below b just where floor((x + k) / k) - floor((x + k - b) / k) is 1.
    """
    k = 0
    for count in counts:
        k += count
    stride, offset = _walk(k, key)
    shares, end, above = np.empty_like(counts), 0, _floor_sum(rows, k, stride, offset + k)
    for place in range(len(counts)):
        end += counts[place]
        beyond = _floor_sum(rows, k, stride, offset + k - end)
        shares[place], above = above - beyond, beyond
    return shares


@helper
def _floor_sum(count: int, divisor: int, slope: int, start: int) -> int:
    """The sum of floor((start + i slope) / divisor) for i below `count`, in the steps of Euclid's algorithm."""
    total = 0
    while count:
        total += count * (count - 1) // 2 * (slope // divisor) + count * (start // divisor)
        slope, top = slope % divisor, slope % divisor * count + start % divisor
        count, start, divisor, slope = top // divisor, top % divisor, slope, divisor
    return total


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
    """The picks of the runs, one after another. Run i lies in the flat table `values` from row starts[i] on."""
    count = 0
    for run in runs:
        count += run.picks
    picks, found = np.empty(count, np.int32), 0
    for place in range(len(runs)):
        pick_from_run(values, width, column, runs[place], starts[place], picks[found : found + runs[place].picks])
        found += runs[place].picks
    return picks


@helper
def pick_from_run(values: Any, width: int, column: int, run: Any, first: int, picks: Any) -> None:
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
