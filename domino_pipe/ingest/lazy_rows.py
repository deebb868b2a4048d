"""Rows that are worked out as they are sliced, so that a volume is never whole in memory."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from domino_pipe.ingest.source import Rows
from domino_pipe.store.external_shuffle import BLOCK_ROWS


class LazyRows:
    """`read(start, stop)` gives at least one row. Several threads may call it at once."""

    def __init__(self, count: int, read: Callable[[int, int], np.ndarray]) -> None:
        self._count, self._read = count, read

    @functools.cached_property
    def _no_rows(self) -> np.ndarray:
        return self._read(0, 1)[:0]

    @property
    def shape(self) -> tuple[int, ...]:
        return (self._count, *self._no_rows.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return self._no_rows.dtype

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self._count)
        return self._read(start, stop) if stop > start else self._no_rows


def mapped(function: Callable[..., np.ndarray], *arrays: Rows) -> LazyRows:
    """`function` takes the same rows of each array."""
    return LazyRows(len(arrays[0]), lambda start, stop: function(*(array[start:stop] for array in arrays)))


def stacked(arrays: Sequence[Rows]) -> Rows:
    """One after another."""
    if len(arrays) == 1:
        return arrays[0]
    firsts = [0, *itertools.accumulate(map(len, arrays))]
    common = np.result_type(*(array[:1] for array in arrays))

    def read(start: int, stop: int) -> np.ndarray:
        shares = [
            array[max(start - first, 0) : stop - first]
            for array, first in zip(arrays, firsts, strict=False)
            if first < stop and start < first + len(array)
        ]
        return np.concatenate(shares, dtype=common)

    return LazyRows(firsts[-1], read)


def chosen(array: Rows, numbers: np.ndarray) -> LazyRows:
    """The rows with these rising numbers (K,). However sparse they are, one chunk is read at a time."""

    def read(start: int, stop: int) -> np.ndarray:
        picks = numbers[start:stop]
        runs = np.split(picks, np.flatnonzero(np.diff(picks // BLOCK_ROWS)) + 1)
        return np.concatenate([array[int(run[0]) : int(run[-1]) + 1][run - run[0]] for run in runs])

    return LazyRows(len(numbers), read)


def blocks_of(array: Rows) -> Iterator[np.ndarray]:
    for start in range(0, len(array), BLOCK_ROWS):
        yield array[start : start + BLOCK_ROWS]
