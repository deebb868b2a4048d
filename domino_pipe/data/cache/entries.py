"""One entry of the cache: named arrays, then a footer with their places and some plain facts."""

import contextlib
import functools
import json
import math
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.kernels.cpu.checksums import chunk_checksums
from domino_pipe.runtime.files import writing
from domino_pipe.store.bytes import DamagedFile, damaged
from domino_pipe.store.chunks import CHUNK_ROWS, CRC_BYTES, ChunkedArray, Repair, Span, crc_bytes
from domino_pipe.store.local import LocalFile

MOST_MAPPINGS = 20  # the trees and cells of two cases
_FOOTER_GUESS = 1 << 14
Result = TypeVar("Result")
# Makes an entry's file again, and gives what the reading that it is passed gives of the new entry.
Rebuild = Callable[[Callable[["Entry"], Any]], Any]


@dataclass(frozen=True)
class _RebuiltArray(ChunkedArray):
    """An entry's array, whose reader never notices that its file was removed or damaged."""

    name: str = ""
    rebuild: Rebuild | None = field(default=None, compare=False)

    def read(self, spans: Sequence[Span], repair: Repair | None = None) -> list[np.ndarray]:
        return self._reading(lambda array: ChunkedArray.read(array, spans, repair))

    def read_into(self, target: np.ndarray, start: int = 0) -> None:
        self._reading(lambda array: ChunkedArray.read_into(array, target, start))

    def _reading(self, read: Callable[[ChunkedArray], Result]) -> Result:
        try:
            return read(self)
        except DamagedFile:
            if self.rebuild is None:
                raise
        return self.rebuild(lambda entry: read(entry.arrays[self.name]))

    def __getstate__(self) -> dict[str, Any]:
        """A builder cannot be pickled. A copy raises DamagedFile instead, at which a dataset opens the case anew."""
        return self.__dict__ | {"rebuild": None}


@dataclass(eq=False)
class Entry:
    """Named arrays and plain facts."""

    arrays: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    verified: dict[str, object] = field(default_factory=dict)  # by array: the version of its file that was checked

    def kept_at(self, path: Path, rebuild: Rebuild) -> "Entry":
        """The same entry in the file `path`. It calls `rebuild` when it finds that gone or damaged."""
        file = LocalFile(str(path))
        arrays = {
            name: _RebuiltArray(file, a.shape, a.dtype, a.chunk_rows, a.offset, name=name, rebuild=rebuild)
            for name, a in self.arrays.items()
        }
        return Entry(arrays, self.facts)

    def chunks(self, name: str) -> np.ndarray:
        """An array as (chunks, rows of a chunk, ...), mapped for scattered access."""
        array = self.arrays[name]
        if isinstance(array, np.ndarray):
            return array[None]
        try:
            version = self.verified.get(name)
            with contextlib.suppress(FileNotFoundError):  # a mapping outlives its file, but not a change in it
                state = array.file.state()
                version = state.inode, state.size, state.written
            return _mapped(self, name, version)
        except DamagedFile:
            if getattr(array, "rebuild", None) is None:
                raise
        return array.rebuild(lambda entry: entry.chunks(name))

    def whole(self, name: str) -> np.ndarray:
        """An array that was added as one chunk, mapped."""
        return self.chunks(name)[0]


@functools.lru_cache(maxsize=MOST_MAPPINGS)
def _mapped(entry: Entry, name: str, version: object) -> np.ndarray:
    """The last few stay mapped: a new mapping pays a page fault for each scattered row."""
    array = entry.arrays[name]
    try:
        memory = array.file.mapped(array.offset, array.stored_bytes)
    except (FileNotFoundError, ValueError):
        raise damaged(array.file.path, "the file is missing or cut short") from None
    except OSError as error:
        raise DataError(
            f"{array.file.path}: cannot be mapped ({error.strerror}). Raise the memory limit, or check the disk."
        ) from None
    records = np.frombuffer(memory, np.uint8).reshape(array.chunk_count, -1)
    if version is None or entry.verified.get(name) != version:
        stored = records[:, -CRC_BYTES:].view("<u4")[:, 0]
        if (chunk_checksums(records, array.chunk_bytes, records.shape[1]) != stored).any():
            raise damaged(array.file.path, "an array fails its checksum")
    entry.verified[name] = version
    return records[:, :-CRC_BYTES].view(array.dtype).reshape(-1, array.chunk_rows, *array.shape[1:])


class EntryWriter:
    """Fills an entry: in memory, or in the file `path`."""

    def __init__(self, path: Path | None = None) -> None:
        self.entry, self._path, self._end = Entry(), path, 0
        self.folder = path.parent if path else Path(tempfile.gettempdir())

    @property
    def arrays(self) -> dict[str, Any]:
        return self.entry.arrays

    def declare(self, name: str, shape: tuple[int, ...], dtype: Any, chunk_rows: int | None = None) -> None:
        if self._path is None:
            self.entry.arrays[name] = np.empty(shape, dtype)
            return
        file = LocalFile(str(self._path))
        array = ChunkedArray(file, tuple(shape), np.dtype(dtype), min(chunk_rows or CHUNK_ROWS, shape[0]), self._end)
        self.entry.arrays[name] = array
        self._end = math.ceil((self._end + array.stored_bytes) / 64) * 64

    def write(self, name: str, first_row: int, rows: np.ndarray) -> None:
        if self._path is None:
            self.entry.arrays[name][first_row : first_row + len(rows)] = rows
        else:
            with writing(self.folder, "Or point data.cache_dir, or for `inspect` TMPDIR, at another folder."):
                self.entry.arrays[name].write(first_row, rows)

    def add(self, name: str, array: np.ndarray, chunk_rows: int | None = None) -> None:
        """As one chunk, unless `chunk_rows` is given."""
        self.declare(name, array.shape, array.dtype, chunk_rows or len(array))
        self.write(name, 0, array)

    def finish(self, facts: dict[str, Any]) -> Entry:
        """Appends the footer."""
        assert self._path is not None
        arrays = self.entry.arrays
        layout = {name: [a.shape, a.dtype.str, a.chunk_rows, a.offset] for name, a in arrays.items()}
        footer = json.dumps({"arrays": layout, "facts": facts}).encode()
        with self._path.open("ab") as file:
            file.write(footer + crc_bytes(footer) + len(footer).to_bytes(4, "little"))
        return Entry(arrays, json.loads(footer)["facts"])


def read_entry(path: Path) -> Entry | None:
    """None if the file is absent or its footer is torn."""
    try:
        with path.open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            tail = os.pread(file.fileno(), _FOOTER_GUESS, max(size - _FOOTER_GUESS, 0))
            length = int.from_bytes(tail[-4:], "little") + CRC_BYTES + 4
            if len(tail) < length <= min(size, 1 << 26):
                tail = os.pread(file.fileno(), length, size - length)
        footer = tail[-length:-8]
        if crc_bytes(footer) != tail[-8:-4]:
            return None
        content = json.loads(footer)
    except (OSError, ValueError):
        return None
    arrays = {
        name: ChunkedArray(LocalFile(str(path)), tuple(shape), np.dtype(dtype), chunk_rows, offset)
        for name, (shape, dtype, chunk_rows, offset) in content["arrays"].items()
    }
    return Entry(arrays, content["facts"])
