"""Per-row results in the cache, computed in blocks as they are first read."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from domino_pipe.runtime.files import writing
from domino_pipe.store.chunks import ChunkedArray, Span
from domino_pipe.store.local import LocalFile

REMEDY = "Or point data.cache_dir at another folder."


class RowCache:
    """Keeps rows in `array`, or nowhere if that is None. `writable` gives the file that takes new blocks.

    Threads and jobs may share it: two writers of a block write the same bytes.
    """

    def __init__(self, array: ChunkedArray | None, writable: Callable[[], Path]) -> None:
        self.array, self._writable = array, writable
        self._overflow: ChunkedArray | None = None  # where new blocks go, if the cache is read-only

    def read(self, spans: list[Span], compute: Callable[[list[Span]], np.ndarray]) -> list[np.ndarray]:
        """The rows of each span. `compute` gives the rows of the spans that it is passed, joined."""
        array = self.array
        if array is None:
            return [compute([span]) for span in spans]
        size = array.chunk_rows

        def make(numbers: list[int]) -> np.ndarray:
            runs = joined_spans((number * size, min((number + 1) * size, len(array))) for number in numbers)
            rows = compute(runs)
            self._write(array, runs, rows)
            whole = np.pad(rows, ((0, -len(rows) % size), (0, 0))) if len(rows) % size else rows
            return whole.reshape(len(numbers), size, -1)

        def find_or_make(numbers: list[int]) -> np.ndarray:
            if self._overflow is None:
                return make(numbers)
            return np.stack(self._overflow.read([(number * size, (number + 1) * size) for number in numbers], make))

        return array.read(spans, find_or_make)

    def _write(self, array: ChunkedArray, runs: list[Span], rows: np.ndarray) -> None:
        path = self._writable()
        if str(path) != array.file.path:
            array = self._overflow = replace(array, file=LocalFile(str(path)))
        with writing(path, REMEDY), contextlib.suppress(FileNotFoundError):  # its folder was just removed
            for start, stop in runs:
                array.write(start, rows[: stop - start])
                rows = rows[stop - start :]


def joined_spans(spans: Iterable[Span]) -> list[Span]:
    """The same rows in the same order, with spans that touch made one."""
    joined: list[Span] = []
    for start, stop in spans:
        if joined and joined[-1][1] == start:
            joined[-1] = (joined[-1][0], stop)
        elif stop > start:
            joined.append((start, stop))
    return joined
