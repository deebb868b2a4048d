"""An external shuffle: it puts more rows than memory holds into another order, through a scratch file."""

import itertools
import math
import os
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from domino_pipe.kernels.cpu.gather import scatter_columns
from domino_pipe.kernels.cpu.jit import frozen, kernel
from domino_pipe.runtime.files import writing
from domino_pipe.store.local import write_all

PIECE_ROWS = 1 << 19  # a multiple of every chunk length
MOST_THREADS = 12  # that each hold a piece, which bounds the memory on a large machine
Piece = dict[str, np.ndarray]


class ExternalShuffle:
    """Rows are added with their places in the new order, and come back in that order, PIECE_ROWS places at a time.

    The file has one region for each piece. `add` appends a row to its piece's region, and `take` sorts one region.
    Places lie below `count`, and none is given twice. Threads may add at the same time, and afterwards take.
    """

    def __init__(self, count: int, like: Mapping[str, Any], folder: Path) -> None:
        """`like` has arrays of 4-byte items, with the shapes and types of those that will be added."""
        self.piece_count, self._folder = -(-count // PIECE_ROWS), folder
        self._layout = {name: (array.shape[1:], array.dtype) for name, array in like.items()}
        widths = [math.prod(shape) for shape, _ in self._layout.values()]
        *firsts, self._width = itertools.accumulate(widths, initial=1)  # word 0 of a record is its place
        self._firsts = dict(zip(like, firsts, strict=True))
        self._filled, self._lock = np.zeros(self.piece_count, np.int64), threading.Lock()
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def add(self, places: np.ndarray, arrays: Mapping[str, np.ndarray]) -> None:
        """Rows, and the place (N,) where each belongs."""
        slots, sizes = _group_by_piece(places.astype(np.int64, copy=False), PIECE_ROWS, self.piece_count)
        records = np.empty((len(places), self._width), np.int32)
        scatter_columns(_words(places.astype(np.int32)), slots, records, 0)
        for name, first in self._firsts.items():
            scatter_columns(_words(arrays[name]), slots, records, first)
        with self._lock:
            filled = self._filled.tolist()
            self._filled += sizes
        with writing(self._folder):
            for piece, group in enumerate(np.split(records, np.cumsum(sizes)[:-1])):
                write_all(self._file.fileno(), self._offset(piece, filled[piece]), [group.ravel().view(np.uint8).data])

    def take(self, piece: int) -> Piece:
        """The rows whose places lie in that piece, by rising place."""
        records = np.empty((self._filled[piece], self._width), np.int32)
        os.preadv(self._file.fileno(), [records.reshape(-1).data], self._offset(piece, 0))
        order = _in_order(records, piece * PIECE_ROWS, PIECE_ROWS)
        taken = {}
        for name, (shape, dtype) in self._layout.items():
            words = np.empty((len(order), math.prod(shape)), np.int32)
            _take_columns(records, order, self._firsts[name], words)
            taken[name] = words.view(dtype).reshape(len(order), *shape)
        return taken

    def _offset(self, piece: int, row: int) -> int:
        return 4 * self._width * (piece * PIECE_ROWS + row)


def _words(rows: np.ndarray) -> np.ndarray:
    return frozen(np.ascontiguousarray(rows).view(np.int32).reshape(len(rows), -1))


@kernel
def _group_by_piece(places: np.ndarray, piece_rows: int, pieces: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's slot once the rows are grouped by piece, and each group's size."""
    slots, sizes = np.empty(len(places), np.int32), np.zeros(pieces, np.int64)
    for i in range(len(places)):
        slots[i] = np.uint32(places[i]) // np.uint32(piece_rows)
        sizes[slots[i]] += 1
    starts = np.cumsum(sizes) - sizes
    for i in range(len(slots)):
        piece = slots[i]
        slots[i] = starts[piece]
        starts[piece] += 1
    return slots, sizes


@kernel
def _in_order(records: np.ndarray, first: int, piece_rows: int) -> np.ndarray:
    order, count = np.full(piece_rows, -1, np.int32), 0
    for i in range(len(records)):
        order[records[i, 0] - first] = i
    for place in range(piece_rows):
        order[count] = order[place]
        count += order[place] >= 0
    return order[:count]


@kernel
def _take_columns(records: np.ndarray, order: np.ndarray, first: int, target: np.ndarray) -> None:
    for i in range(len(order)):
        for column in range(target.shape[1]):
            target[i, column] = records[np.uint32(order[i]), np.uint64(first + column)]
