"""Which rows a sample takes: systematic sampling, with exact chances. docs/sampling.md states the law too.

Row i, of area A_i, is among the k drawn with the chance

    p_i = min(1, c A_i),  with c such that sum_i p_i = k  (p_i = k / n for a uniform sample of n rows).

Class h of the areas gets k_h picks: its share s_h = sum of p_i over the class, rounded at random so that E[k_h] = s_h.
Its rows lie end to end on a ring of length M_h, each as long as its measure m_i = p_i M_h / s_h <= 1. The picks are the
rows at

    (u + j) mod M_h,  j = 0 .. k_h - 1,  with u uniform on [0, M_h).

No row is long enough for two picks, so its chance is E[k_h] m_i / M_h = p_i. The measure m_i = A_i / max(A in class)
makes the ring as long as it can be, so that the picks lie in few consecutive rows. Where that ring would be shorter
than s_h + 1, m_i = p_i. Measures are held as whole multiples of 1 / ONE, so that their sums are exact.

A uniform sample has one class with m_i = 1. So it is k consecutive rows, from a random place in their ring.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.kernels.cpu.systematic import CLASS, EVERY_ROW, ONE, capped_rate, draw_runs, measure_sums, sample_order
from domino_pipe.store.chunks import Span

FINE_FROM = 1 << 15  # points, from which a sample gains by fine classes
_NO_SUMS = np.zeros(0, np.int64)


class Law(NamedTuple):
    """The chances of a table's rows, for one size of sample."""

    picks: int  # k
    classes: np.ndarray  # of CLASS
    rate: float  # c, or with equal chances k / n
    sums: Any = _NO_SUMS  # the measure of all rows before each block, on disk or in memory
    block_rows: int = 1

    def runs(self, key: int, window: Span) -> np.ndarray:
        """Records of RUN, for that window of one sample's picks."""
        return draw_runs(self.classes, self.sums[:], self.block_rows, self.picks, np.uint64(key), *window)

    def in_order(self, key: int, window: Span, picks: np.ndarray) -> np.ndarray:
        """The int32 picks of those runs, as the sample holds them."""
        return sample_order(self.classes, self.picks, np.uint64(key), *window, picks)


def equal_chances(rows: int, k: int) -> Law:
    return Law(k, np.array([(0, rows, 0, rows * ONE, k * ONE, EVERY_ROW)], CLASS), k / rows)


def area_classes(areas: np.ndarray, mean: float, is_fine: bool) -> np.ndarray:
    """For positive areas. Class 0 holds those below a share of the mean, and each further class spans a factor.

    These are 1/4 and 1.41. Fine classes have 1/16 and 1.19, and so take more reads, but fewer bytes.
    """
    share, steps = (1 / 16, 4) if is_fine else (1 / 4, 2)
    ratios = (areas / (share * mean)).astype(np.float64) ** steps
    return np.where(ratios >= 1, np.frexp(ratios)[1], 0)


def law_by_area(areas: np.ndarray, class_sizes: Sequence[int], k: int, chunk_rows: int) -> Law:
    """`areas` are in the table's order. Any other importance may stand in for them."""
    # A sample reads all the sums, and about one block too many in each class. This size balances the two.
    block_rows = chunk_rows * math.ceil(math.sqrt(len(areas)) / (16 * chunk_rows))
    rate = capped_rate(areas, k) * (1 + 1e-9) * ONE if k < len(areas) else EVERY_ROW
    bounds, blocks = np.cumsum([0, *class_sizes]), np.arange(0, len(areas), block_rows)
    edges = np.union1d(bounds, blocks)
    classes, measures, low = [], [np.zeros(1, np.int64)], 0
    for start, stop in itertools.pairwise(bounds):
        own, longest = edges[(edges >= start) & (edges <= stop)], ONE / float(areas[start:stop].max())
        chances, stretched = measure_sums(areas, own, rate), measure_sums(areas, own, longest)
        # On the longer ring, a part of the class holds all its picks. The ring must have room for s_h rounded up.
        has_room = stretched.sum() >= chances.sum() + ONE
        measures.append(stretched if has_room else chances)
        classes.append((start, stop, low, measures[-1].sum(), chances.sum(), longest if has_room else rate))
        low += measures[-1].sum()
    sums = np.cumsum(np.concatenate(measures))[np.searchsorted(edges, blocks)]
    return Law(k, np.array(classes, CLASS), rate / ONE if k < len(areas) else math.inf, sums, block_rows)
