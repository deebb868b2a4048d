"""The derived cache: disposable files, each named by its source's fingerprint and the settings that shaped it.

Nothing is locked. An entry appears by a rename; a row cache's blocks are written in place, where two writers write the
same bytes and a torn block fails its checksum and is made again.
"""

import atexit
import contextlib
import errno
import functools
import math
import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from domino_pipe.data.cache.entries import Entry, EntryWriter, read_entry
from domino_pipe.data.cache.row_cache import REMEDY, RowCache
from domino_pipe.errors import DataError, warn
from domino_pipe.runtime.files import remove, remove_stale_temporaries, temporary_name, writing
from domino_pipe.runtime.memory import release_freed_memory
from domino_pipe.store.bytes import DamagedFile
from domino_pipe.store.chunks import ChunkedArray
from domino_pipe.store.description import digest
from domino_pipe.store.local import LocalFile
from domino_pipe.store.remote.block_cache import BlockCache, note_use

_LAYOUT_VERSION = 5  # part of every key: raise it when an entry's content changes
_ATTEMPTS = 4
_rebuilding: dict[str, threading.Lock] = defaultdict(threading.Lock)  # by entry
os.register_at_fork(after_in_child=_rebuilding.clear)

Builder = Callable[[EntryWriter], Mapping[str, Any]]
Result = TypeVar("Result")


class Cache:
    """Threads, forked children and other jobs may share its folder, and it can be pickled.

    With no folder, entries live in memory, and per-row results are not kept.
    """

    def __init__(self, folder: Path | None, fetched_gb: float = 0.0) -> None:
        self.folder, self.blocks = folder, BlockCache(folder, fetched_gb * 1e9) if folder else None
        self._overflow: Path | None = None  # takes the writes when `folder` is read-only

    def entry(self, fingerprint: str, kind: str, settings: Any, build: Builder) -> Entry:
        """The entry, which `build` fills and describes if it is absent, and again if it is lost while in use.

        The entry keeps `build` for that, so `build` must not hold on to anything large.
        """
        if self.folder is None:
            writer = EntryWriter()
            facts = build(writer)
            return Entry(writer.arrays, dict(facts))
        name = _file_name(fingerprint, kind, settings)
        path, entry = next(self._found(name), None) or self._built(name, build, lambda entry: entry)
        return entry.kept_at(path, functools.partial(self._read_rebuilt, name, build))

    def has(self, fingerprint: str, kind: str, settings: Any) -> bool:
        return self.folder is not None and any(self._found(_file_name(fingerprint, kind, settings)))

    def bytes_of(self, fingerprint: str) -> float:
        """The room that a case's entries take. It is infinite where no further entry can be kept."""
        if self.folder is None or self._overflow is not None or not os.access(self.folder, os.W_OK):
            return math.inf
        total = 0
        for path in (self.folder / fingerprint[:24]).glob("*"):
            with contextlib.suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def _found(self, name: str) -> Iterator[tuple[Path, Entry]]:
        for folder in filter(None, (self.folder, self._overflow)):
            if entry := read_entry(folder / name):
                note_use(folder / name)
                yield folder / name, entry

    def _read_rebuilt(self, name: str, build: Builder, read: Callable[[Entry], Result]) -> Result:
        with _rebuilding[name]:  # threads that miss it together build it once
            found = list(self._found(name))
            for _, entry in reversed(found):
                with contextlib.suppress(DamagedFile):
                    return read(entry)
            return self._built(name, build, read, replaces=bool(found))[1]

    def _built(
        self, name: str, build: Builder, read: Callable[[Entry], Result], replaces: bool = False
    ) -> tuple[Path, Result]:
        """The entry is read before it takes its name, since from then on another job may remove it."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            path = self.writable(name)
            remove_stale_temporaries(path.parent)
            temporary = temporary_name(path)
            try:
                with writing(path, REMEDY):
                    writer = EntryWriter(temporary)
                    entry = writer.finish(build(writer))
                    result = read(entry)
                    # The first to finish wins: replacing a file that another host has mapped would crash that one.
                    if replaces or read_entry(path) is None:
                        temporary.replace(path)
                break
            except DataError as error:
                is_spoilt = isinstance(error, DamagedFile) and error.path == str(temporary)
                if not is_spoilt and not isinstance(error.__context__, FileNotFoundError):
                    raise
                if not attempts_left:
                    cause = f"{path}: this cache file keeps being removed or damaged. Check the disk. {REMEDY}"
                    raise DataError(cause) if is_spoilt else error from None
            finally:
                remove(temporary)
        if sum(array.stored_bytes for array in entry.arrays.values()) > 1 << 20:
            release_freed_memory()
        return path, result

    def row_cache(
        self, fingerprint: str, kind: str, settings: Any, shape: tuple[int, int], block_rows: int
    ) -> RowCache:
        """Float32 rows, of which `block_rows` are worked out at a time."""
        if self.folder is None:
            return RowCache(None, Path)
        name = _file_name(fingerprint, kind, settings)
        note_use(self.folder / name)
        array = ChunkedArray(LocalFile(str(self.folder / name)), shape, np.dtype("<f4"), block_rows)
        return RowCache(array, functools.partial(self.writable, name))

    def writable(self, name: str) -> Path:
        """Where to write the file `name`: in the cache, or if that is read-only, in a folder that ends with this
        process."""
        assert self.folder is not None
        path = self.folder / name
        with writing(path, REMEDY):
            if self._overflow is None:
                try:
                    with contextlib.suppress(FileNotFoundError, FileExistsError):  # it is being removed
                        path.parent.mkdir(parents=True, exist_ok=True)
                    if all(os.access(item, os.W_OK) or not item.exists() for item in (path.parent, path)):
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
