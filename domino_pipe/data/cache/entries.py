"""One entry of the cache: named arrays, then a footer with their places and some plain facts."""

import contextlib
import functools
import json
import math
import mmap
import os
import struct
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.runtime.files import writing
from domino_pipe.store.bytes import CRC_BYTES, ChangedFile, DamagedFile, broken_chunks, damaged
from domino_pipe.store.chunks import CHUNK_ROWS, ChunkedArray, Repair, Span, crc_bytes
from domino_pipe.store.local import LocalFile

MOST_MAPPINGS = 20  # the trees and cells of two cases
_MOST_FOOTER_BYTES, _CHECKED_ROWS = 1 << 26, 1 << 18
Result = TypeVar("Result")
# Builds an entry's file again, and gives `read(new_entry)` for the function `read` that it is passed.
Rebuild = Callable[[Callable[["Entry"], Any]], Any]


@dataclass(frozen=True, kw_only=True)
class _RebuildingArray(ChunkedArray):
    """An entry's array, whose reader never notices that its file was removed or damaged."""

    name: str
    rebuild: Rebuild = field(compare=False)

    def read(self, spans: Sequence[Span], repair: Repair | None = None) -> list[np.ndarray]:
        return self._reading(lambda array: ChunkedArray.read(array, spans, repair))

    def read_into(self, target: np.ndarray, start: int = 0) -> None:
        self._reading(lambda array: ChunkedArray.read_into(array, target, start))

    def _reading(self, read: Callable[[ChunkedArray], Result]) -> Result:
        try:
            return read(self)
        except DamagedFile:
            return self.rebuild(lambda entry: read(entry.arrays[self.name]))

    def __getstate__(self) -> dict[str, Any]:
        """A builder cannot be pickled. A copy raises ChangedFile instead, at which a dataset opens the case anew."""
        return self.__dict__ | {"rebuild": functools.partial(_cannot_rebuild, self.file.path)}


def _cannot_rebuild(path: str, _: object) -> None:
    raise ChangedFile(f"{path}: this cache file was removed or damaged while it was in use. Start again.")


@dataclass(eq=False)
class Entry:
    """Named arrays and plain facts. Threads may share it, and it works in a forked child."""

    arrays: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    verified: dict[str, object] = field(default_factory=dict)  # by array: the version of its file that was checked

    def kept_at(self, path: Path, rebuild: Rebuild) -> "Entry":
        """The same entry in the file `path`. It calls `rebuild` when it finds that gone or damaged."""
        file = LocalFile(str(path))
        arrays = {
            name: _RebuildingArray(file, a.shape, a.dtype, a.chunk_rows, a.offset, name=name, rebuild=rebuild)
            for name, a in self.arrays.items()
        }
        return Entry(arrays, self.facts)

    def chunks(self, name: str) -> np.ndarray:
        """An array as (chunks, rows of a chunk, ...), mapped for scattered access."""
        array = self.arrays[name]
        if isinstance(array, np.ndarray):
            return array[None]
        try:
            return self._mapped(name)
        except DamagedFile:
            return array.rebuild(lambda entry: entry._mapped(name))

    def check(self) -> None:
        """Reads every array, so that a damaged entry is built again."""
        for array in self.arrays.values():
            for start in range(0, len(array), _CHECKED_ROWS):
                array[start : start + _CHECKED_ROWS]

    def whole(self, name: str) -> np.ndarray:
        """An array that was added as one chunk, mapped."""
        return self.chunks(name)[0]

    def _mapped(self, name: str) -> np.ndarray:
        array, version = self.arrays[name], self.verified.get(name)
        with contextlib.suppress(FileNotFoundError):  # a mapping outlives its file, but not a change in it
            state = array.file.state()
            version = state.inode, state.size, state.written
        # Without its builder, which would keep the whole dataset alive.
        records = _mapping(ChunkedArray(array.file, array.shape, array.dtype, array.chunk_rows, array.offset), version)
        chunks, checksums = records[:, :-CRC_BYTES], records[:, -CRC_BYTES:]
        if (version is None or self.verified.get(name) != version) and broken_chunks(chunks, checksums):
            raise damaged(array.file.path, "an array fails its checksum")
        self.verified[name] = version
        return chunks.view(array.dtype).reshape(-1, array.chunk_rows, *array.shape[1:])


@functools.lru_cache(maxsize=MOST_MAPPINGS)
def _mapping(array: ChunkedArray, version: object) -> np.ndarray:
    """(chunks, bytes with the checksum). The last few stay mapped: a new mapping pays a page fault for each row."""
    lead = array.offset % mmap.ALLOCATIONGRANULARITY
    try:
        with Path(array.file.path).open("rb") as file:
            length, start = lead + array.stored_bytes, array.offset - lead
            memory = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=start)
    except (FileNotFoundError, ValueError):
        raise damaged(array.file.path, "the file is missing or cut short") from None
    except OSError as error:
        raise DataError(
            f"{array.file.path}: cannot be mapped ({error.strerror}). Raise the memory limit, or check the disk."
        ) from None
    return np.frombuffer(memory, np.uint8, offset=lead).reshape(array.chunk_count, -1)


class EntryWriter:
    """An ArraySink that fills an entry: in memory, or in the file `path`."""

    def __init__(self, path: Path | None = None) -> None:
        self.arrays: dict[str, Any] = {}
        self._path, self._end = path, 0
        self.folder = path.parent if path else Path(tempfile.gettempdir())

    def declare(self, name: str, shape: tuple[int, ...], dtype: Any, chunk_rows: int | None = None) -> None:
        if self._path is None:
            self.arrays[name] = np.empty(shape, dtype)
            return
        file = LocalFile(str(self._path))
        array = ChunkedArray(file, tuple(shape), np.dtype(dtype), min(chunk_rows or CHUNK_ROWS, shape[0]), self._end)
        self.arrays[name] = array
        self._end = math.ceil((self._end + array.stored_bytes) / 64) * 64

    def write(self, name: str, first_row: int, rows: np.ndarray) -> None:
        if self._path is None:
            self.arrays[name][first_row : first_row + len(rows)] = rows
        else:
            with writing(self.folder, "Or point data.cache_dir, or for `inspect` TMPDIR, at another folder."):
                self.arrays[name].write(first_row, rows)

    def add(self, name: str, array: np.ndarray, chunk_rows: int | None = None) -> None:
        """As one chunk, unless `chunk_rows` is given."""
        self.declare(name, array.shape, array.dtype, chunk_rows or len(array))
        self.write(name, 0, array)

    def finish(self, facts: Mapping[str, Any]) -> Entry:
        """Appends the footer, its CRC32C, and its length."""
        assert self._path is not None
        layout = {name: [a.shape, a.dtype.str, a.chunk_rows, a.offset] for name, a in self.arrays.items()}
        footer = json.dumps({"arrays": layout, "facts": facts}).encode()
        with self._path.open("ab") as file:
            file.write(footer + crc_bytes(footer) + len(footer).to_bytes(4, "little"))
        return Entry(self.arrays, json.loads(footer)["facts"])


def read_entry(path: Path) -> Entry | None:
    """None if the file is absent or its footer is torn."""
    try:
        with path.open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            checksum, length = struct.unpack("<4sI", os.pread(file.fileno(), 8, size - 8))
            footer = os.pread(file.fileno(), min(length, _MOST_FOOTER_BYTES), size - 8 - length)
        if crc_bytes(footer) != checksum:
            return None
        content = json.loads(footer)
    except (OSError, ValueError, struct.error):
        return None
    arrays = {
        name: ChunkedArray(LocalFile(str(path)), tuple(shape), np.dtype(dtype), chunk_rows, offset)
        for name, (shape, dtype, chunk_rows, offset) in content["arrays"].items()
    }
    return Entry(arrays, content["facts"])
