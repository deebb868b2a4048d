"""Arrays on disk as equal chunks of rows, each followed by its CRC32C.

That is the body of a Zarr v3 shard with the `bytes` and `crc32c` codecs, so the store and the cache share this
reader. Offsets follow from the shape: a run of rows costs one read, and no file stays open.
"""

import math
import mmap
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.runtime.profiling import profile

CHUNK_ROWS = 2048
CRC_BYTES = 4
_CHUNKS_PER_CALL = 512  # a vectored call takes 1,024 buffers

Span = tuple[int, int]


class DamagedFile(DataError):
    """A file is missing, short, or fails its checksum."""

    path = ""


def damaged(path: object, cause: str) -> DamagedFile:
    error = DamagedFile(f"{path}: {cause}. Restore this case from a copy, or delete it and run `prepare` again.")
    error.path = str(path)
    return error


def crc_bytes(data: Any) -> bytes:
    return google_crc32c.value(data).to_bytes(CRC_BYTES, "little")


@dataclass(frozen=True)
class ChunkedArray:
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_rows: int
    offset: int = 0

    def __len__(self) -> int:
        return self.shape[0]

    @property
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

    @profile
    def read(self, spans: Iterable[Span], repair: Callable[[list[int]], np.ndarray] | None = None) -> list[np.ndarray]:
        """The rows of each (start, stop). `repair` makes the chunks that are not whole; without it, they are
        refused."""
        size, pieces, broken = self.chunk_rows, [], []
        descriptor = self._open(required=repair is None)
        try:
            for start, stop in spans:
                first, end = start // size, -(-stop // size)
                chunks = np.empty((end - first, size, *self.shape[1:]), self.dtype)
                broken += [(first + index, chunks[index]) for index in self._fill(descriptor, first, chunks)]
                pieces.append(
                    chunks.reshape(len(chunks) * size, *self.shape[1:])[start - first * size : stop - first * size]
                )
        finally:
            if descriptor is not None:
                os.close(descriptor)
        if broken:
            if repair is None:
                raise damaged(self.path, f"chunk {broken[0][0]} is cut short or fails its checksum")
            numbers = sorted({number for number, _ in broken})
            made = dict(zip(numbers, repair(numbers), strict=True))
            for number, target in broken:
                target[...] = made[number]
        return pieces

    @profile
    def read_into(self, target: np.ndarray, start: int = 0) -> None:
        """Fills contiguous `target` with the rows from `start` on, in one read and with no copy between."""
        size = self.chunk_rows
        first, head_rows = divmod(start, size)
        head = min(-start % size, len(target))
        whole = (len(target) - head) // size
        tail = len(target) - head - whole * size
        edges = np.empty((2, size, *self.shape[1:]), self.dtype)
        middle = target[head : head + whole * size].reshape(whole, size, *self.shape[1:])
        descriptor = self._open(required=True)
        try:
            broken = self._fill(descriptor, first, [*edges[: int(head > 0)], *middle, *edges[1 : 1 + int(tail > 0)]])
        finally:
            os.close(descriptor)  # type: ignore[arg-type]
        if broken:
            raise damaged(self.path, f"chunk {first + broken[0]} is cut short or fails its checksum")
        target[:head] = edges[0, head_rows : head_rows + head]
        target[len(target) - tail :] = edges[1, :tail]

    def mapped(self, verify: bool) -> np.ndarray:
        """A single-chunk array, memory-mapped for scattered access."""
        lead = self.offset % mmap.ALLOCATIONGRANULARITY
        try:
            with Path(self.path).open("rb") as file:
                mapping = mmap.mmap(
                    file.fileno(), lead + self.stored_bytes, access=mmap.ACCESS_READ, offset=self.offset - lead
                )
        except (FileNotFoundError, ValueError):
            raise damaged(self.path, "the file is missing or cut short") from None
        except OSError as error:
            raise DataError(
                f"{self.path}: cannot be mapped ({error.strerror}). Raise the memory limit, or check the disk."
            ) from None
        array = np.frombuffer(mapping, self.dtype, math.prod(self.shape), lead).reshape(self.shape)
        if verify and crc_bytes(array) != mapping[-CRC_BYTES:]:
            raise damaged(self.path, "an array fails its checksum")
        return array

    def _open(self, required: bool) -> int | None:
        try:
            return os.open(self.path, os.O_RDONLY)
        except OSError as error:
            if required:
                raise damaged(self.path, f"the file cannot be opened ({error.strerror})") from None
            return None

    def _fill(self, descriptor: int | None, first: int, chunks: Any) -> list[int]:
        """Reads consecutive chunks, and returns the places of those that are not whole."""
        if descriptor is None:
            return list(range(len(chunks)))
        stride, broken = self.chunk_bytes + CRC_BYTES, []
        for start in range(0, len(chunks), _CHUNKS_PER_CALL):
            pairs = [(chunk, bytearray(CRC_BYTES)) for chunk in chunks[start : start + _CHUNKS_PER_CALL]]
            try:
                got = os.preadv(
                    descriptor, [part for pair in pairs for part in pair], self.offset + (first + start) * stride
                )
            except OSError as error:
                raise damaged(self.path, f"the file cannot be read ({error.strerror})") from None
            broken += [
                start + i for i, (chunk, crc) in enumerate(pairs) if (i + 1) * stride > got or crc_bytes(chunk) != crc
            ]
        return broken


def read_spans(array: Any, spans: Iterable[Span]) -> list[np.ndarray]:
    """The rows of each (start, stop), from an array on disk or in memory."""
    return array.read(spans) if isinstance(array, ChunkedArray) else [array[start:stop] for start, stop in spans]


def read_into(array: Any, target: np.ndarray, start: int = 0) -> None:
    if isinstance(array, ChunkedArray):
        array.read_into(target, start)
    else:
        target[...] = array[start : start + len(target)]


def write_chunks(descriptor: int, array: ChunkedArray, first_row: int, rows: np.ndarray) -> list[bytes]:
    """Writes rows that start on a chunk's edge, and returns each chunk's checksum. A short last chunk is zero-
    filled."""
    size = array.chunk_rows
    rows = np.ascontiguousarray(rows, array.dtype)
    chunks = [rows[start : start + size] for start in range(0, len(rows), size)]
    if chunks and len(chunks[-1]) < size:
        chunks[-1] = np.concatenate([chunks[-1], np.zeros((size - len(chunks[-1]), *rows.shape[1:]), array.dtype)])
    checksums = [crc_bytes(chunk) for chunk in chunks]
    parts = [memoryview(part).cast("B") for pair in zip(chunks, checksums, strict=True) for part in pair]  # type: ignore[arg-type]
    position, done = array.offset + first_row // size * (array.chunk_bytes + CRC_BYTES), 0
    while done < len(parts):
        written = os.pwritev(descriptor, parts[done : done + 2 * _CHUNKS_PER_CALL], position)
        position += written
        while done < len(parts) and written >= len(parts[done]):
            written, done = written - len(parts[done]), done + 1
        if written:
            parts[done] = parts[done][written:]
    return checksums
