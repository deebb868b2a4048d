"""Which rows a large sample takes: systematic sampling, with exact chances. docs/sampling.md states the law too.

Row i, of area A_i, is among the k drawn with the chance

    p_i = min(1, c A_i),  with c such that sum_i p_i = k  (p_i = k / n for a uniform sample of n rows).

Class h of the areas gets k_h picks: its share s_h = sum of p_i over the class, rounded at random so that E[k_h] = s_h.
Its rows lie end to end on a ring of length M_h, each as long as its measure m_i = p_i M_h / s_h <= 1. The picks are the
rows at

    (u + j) mod M_h,  j = 0 .. k_h - 1,  with u uniform on [0, M_h).

No row is long enough for two picks, so its chance is E[k_h] m_i / M_h = p_i. The measure m_i = A_i / max(A in class)
makes the ring as long as it can be, so that the picks lie in few consecutive rows. Where that ring would be shorter
than s_h + 1, m_i = p_i. Measures are held as whole multiples of 1 / ONE, so that their sums are exact.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.data.sampling.windows import AreaClass, capped_rate, uniform_window
from domino_pipe.kernels.cpu.systematic import EVERY_ROW, ONE, measure_sums
from domino_pipe.kernels.sampling import random_key
from domino_pipe.store.chunks import Span

LARGE_SAMPLE = 1 << 15
_MOST_PICKS = 1 << 16  # of one run, so that threads can share the runs
_GOLDEN = 0.6180339887


class Run(NamedTuple):
    """Consecutive rows, of which those at the measures phase, phase + ONE, ... are picked."""

    span: Span
    picks: int  # how many
    phase: int = 0
    scale: float = EVERY_ROW  # a row's measure is its area times this, up to ONE


class Draw(NamedTuple):
    """Row i of the sample is pick (offset + i * stride) % k of the runs, which mixes them evenly."""

    runs: list[Run]
    stride: int = 1
    offset: int = 0


class Measures(NamedTuple):
    """The measures of a surface's rows for one size of sample, summed by blocks. A block lies within one class."""

    edges: np.ndarray  # (blocks + 1,): the first row of each block
    sums: np.ndarray  # (blocks + 1,): the measure of all rows before it
    scales: list[float]  # by class
    shares: list[int]  # by class: s_h, times ONE


def is_large(k: int, drawable: int) -> bool:
    return LARGE_SAMPLE <= k < drawable - 4


def volume_draw(count: int, k: int, key: int) -> Draw:
    """The rows are in random order already, so the sample is the first k rows of a window."""
    runs, left = [], k
    for start, stop in uniform_window(count, k, key).spans:
        taken = min(stop - start, left)
        runs += [Run((start, start + taken), taken)] if taken else []
        left -= taken
    return Draw(runs)


def area_measures(areas: np.ndarray, classes: Sequence[AreaClass], k: int, block_rows: int) -> Measures:
    """`areas` (drawable,) are in the table's order."""
    rate = capped_rate(areas, np.broadcast_to(np.int64(1), areas.shape), k) * (1 + 1e-7)
    firsts = np.cumsum([0, *(item.rows for item in classes)])
    edges = np.union1d(firsts, np.arange(0, len(areas), block_rows))
    blocks, scales, shares = [[0]], [], []
    for item, first, end in zip(classes, firsts, firsts[1:], strict=False):
        own = edges[(edges >= first) & (edges <= end)]
        chances = measure_sums(areas, own, rate * ONE)
        stretched = measure_sums(areas, own, ONE / item.largest)
        # On the longer ring, a part of the class holds all its picks. The ring must have room for s_h rounded up.
        has_room = stretched.sum() >= chances.sum() + ONE
        blocks.append(stretched if has_room else chances)
        scales.append(ONE / item.largest if has_room else rate * ONE)
        shares.append(int(chances.sum()))
    return Measures(edges, np.cumsum(np.concatenate(blocks)), scales, shares)


def uniform_measures(classes: Sequence[AreaClass], k: int) -> Measures:
    edges = np.cumsum([0, *(item.rows for item in classes)])
    shares = [-(-item.rows * k * ONE // int(edges[-1])) for item in classes]
    return Measures(edges, edges * ONE, [EVERY_ROW] * len(classes), shares)


def surface_draw(classes: Sequence[AreaClass], measures: Measures, k: int, key: int) -> Draw:
    """A systematic sample over the classes' shares s_h gives each its k_h. These start at a random u in its ring."""
    bounds = measures.sums[np.searchsorted(measures.edges, np.cumsum([0, *(item.rows for item in classes)]))].tolist()
    runs: list[Run] = []
    phase, left = random_key(key, "phase") % ONE, k
    for place, (scale, share) in enumerate(zip(measures.scales, measures.shares, strict=True)):
        low, length = bounds[place], bounds[place + 1] - bounds[place]
        count = min(-((phase - share) // ONE), left)
        # A class that is not stretched is walked whole, so that a row which is certain is never missed.
        position = phase if length == share else random_key(key, "class", place) % length
        phase, left = phase + count * ONE - share, left - count
        while count:
            taken = min(count, _MOST_PICKS, -((position - length) // ONE))
            runs.append(_run_at(measures, low + position, taken, scale))
            position, count = (position + taken * ONE) % length, count - taken
    return Draw(runs, _mixing_stride(k), random_key(key, "order") % k)


def _run_at(measures: Measures, position: int, count: int, scale: float) -> Run:
    if scale == EVERY_ROW:
        return Run((position // ONE, position // ONE + count), count)
    places: Any = np.searchsorted(measures.sums, [position, position + (count - 1) * ONE], "right")
    span = int(measures.edges[places[0] - 1]), int(measures.edges[places[1]])
    return Run(span, count, position - int(measures.sums[places[0] - 1]), scale)


@functools.cache
def _mixing_stride(k: int) -> int:
    """A stride near k / golden ratio, which spreads any stretch of the sample over all the picks.

    It is the inverse, modulo k, of a number from 128 to 383. So the picks are read as that many sequential streams,
    which the processor's cache can hold.
    """
    strides = [pow(streams, -1, k) for streams in range(128, 384) if math.gcd(streams, k) == 1]
    return min(strides, key=lambda stride: abs(stride / k - _GOLDEN))
