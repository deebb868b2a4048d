"""Which rows a large sample takes. docs/batches.md states the law.

Each row has a measure, of at most ONE, in proportion to its chance. A sweep lays consecutive rows end to end, and picks
the row at every ONE along them. So it reads no more than it must, and needs neither a sort nor a sum at each draw.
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
_MOST_PICKS = 1 << 16  # of one sweep, so that threads can share them
_GOLDEN = 0.6180339887


class Sweep(NamedTuple):
    span: Span
    picks: int  # how many
    phase: int = 0  # where the first of them lies
    scale: float = EVERY_ROW  # a row's measure is its area times this, up to ONE


class Draw(NamedTuple):
    """Row i of the sample is pick (offset + i * stride) % k of the sweeps, which mixes them evenly."""

    sweeps: list[Sweep]
    stride: int = 1
    offset: int = 0


class Measures(NamedTuple):
    """The classes of a surface, for one size of sample. Blocks of rows never reach across two classes."""

    edges: np.ndarray  # (blocks + 1,): the first row of each block
    sums: np.ndarray  # (blocks + 1,): the measure of all rows before it
    scales: list[float]  # by class
    shares: list[int]  # by class: the picks that it should get, times ONE


def is_large(k: int, drawable: int) -> bool:
    return LARGE_SAMPLE <= k < drawable - 4


def volume_draw(count: int, k: int, key: int) -> Draw:
    """The rows are in random order already."""
    sweeps, left = [], k
    for start, stop in uniform_window(count, k, key).spans:
        taken = min(stop - start, left)
        sweeps += [Sweep((start, start + taken), taken)] if taken else []
        left -= taken
    return Draw(sweeps)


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
        # Stretched, the picks lie closer, and a part of the class holds them all. That needs room for one more.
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
    """One sweep over the classes' shares says how many picks each gets. They start at a random place in its ring."""
    bounds = measures.sums[np.searchsorted(measures.edges, np.cumsum([0, *(item.rows for item in classes)]))].tolist()
    sweeps: list[Sweep] = []
    phase, left = random_key(key, "phase") % ONE, k
    for place, (scale, share) in enumerate(zip(measures.scales, measures.shares, strict=True)):
        low, length = bounds[place], bounds[place + 1] - bounds[place]
        count = min(-((phase - share) // ONE), left)
        # A class that is not stretched is swept whole, so that a row which is certain is never missed.
        position = phase if length == share else random_key(key, "class", place) % length
        phase, left = phase + count * ONE - share, left - count
        while count:
            taken = min(count, _MOST_PICKS, -((position - length) // ONE))
            sweeps.append(_sweep(measures, low + position, taken, scale))
            position, count = (position + taken * ONE) % length, count - taken
    return Draw(sweeps, _mixing_stride(k), random_key(key, "order") % k)


def _sweep(measures: Measures, position: int, count: int, scale: float) -> Sweep:
    if scale == EVERY_ROW:
        return Sweep((position // ONE, position // ONE + count), count)
    places: Any = np.searchsorted(measures.sums, [position, position + (count - 1) * ONE], "right")
    span = int(measures.edges[places[0] - 1]), int(measures.edges[places[1]])
    return Sweep(span, count, position - int(measures.sums[places[0] - 1]), scale)


@functools.cache
def _mixing_stride(k: int) -> int:
    """Near k over the golden ratio, which spreads any run of the sample over all picks. A few hundred such strides
    make a step of one, so the picks are read as that many streams, which the processor's cache can hold."""
    strides = [pow(streams, -1, k) for streams in range(128, 384) if math.gcd(streams, k) == 1]
    return min(strides, key=lambda stride: abs(stride / k - _GOLDEN))
