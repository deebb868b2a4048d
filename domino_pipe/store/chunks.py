"""Arrays on disk as equal chunks of rows, each followed by its CRC32C.

That is the body of a Zarr v3 shard with the `bytes` and `crc32c` codecs, so the store and the cache share this
reader. Offsets follow from the shape: a run of rows costs one read, and no file stays open.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import google_crc32c
import numpy as np

from domino_pipe.kernels.cpu.checksums import chunk_checksums
from domino_pipe.runtime.profiling import profile
from domino_pipe.store.bytes import CRC_BYTES, ByteFile, ChangedFile, broken_chunks, damaged

CHUNK_ROWS = 2048

Span = tuple[int, int]
Repair = Callable[[list[int]], np.ndarray]  # makes the chunks of these numbers


def crc_bytes(data: Any) -> bytes:
    return google_crc32c.value(data).to_bytes(CRC_BYTES, "little")


@dataclass(frozen=True)
class ChunkedArray:
    """Every read checks its chunks. Like its file, it is safe under threads, forks and pickling."""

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

    def prefetch(self, spans: Sequence[Span]) -> None:
        size = self.chunk_rows
        self.file.prefetch((self._place(start // size), self._place(-(-stop // size))) for start, stop in spans)

    @profile
    def read(self, spans: Sequence[Span], repair: Repair | None = None) -> list[np.ndarray]:
        """The rows of each (start, stop). Broken or absent chunks are refused, unless `repair` makes them."""
        size, runs, results = self.chunk_rows, [], []
        for start, stop in spans:
            first, end = start // size, -(-stop // size)
            rows = np.empty(((end - first) * size, *self.shape[1:]), self.dtype)
            runs.append((first, [rows]))
            results.append(rows[start - first * size : stop - first * size])
        self._fill(runs, repair)
        return results

    @profile
    def read_into(self, target: np.ndarray, start: int = 0) -> None:
        """Fills contiguous `target` with the rows from `start` on, in one read and with no copy between."""
        size = self.chunk_rows
        first, skipped = divmod(start, size)
        head = min(-start % size, len(target))
        whole, tail = divmod(len(target) - head, size)
        edges = np.empty((2, size, *self.shape[1:]), self.dtype)
        self._fill(
            [(first, [edges[: int(head > 0)], target[head : head + whole * size], edges[1 : 1 + int(tail > 0)]])]
        )
        target[:head] = edges[0, skipped : skipped + head]
        target[len(target) - tail :] = edges[1, :tail]

    def checked_checksums(self, first: int, count: int) -> bytes:
        """Reads and checks `count` chunks from number `first` on, and gives their checksums."""
        return self._fill([(first, [np.empty((count, self.chunk_rows, *self.shape[1:]), self.dtype)])])[0].tobytes()

    def write(self, first_row: int, rows: np.ndarray) -> bytes:
        """Writes rows that start on a chunk's edge, and gives their checksums. Zeros fill a short last chunk."""
        size = self.chunk_rows
        rows = np.ascontiguousarray(rows, self.dtype)
        whole, tail = np.split(rows, [len(rows) - len(rows) % size])
        padded = np.pad(tail, [(0, -len(tail) % size)] + [(0, 0)] * (rows.ndim - 1))
        buffers = []
        for chunks in self._as_chunks([whole, padded]):
            buffers += _interleaved(chunks, chunk_checksums(chunks))
        self.file.write(self._place(first_row // size), buffers)
        return b"".join(buffers[1::2])

    def _place(self, chunk: int) -> int:
        return self.offset + chunk * (self.chunk_bytes + CRC_BYTES)

    def _as_chunks(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        """uint8 views (chunks, chunk_bytes) of the arrays that are not empty."""
        if not all(array.flags.c_contiguous and array.dtype == self.dtype for array in arrays):
            raise ValueError(f"{self.file.path}: its chunks need a contiguous array of {self.dtype}")
        return [array.reshape(-1).view(np.uint8).reshape(-1, self.chunk_bytes) for array in arrays if array.size]

    def _fill(self, runs: list[tuple[int, list[np.ndarray]]], repair: Repair | None = None) -> list[np.ndarray]:
        """Each run is one read, from the chunk of that number on, into arrays of whole chunks. Gives the checksums."""
        reads, groups = [], []
        for first, arrays in runs:
            offset, buffers = self._place(first), []
            for chunks in self._as_chunks(arrays):
                checksums = np.zeros((len(chunks), CRC_BYTES), np.uint8)  # so a chunk that is not read fails the check
                buffers += _interleaved(chunks, checksums)
                groups.append((first, chunks, checksums))
                first += len(chunks)
            reads += [(offset, buffers)] if buffers else []
        try:
            self.file.read(reads)
        except OSError as error:
            if repair is None:
                raise damaged(self.file.path, f"the file cannot be read ({error.strerror})", ChangedFile) from None
        broken = [(first + row, chunks[row]) for first, chunks, sums in groups for row in broken_chunks(chunks, sums)]
        if numbers := sorted({number for number, _ in broken}):
            if repair is None:
                raise damaged(self.file.path, f"chunk {numbers[0]} is cut short or fails its checksum")
            made = dict(zip(numbers, repair(numbers), strict=True))
            for number, chunk in broken:
                chunk.view(self.dtype)[:] = made[number].ravel()
        return [checksums for _, _, checksums in groups]


def _interleaved(chunks: np.ndarray, checksums: np.ndarray) -> list[memoryview]:
    """Each chunk's bytes, then its checksum's, as they lie in the file. Slices of a memoryview cost the least."""
    data, sums, size, buffers = chunks.data.cast("B"), checksums.data.cast("B"), chunks.shape[1], []
    for row in range(len(chunks)):
        buffers += [data[row * size : (row + 1) * size], sums[row * CRC_BYTES : (row + 1) * CRC_BYTES]]
    return buffers


def prefetch_spans(array: Any, spans: Sequence[Span]) -> None:
    """Starts to fetch those rows, if the array lies in a bucket."""
    if hasattr(array, "prefetch"):
        array.prefetch(spans)


def read_spans(array: Any, spans: Sequence[Span]) -> list[np.ndarray]:
    """The rows of each (start, stop), from an array on disk or in memory."""
    return array.read(spans) if isinstance(array, ChunkedArray) else [array[start:stop] for start, stop in spans]


def read_into(array: Any, target: np.ndarray, start: int = 0) -> None:
    """Fills `target` with the rows from `start` on, from an array on disk or in memory."""
    if isinstance(array, ChunkedArray):
        array.read_into(target, start)
    else:
        target[...] = array[start : start + len(target)]
