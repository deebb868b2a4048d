"""Chunks like training samples, for a model whose outputs depend on the other points of their chunk.

Rows are put in the order of a hash of their own values. That is as good as a shuffle, and owes nothing to the order in
which they came.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

Rows = dict[str, np.ndarray]  # per-point keys, each (N, ...) float32
TableReader = Callable[[], Iterable[tuple[int, Rows]]]  # reads a table anew: each block's first row, and its keys
ROUND_ROWS = 1 << 23  # about as many rows are held at once


class CoupledChunks(NamedTuple):
    """Predicts the rows of one part of one case.

    Attributes:
        model: From one chunk to its fields (size, C).
        size: The rows of a chunk.
        by_area: Whether training drew rows by `surface_areas`, rather than uniformly.
        context: Context points: rows like those of training, to fill up chunks of rows that are not.
    """

    model: Callable[[Rows], np.ndarray]
    size: int
    by_area: bool = False
    context: Rows | None = None

    def fill(self, fields: np.ndarray, read: TableReader, position_key: str) -> None:
        """Writes `fields` (N, C). A long table is read in several rounds, of which each keeps a fair share."""
        rounds = -(-len(fields) // max(ROUND_ROWS, 2 * self.size))
        for turn in range(rounds):
            numbers, kept = [], []
            for first, block in read():
                mine = np.flatnonzero(hashes(block[position_key]) % np.uint64(rounds) == turn)
                numbers.append(first + mine)
                kept.append(_taken(block, mine))
            rows = joined(kept)
            del kept
            distinct, places = _in_hash_order(rows, position_key)
            rows = _taken(rows, distinct)
            fields[np.concatenate(numbers)] = np.concatenate(list(self._predictions(rows, len(distinct))))[places]

    def _predictions(self, rows: Rows, count: int) -> Iterator[np.ndarray]:
        """Each chunk asks about the next rows, and is filled up with others whose answers are dropped."""
        weighted = self.by_area and count > self.size
        asked = self.size // 4 if self.context else self.size // 2 if weighted else self.size
        asked = max(asked, 1)
        bounds = np.cumsum(_shortfalls(rows["surface_areas"], self.size, asked)) if weighted else None
        generator = np.random.default_rng(0)
        for start in range(0, count, asked):
            own = np.arange(start, min(start + asked, count))
            others = np.arange(self.size - len(own))
            if bounds is not None:  # a systematic draw
                others = np.searchsorted(bounds, (others + generator.random()) / max(len(others), 1) * bounds[-1])
            chunk = joined([_taken(rows, own), _taken(self.context or rows, others)])
            order = generator.permutation(self.size)
            yield self.model(_taken(chunk, order))[np.argsort(order)[: len(own)]]


def hashes(values: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
    """(N,) uint64, of the rows of float32 values (N, ...), carrying on from the hashes `start`."""
    found = np.zeros(len(values), np.uint64) if start is None else start
    words = (values + np.float32(0)).view(np.uint32)  # -0 becomes 0
    for column in words.reshape(len(values), words[:1].size).T:
        found = (found + column + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        found ^= found >> np.uint64(29)
    return found


def _in_hash_order(rows: Rows, position_key: str) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the distinct rows, and each row's place among those. Equal rows thus get equal answers."""
    by_position = by_all = hashes(rows[position_key])
    for values in rows.values():
        by_all = hashes(values, by_all)
    _, distinct, places = np.unique(by_all, return_index=True, return_inverse=True)
    order = np.argsort(by_position[distinct], kind="stable")
    return distinct[order], np.argsort(order)[places]


def _shortfalls(areas: np.ndarray, size: int, asked: int) -> np.ndarray:
    """(N,): a cell's chance to be in a training sample, less its chance to be asked about in a chunk."""
    chances = areas.astype(np.float64)
    for _ in range(8):
        chances = np.minimum(chances * (size / chances.sum()), 1)
    return np.maximum(chances - asked / len(areas), 0)


def _taken(rows: Rows, numbers: np.ndarray) -> Rows:
    """Numbers past the end start again, as the rows of a short training sample do."""
    return {key: values[numbers % len(values)] for key, values in rows.items()}


def joined(blocks: list[Rows]) -> Rows:
    return {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}
