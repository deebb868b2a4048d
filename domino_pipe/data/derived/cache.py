"""The derived cache: disposable files, each named by its source's fingerprint and the settings that shaped it.

Nothing is locked. An entry appears by a rename; a memo's blocks are written in place, where two writers write the
same bytes and a torn block fails its checksum and is made again.
"""

import atexit
import errno
import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.data.derived.entries import Entry, EntryWriter, read_entry
from domino_pipe.data.derived.memo import REMEDY, RowMemo
from domino_pipe.errors import warn
from domino_pipe.runtime.files import remove, sweep, temporary_name, writing
from domino_pipe.runtime.memory import release_freed_memory
from domino_pipe.store.chunks import ChunkedArray
from domino_pipe.store.description import digest
from domino_pipe.store.fetched import FetchedBlocks, note_use
from domino_pipe.store.local import LocalFile

_LAYOUT_VERSION = 3  # part of every key: raise it when an entry's content changes


Builder = Callable[[EntryWriter], dict[str, Any]]


class Cache:
    """With no folder, entries live in memory and rows are not remembered."""

    def __init__(self, folder: Path | None, fetched_gb: float = 0.0) -> None:
        self.folder, self.fetched = folder, FetchedBlocks(folder, fetched_gb * 1e9)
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
            entry = None if str(folder / name) in self._damaged else read_entry(folder / name)
            if entry is not None:
                note_use(folder / name)
                return entry
        path = self.writable(name)
        sweep(path.parent)
        temporary = temporary_name(path)
        try:
            with writing(path, REMEDY):
                writer = EntryWriter(temporary)
                entry = writer.finish(build(writer), path)
                # The first to finish wins: replacing a file that another host has mapped would crash that one.
                if str(path) in self._damaged or read_entry(path) is None:
                    temporary.replace(path)
        finally:
            remove(temporary)
        self._damaged.discard(str(path))
        if sum(array.stored_bytes for array in entry.arrays.values()) > 1 << 20:
            release_freed_memory()
        return entry

    def memo(self, fingerprint: str, kind: str, settings: Any, shape: tuple[int, int], block_rows: int) -> RowMemo:
        """Float32 rows, of which `block_rows` are worked out at a time."""
        if self.folder is None:
            return RowMemo(None, Path)
        name = _file_name(fingerprint, kind, settings)
        note_use(self.folder / name)
        array = ChunkedArray(LocalFile(str(self.folder / name)), shape, np.dtype("<f4"), block_rows)
        return RowMemo(array, functools.partial(self.writable, name))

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
        with writing(path, REMEDY):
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
