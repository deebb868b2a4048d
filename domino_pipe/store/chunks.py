"""Arrays on disk as equal chunks of rows, each followed by its CRC32C.

That is the body of a Zarr v3 shard with the `bytes` and `crc32c` codecs, so the store and the cache share this
reader. Offsets follow from the shape: a run of rows costs one read, and no file stays open.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np

from domino_pipe.kernels.cpu.checksums import chunk_checksums
from domino_pipe.kernels.cpu.jit import kernel
from domino_pipe.runtime.profiling import profile
from domino_pipe.store.bytes import Buffers, ByteFile, ChangedFile, RangedRead, damaged

CHUNK_ROWS = 2048
CRC_BYTES = 4

Span = tuple[int, int]
Repair = Callable[[list[int]], np.ndarray]  # makes the chunks of these numbers


def crc_bytes(data: Any) -> bytes:
    return google_crc32c.value(data).to_bytes(CRC_BYTES, "little")


@dataclass(frozen=True)
class ChunkedArray:
    file: ByteFile
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int
    offset: int = 0
    checksum: str = ""  # of all its chunks' checksums, where the store records one

    def __len__(self) -> int:
        return self.shape[0]

    @functools.cached_property
    def chunk_bytes(self) -> int:
        return self.chunk_rows * math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def chunk_count(self) -> int:
        return -(-len(self) // self.chunk_rows)

    @property
    def stored_bytes(self) -> int:
        return self.chunk_count * (self.chunk_bytes + CRC_BYTES)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.read([rows.indices(len(self))[:2]])[0]

    def expect(self, spans: Sequence[Span]) -> None:
        if self.file.is_remote:
            size = self.chunk_rows
            self.file.expect((self._place(start // size), self._place(-(-stop // size))) for start, stop in spans)

    @profile
    def read(self, spans: Sequence[Span], repair: Repair | None = None) -> list[np.ndarray]:
        """The rows of each (start, stop). Chunks that are not whole are refused, unless `repair` makes them."""
        size, pieces, broken = self.chunk_rows, [], []
        self.expect(spans)
        with self._opened(required=repair is None) as read:
            for start, stop in spans:
                first, end = start // size, -(-stop // size)
                chunks = np.empty((end - first, size, *self.shape[1:]), self.dtype)
                broken += [(first + place, chunks[place]) for place in self._fill(read, first, [chunks])]
                rows = chunks.reshape(len(chunks) * size, *self.shape[1:])
                pieces.append(rows[start - first * size : stop - first * size])
        if not broken:
            return pieces
        if repair is None:
            raise self._broken(broken[0][0])
        numbers = sorted({number for number, _ in broken})
        made = dict(zip(numbers, repair(numbers), strict=True))
        for number, target in broken:
            target[...] = made[number]
        return pieces

    @profile
    def read_into(self, target: np.ndarray, start: int = 0) -> None:
        """Fills contiguous `target` with the rows from `start` on, in one read and with no copy between."""
        size = self.chunk_rows
        first, skipped = divmod(start, size)
        head = min(-start % size, len(target))
        whole, tail = divmod(len(target) - head, size)
        edges = np.empty((2, size, *self.shape[1:]), self.dtype)
        groups = [edges[: int(head > 0)], target[head : head + whole * size], edges[1 : 1 + int(tail > 0)]]
        with self._opened(required=True) as read:
            broken = self._fill(read, first, groups)
        if broken:
            raise self._broken(first + broken[0])
        target[:head] = edges[0, skipped : skipped + head]
        target[len(target) - tail :] = edges[1, :tail]

    def write(self, first_row: int, rows: np.ndarray) -> bytes:
        """Writes rows that start on a chunk's edge, and gives their checksums. Zeros fill a short last chunk."""
        size = self.chunk_rows
        rows = np.ascontiguousarray(rows, self.dtype)
        whole, tail = np.split(rows, [len(rows) - len(rows) % size])
        groups = [whole, np.pad(tail, [(0, -len(tail) % size)] + [(0, 0)] * (rows.ndim - 1))]
        checksums = self._checksums(groups)
        self.file.write(self._place(first_row // size), self._buffers(groups, checksums))
        return checksums.tobytes()

    def _place(self, chunk: int) -> int:
        return self.offset + chunk * (self.chunk_bytes + CRC_BYTES)

    @contextlib.contextmanager
    def _opened(self, required: bool) -> Iterator[RangedRead]:
        """A file that is absent and not required reads as empty."""
        try:
            with contextlib.ExitStack() as stack:
                try:
                    read = stack.enter_context(self.file.opened())
                except OSError:
                    if required:
                        raise
                    read = _read_nothing
                yield read
        except OSError as error:
            raise damaged(self.file.path, f"the file cannot be read ({error.strerror})", ChangedFile) from None

    def _fill(self, read: RangedRead, first: int, groups: list[np.ndarray]) -> list[int]:
        """Reads consecutive chunks into arrays of whole chunks, and gives the places of those that are not whole."""
        stored = np.empty(sum(group.nbytes for group in groups) // self.chunk_bytes, "<u4")
        length = read(self._place(first), self._buffers(groups, stored))
        is_broken = self._checksums(groups) != stored
        is_broken[length // (self.chunk_bytes + CRC_BYTES) :] = True
        return np.flatnonzero(is_broken).tolist()

    def _checksums(self, groups: list[np.ndarray]) -> np.ndarray:
        found = [chunk_checksums(group, self.chunk_bytes, self.chunk_bytes) for group in groups if group.size]
        return found[0] if len(found) == 1 else np.concatenate([np.empty(0, "<u4"), *found])

    def _buffers(self, groups: list[np.ndarray], checksums: np.ndarray) -> Buffers:
        """Each chunk, then its checksum, as they lie in the file."""
        table, first = np.empty((len(checksums), 2, 2), np.uintp), 0
        for group in groups:
            if not group.flags.c_contiguous or group.dtype != self.dtype:
                raise ValueError(f"{self.file.path}: its chunks need a contiguous array of {self.dtype}")
            first = _list_pieces(table, first, 0, group.ctypes.data, group.nbytes, self.chunk_bytes)
        _list_pieces(table, 0, 1, checksums.ctypes.data, checksums.nbytes, CRC_BYTES)
        return Buffers(table.reshape(-1, 2), [*groups, checksums])

    def _broken(self, chunk: int) -> Exception:
        return damaged(self.file.path, f"chunk {chunk} is cut short or fails its checksum")


@kernel
def _list_pieces(table: Any, first: int, column: int, address: int, length: int, size: int) -> int:
    """Enters memory, in pieces of that size, from the table's row `first` on. Gives the next row."""
    count = min(length // size, len(table) - first)
    for piece in range(count):
        table[first + piece, column, 0] = address + piece * size
        table[first + piece, column, 1] = size
    return first + count


def _read_nothing(offset: int, buffers: object) -> int:
    return 0


def expect_spans(array: Any, spans: Sequence[Span]) -> None:
    """Sends for those rows now, if the array lies far away."""
    if hasattr(array, "expect"):
        array.expect(spans)


def read_spans(array: Any, spans: Sequence[Span]) -> list[np.ndarray]:
    """The rows of each (start, stop), from an array on disk or in memory."""
    return array.read(spans) if isinstance(array, ChunkedArray) else [array[start:stop] for start, stop in spans]


def read_into(array: Any, target: np.ndarray, start: int = 0) -> None:
    """Fills `target` with the rows from `start` on, from an array on disk or in memory."""
    if isinstance(array, ChunkedArray):
        array.read_into(target, start)
    else:
        target[...] = array[start : start + len(target)]
