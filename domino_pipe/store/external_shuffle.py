"""An external shuffle: it puts more rows than memory holds into another order, through a scratch file."""

import os
import tempfile
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.runtime.files import writing
from domino_pipe.store.local import write_all

BLOCK_ROWS = 1 << 19  # a multiple of every chunk length
MOST_THREADS = 12  # that each hold a block, which bounds the memory on a large machine
NamedRows = dict[str, np.ndarray]


class ExternalShuffle(AbstractContextManager["ExternalShuffle"]):
    """Rows are added with their places in the new order, and come back in that order, BLOCK_ROWS places at a time.

    The file has one region for each block. `add` appends a row to its block's region, and `take` sorts one region.
    Places lie below `count`, and none is given twice. Threads may add at the same time, and afterwards take.
    """

    def __init__(self, count: int, like: Mapping[str, Any], folder: Path) -> None:
        """`like` has arrays of 4-byte items, with the shapes and types of those that will be added."""
        self.block_count, self._folder = -(-count // BLOCK_ROWS), folder
        self._names = list(like)
        columns = [(name, array.dtype, array.shape[1:]) for name, array in like.items()]
        self._record = np.dtype([("place", np.int32, ()), *columns])
        self._filled, self._lock = np.zeros(self.block_count, np.int64), threading.Lock()
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def add(self, places: np.ndarray, arrays: Mapping[str, np.ndarray]) -> None:
        """Rows, and the place (N,) where each belongs."""
        records = np.empty(len(places), self._record)
        records["place"] = places
        for name in self._names:
            records[name] = arrays[name]
        blocks = (places // BLOCK_ROWS).astype(np.uint16)  # which NumPy sorts in linear time
        records = records.take(np.argsort(blocks, kind="stable"))
        sizes = np.bincount(blocks, minlength=self.block_count)
        with self._lock:
            filled = self._filled.tolist()
            self._filled += sizes
        with writing(self._folder):
            for block, group in enumerate(np.split(records, np.cumsum(sizes)[:-1])):
                write_all(self._file.fileno(), self._offset(block, filled[block]), [group.view(np.uint8).data])

    def take(self, block: int) -> NamedRows:
        """The rows whose places lie in that block, by rising place."""
        records = np.empty(self._filled[block], self._record)
        os.preadv(self._file.fileno(), [records.view(np.uint8).data], self._offset(block, 0))
        order = np.full(BLOCK_ROWS, -1)
        order[records["place"] - block * BLOCK_ROWS] = np.arange(len(records))
        records = records.take(order[order >= 0])
        return {name: records[name].copy() for name in self._names}

    def _offset(self, block: int, row: int) -> int:
        return self._record.itemsize * (block * BLOCK_ROWS + row)
