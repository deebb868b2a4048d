"""Takes predictions in the store's shuffled order, and gives them back in the source's, in bounded memory."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.inference.coupled_chunks import joined
from domino_pipe.ingest.lazy_rows import blocks_of
from domino_pipe.store.external_shuffle import BLOCK_ROWS, ExternalShuffle, NamedRows


class InSourceOrder(AbstractContextManager["InSourceOrder"]):
    """A block has `source_rows`, `predicted`, and those of the case's `arrays` that it has, by their names' ends."""

    def __init__(self, case: Case, part: str, width: int, arrays: tuple[str, ...], folder: Path) -> None:
        names = {name: f"{part}_{name}" for name in ("source_rows", *arrays)}
        self._arrays = {name: case.arrays[key] for name, key in names.items() if key in case.arrays}
        last = max(int(block.max()) for block in blocks_of(self._arrays["source_rows"]))
        own = {"predicted": np.empty((0, width), np.float32), "is_scored": np.empty(0, np.int32)}
        self._shuffle = ExternalShuffle(last + 1, self._arrays | own, folder)
        self._held: list[NamedRows] = []
        self._held_rows = self.scored_count = 0

    def __exit__(self, *exception: object) -> None:
        self._shuffle.__exit__()

    def add(self, rows: np.ndarray, predicted: np.ndarray, is_scored: bool = True) -> None:
        """`rows` (N,) are those of the case's arrays."""
        region, picks = slice(int(rows.min()), int(rows.max()) + 1), rows - rows.min()
        block = {name: array[region][picks] for name, array in self._arrays.items()}
        block |= {"predicted": predicted.astype(np.float32), "is_scored": np.full(len(rows), is_scored, np.int32)}
        self._held.append(block)
        self._held_rows += len(rows)
        self.scored_count += len(rows) * is_scored
        if self._held_rows >= BLOCK_ROWS:
            self._flush()

    def blocks(self, only_scored: bool) -> Iterator[NamedRows]:
        self._flush()
        for number in range(self._shuffle.block_count):
            block = self._shuffle.take(number)
            if only_scored and not block["is_scored"].all():
                block = {name: values[block["is_scored"] > 0] for name, values in block.items()}
            if len(block["predicted"]):
                yield block

    def _flush(self) -> None:
        if self._held:
            whole = joined(self._held)
            self._shuffle.add(whole["source_rows"], whole)
            self._held, self._held_rows = [], 0
