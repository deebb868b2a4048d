"""Which rows a small sample reads (its window), and which of those it keeps. docs/sampling.md states the law too.

Rows were shuffled once, so a run of consecutive rows is a fair sample, and costs one read.

A uniform sample reads w >= k of the n rows, from a random place in their ring, and keeps k of them at random. So each
row's chance is (w / n) (k / w) = k / n.

A sample by area reads w_h of the n_h rows of each class h of areas, and keeps row i of that window with the chance

    q_i = min(1, c A_i n_h / w_h),  with c such that sum_i q_i = k over the window.

So its chance is (w_h / n_h) q_i = min(1, c A_i), if the window is long enough, or whole. Since c comes from the window,
it varies a little between samples.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.kernels.cpu.draws import permutation
from domino_pipe.kernels.cpu.jit import kernel
from domino_pipe.kernels.sampling import random_key
from domino_pipe.store.chunks import Span

_RUN_ROWS, _MOST_RUNS = 2048, 4
_READ_WHOLE = 4096  # a table this short costs no more to read whole
_SHORTEST_WINDOW = 256  # keeps a class's estimated weight steady
_MARGIN = 1.15  # a window is this much longer than the expected c needs
_ONE = 1 << 40


class Window(NamedTuple):
    spans: list[Span]
    expansions: list[float] | None = None  # for each span: n_h / w_h


class AreaClass(NamedTuple):
    """Consecutive rows whose areas are within a factor of two (or, in the first class, all small)."""

    rows: int
    mean: float
    largest: float


def cyclic(first: int, size: int, start: int, length: int) -> list[Span]:
    """`length` rows from `start` on, in the ring of `size` rows that begins at row `first`."""
    if length >= size:
        return [(first, first + size)]
    start %= size
    wrapped = [(first, first + start + length - size)] if start + length > size else []
    return [(first + start, first + min(start + length, size)), *wrapped]


def uniform_window(count: int, k: int, key: int) -> Window:
    """A few disjoint runs with k rows in all. The ring is turned at random, so every row is as likely."""
    runs = min(-(-k // _RUN_ROWS), _MOST_RUNS)
    length = -(-k // runs)
    if count <= max(_READ_WHOLE, runs * length):
        return Window([(0, count)])
    slots, turn = permutation(count // length, 0, runs, random_key(key, "slots")), random_key(key, "turn")
    return Window([span for slot in slots.tolist() for span in cyclic(0, count, turn + slot * length, length)])


def class_window(classes: list[AreaClass], k: int, key: int, by_area: bool) -> Window:
    """One run in each class, just long enough that its largest cell can get its full chance."""
    counts = np.array([item.rows for item in classes])
    if counts.sum() <= max(_READ_WHOLE, k):
        return Window([(0, int(counts.sum()))], [1.0])
    means, largest = np.array([item[1:] if by_area else (1.0, 1.0) for item in classes]).T
    rate = capped_rate(np.ascontiguousarray(means), counts, k)
    lengths = np.minimum(np.maximum(np.ceil(_MARGIN * rate * largest * counts), _SHORTEST_WINDOW), counts).astype(int)
    spans: list[Span] = []
    expansions: list[float] = []
    first = 0
    for place, (count, length) in enumerate(zip(counts.tolist(), lengths.tolist(), strict=True)):
        pieces = cyclic(first, count, random_key(key, "class", place), length)
        spans, expansions, first = spans + pieces, expansions + [count / length] * len(pieces), first + count
    return Window(spans, expansions)


def pick(window: Window, areas: np.ndarray | None, k: int, key: int) -> np.ndarray:
    """Up to k distinct places among the window's rows, in random order. `areas` holds those rows' weights, if any."""
    lengths = [stop - start for start, stop in window.spans]
    count = sum(lengths)
    if window.expansions is None or count <= k:
        return permutation(count, 0, min(k, count), random_key(key, "pick"))
    weights = np.repeat(window.expansions, lengths) * (1.0 if areas is None else areas)
    order = permutation(count, 0, count, random_key(key, "pick"))
    return _systematic(
        weights, capped_rate(weights, np.ones(count, np.int64), k), order, k, random_key(key, "phase") % _ONE
    )


def first_places(spans: list[Span]) -> list[int]:
    """Where each span begins among the rows of all, and then their count."""
    return [0, *itertools.accumulate(stop - start for start, stop in spans)]


def window_rows(window: Window) -> np.ndarray:
    return np.concatenate([np.arange(start, stop) for start, stop in window.spans])


@kernel
def capped_rate(weights: np.ndarray, counts: np.ndarray, k: int) -> float:
    """The c for which sum_i counts_i min(1, c weights_i) = k."""
    rate, capped = 0.0, -1
    while True:
        certain, rest = 0, 0.0
        for i in range(len(weights)):
            if weights[i] * rate >= 1:
                certain += counts[i]
            else:
                rest += weights[i] * counts[i]
        if certain <= capped or certain >= k or rest == 0:
            return rate
        rate, capped = (k - certain) / rest, certain


@kernel
def _systematic(weights: Any, rate: float, order: Any, k: int, phase: Any) -> np.ndarray:
    """With S_j = phase + the sum of the first j chances in `order`, takes row j if floor(S_j) > floor(S_(j-1))."""
    picks, count = np.empty(k + 1, np.int64), 0
    for place in range(len(order)):
        phase += np.int64(min(weights[order[place]] * rate, 1.0) * _ONE)
        # Rounding may leave the sum just short of k, so the last rows are taken if they must be.
        taken = (phase >= _ONE) | (len(order) - place <= k - count)
        picks[count] = order[place]
        count, phase = min(count + taken, k), phase - _ONE * taken
    return picks[:k]
