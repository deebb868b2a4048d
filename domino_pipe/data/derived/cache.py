"""The derived cache: disposable files, each named by its source's fingerprint and the settings that shaped it.

Nothing is locked. An entry appears by a rename; a memo's blocks are written in place, where two writers write the
same bytes and a torn block fails its checksum and is made again.
"""

import atexit
import contextlib
import errno
import functools
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.errors import warn
from domino_pipe.runtime.files import atomic_path, remove, sweep, writing
from domino_pipe.runtime.memory import release_freed_memory
from domino_pipe.store.chunks import CHUNK_ROWS, CRC_BYTES, ChunkedArray, Span, crc_bytes, damaged, write_chunks
from domino_pipe.store.description import digest

_LAYOUT_VERSION = 2  # part of every key: raise it when an entry's content changes
_REMEDY = "Or point data.cache_dir at another folder."
MOST_MAPPINGS = 20  # the trees and cells of two cases
_FOOTER_GUESS = 1 << 14


@dataclass(eq=False)
class Entry:
    """Named arrays and plain facts."""

    arrays: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    verified: set[str] = field(default_factory=set)

    def whole(self, name: str) -> np.ndarray:
        """An array that was added whole."""
        array = self.arrays[name]
        if isinstance(array, np.ndarray):
            return array
        with contextlib.suppress(FileNotFoundError):  # a mapping outlives its file, but not a cut in it
            if Path(array.path).stat().st_size < array.offset + array.stored_bytes:
                raise damaged(array.path, "the file is cut short")
        return _mapped(self, name)


@functools.lru_cache(maxsize=MOST_MAPPINGS)
def _mapped(entry: Entry, name: str) -> np.ndarray:
    """The last few stay mapped: a new mapping pays a page fault for each scattered row."""
    mapped = entry.arrays[name].mapped(verify=name not in entry.verified)
    entry.verified.add(name)
    return mapped


class EntryWriter:
    """Fills an entry: in memory, or in the file `path`."""

    def __init__(self, path: Path | None = None) -> None:
        self.entry, self._path, self._end = Entry(), path, 0
        self.folder = path.parent if path else Path(tempfile.gettempdir())

    def declare(self, name: str, shape: tuple[int, ...], dtype: Any, chunk_rows: int = CHUNK_ROWS) -> None:
        if self._path is None:
            self.entry.arrays[name] = np.empty(shape, dtype)
            return
        array = ChunkedArray(str(self._path), tuple(shape), np.dtype(dtype), min(chunk_rows, shape[0]), self._end)
        self.entry.arrays[name], self._end = array, -(-(self._end + array.stored_bytes) // 64) * 64

    def write(self, name: str, first_row: int, rows: np.ndarray) -> None:
        if self._path is None:
            self.entry.arrays[name][first_row : first_row + len(rows)] = rows
            return
        with _opened_to_write(self._path) as descriptor:
            write_chunks(descriptor, self.entry.arrays[name], first_row, rows)

    def add(self, name: str, array: np.ndarray, chunk_rows: int | None = None) -> None:
        """As one chunk, which can be mapped, unless `chunk_rows` is given."""
        self.declare(name, array.shape, array.dtype, chunk_rows or len(array))
        self.write(name, 0, array)

    def finish(self, facts: dict[str, Any], path: Path) -> Entry:
        """Appends the footer, and returns the entry as it will be once its file is renamed to `path`."""
        arrays = self.entry.arrays
        layout = {name: [a.shape, a.dtype.str, a.chunk_rows, a.offset] for name, a in arrays.items()}
        footer = json.dumps({"arrays": layout, "facts": facts}).encode()
        with Path(self._path or path).open("ab") as file:
            file.write(footer + crc_bytes(footer) + len(footer).to_bytes(4, "little"))
        return Entry(
            {name: replace(array, path=str(path)) for name, array in arrays.items()}, json.loads(footer)["facts"]
        )


@contextlib.contextmanager
def _opened_to_write(path: Path | str) -> Iterator[int]:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _read_entry(path: Path) -> Entry | None:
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
        name: ChunkedArray(str(path), tuple(shape), np.dtype(dtype), chunk_rows, offset)
        for name, (shape, dtype, chunk_rows, offset) in content["arrays"].items()
    }
    return Entry(arrays, content["facts"])


Builder = Callable[[EntryWriter], dict[str, Any]]


class Cache:
    """With no folder, entries live in memory and rows are not remembered."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._overflow: Path | None = None  # takes the writes when `folder` is read-only
        self._damaged: set[str] = set()

    def entry(self, fingerprint: str, kind: str, settings: Any, build: Builder) -> Entry:
        """The entry, which `build` fills and describes if it is absent."""
        if self.folder is None:
            writer = EntryWriter()
            facts = build(writer)
            return Entry(writer.entry.arrays, facts)
        name = _file_name(fingerprint, kind, settings)
        for folder in filter(None, (self.folder, self._overflow)):
            if str(folder / name) not in self._damaged and (entry := _read_entry(folder / name)) is not None:
                return entry
        path = self.writable(name)
        sweep(path.parent)
        with atomic_path(path, durable=False, remedy=_REMEDY) as temporary:
            writer = EntryWriter(temporary)
            entry = writer.finish(build(writer), path)
        self._damaged.discard(str(path))
        if sum(array.stored_bytes for array in entry.arrays.values()) > 1 << 20:
            release_freed_memory()
        return entry

    def memo(self, fingerprint: str, kind: str, settings: Any, shape: tuple[int, int], block_rows: int) -> "RowMemo":
        name = _file_name(fingerprint, kind, settings)
        return RowMemo(
            self, name, ChunkedArray(str((self.folder or Path()) / name), shape, np.dtype("<f4"), block_rows)
        )

    def discard(self, path: str) -> bool:
        """Marks a damaged file to be made again. False if it is not ours, and so cannot be."""
        if not {self.folder, self._overflow} & set(Path(path).parents):
            return False
        self._damaged.add(path)
        return True

    def writable(self, name: str) -> Path:
        """Where to write the file `name`: in the cache, or if that is read-only, in a folder that ends with this
        process."""
        assert self.folder is not None
        path = self.folder / name
        with writing(path, _REMEDY):
            if self._overflow is None:
                try:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    if all(os.access(item, os.W_OK) for item in (path.parent, path) if item.exists()):
                        return path
                except OSError as error:
                    if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                        raise
                self._overflow = Path(tempfile.mkdtemp(prefix="domino_pipe-cache-"))
                atexit.register(remove, self._overflow)
                warn(
                    f"{self.folder} is read-only, so what it lacks is kept for this run alone. "
                    "Point data.cache_dir at a writable folder."
                )
            (self._overflow / name).parent.mkdir(parents=True, exist_ok=True)
        return self._overflow / name


def _file_name(fingerprint: str, kind: str, settings: Any) -> str:
    return f"{fingerprint[:24]}/{kind}-{digest([_LAYOUT_VERSION, settings])[:16]}"


class RowMemo:
    """Per-row results, worked out by blocks as they are first asked for."""

    def __init__(self, cache: Cache, name: str, array: ChunkedArray) -> None:
        self._cache, self._name, self._array = cache, name, array
        self._spare: ChunkedArray | None = None  # where new blocks go, if not beside the old ones

    def read(self, spans: list[Span], compute: Callable[[list[Span]], np.ndarray]) -> list[np.ndarray]:
        """The rows of each span. `compute` gives the rows of the spans that it is passed, joined."""
        if self._cache.folder is None:
            return [compute([span]) for span in spans]
        size, count = self._array.chunk_rows, len(self._array)

        def make(numbers: list[int]) -> np.ndarray:
            runs = joined_spans((number * size, min((number + 1) * size, count)) for number in numbers)
            rows = compute(runs)
            self._write(runs, rows)
            whole = np.pad(rows, ((0, -len(rows) % size), (0, 0))) if len(rows) % size else rows
            return whole.reshape(len(numbers), size, -1)

        def find_or_make(numbers: list[int]) -> np.ndarray:
            if self._spare is None:
                return make(numbers)
            return np.stack(self._spare.read([(number * size, (number + 1) * size) for number in numbers], make))

        return self._array.read(spans, find_or_make)

    def _write(self, runs: list[Span], rows: np.ndarray) -> None:
        path = self._cache.writable(self._name)
        if str(path) != self._array.path:
            self._spare = replace(self._array, path=str(path))
        with writing(path, _REMEDY), _opened_to_write(path) as descriptor:
            for start, stop in runs:
                write_chunks(descriptor, self._array, start, rows[: stop - start])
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
