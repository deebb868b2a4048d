"""Bytes on a local or mounted disk."""

import contextlib
import ctypes
import errno
import functools
import mmap
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.runtime.files import flush_to_disk, put_back, remove, set_aside_name, temporary_name, writing
from domino_pipe.store.bytes import Buffers, ChangedFile, RangedRead, damaged

# Takes a finished folder, and is entered while that is put in its place. It may raise instead, to prevent that.
Turn = Callable[[Path], contextlib.AbstractContextManager[object]]
_BUFFERS_PER_CALL = 1024  # the most that a vectored call takes
_SEAL_PERIOD = 256  # seconds
_preadv = ctypes.CDLL(None, use_errno=True).preadv
_preadv.argtypes, _preadv.restype = (ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_int64), ctypes.c_ssize_t


def _read_vectors(descriptor: int, table: np.ndarray, offset: int) -> int:
    while (length := _preadv(descriptor, table.ctypes.data, len(table), offset)) < 0:
        if (number := ctypes.get_errno()) != errno.EINTR:
            raise OSError(number, os.strerror(number))
    return length


class _State(NamedTuple):
    inode: int
    size: int
    written: int
    changed: int

    @classmethod
    def of(cls, status: os.stat_result) -> "_State":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@dataclass(frozen=True)
class LocalFile:
    """A ByteFile. Nothing stays open between reads."""

    path: str
    pin: _State | None = None
    is_remote = False
    _write_flags = os.O_WRONLY | os.O_CREAT

    def state(self) -> _State:
        return self.pin or _State.of(os.stat(self.path))  # noqa: PTH116, a Path costs more than the call

    def size(self) -> int:
        return self.state().size

    def pinned(self) -> "LocalFile":
        return LocalFile(self.path, self.state())

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        pass

    @contextlib.contextmanager
    def opened(self) -> Iterator[RangedRead]:
        descriptor = os.open(self.path, os.O_RDONLY)

        def read(offset: int, buffers: Sequence[Any]) -> int:
            length, table = 0, Buffers.of(buffers).table
            for first in range(0, len(table), _BUFFERS_PER_CALL):
                length += _read_vectors(descriptor, table[first : first + _BUFFERS_PER_CALL], offset + length)
            return length

        try:
            if self.pin is not None and _State.of(os.fstat(descriptor)) != self.pin:
                raise damaged(self.path, "the file has changed since it was opened", ChangedFile)
            yield read
        finally:
            os.close(descriptor)

    def write(self, offset: int, buffers: Sequence[Any]) -> None:
        views = [memoryview(buffer).cast("B") for buffer in buffers]
        descriptor, done = os.open(self.path, self._write_flags, 0o666), 0
        try:
            while done < len(views):
                written = os.pwritev(descriptor, views[done : done + _BUFFERS_PER_CALL], offset)
                offset += written
                while done < len(views) and written >= len(views[done]):
                    written -= len(views[done])
                    done += 1
                if written:
                    views[done] = views[done][written:]
            self._after_write(descriptor)
        finally:
            os.close(descriptor)

    def mapped(self, offset: int, length: int) -> memoryview:
        """For scattered access, which only the cache needs. Raises ValueError if the file is too short."""
        lead = offset % mmap.ALLOCATIONGRANULARITY
        with Path(self.path).open("rb") as file:
            mapping = mmap.mmap(file.fileno(), lead + length, access=mmap.ACCESS_READ, offset=offset - lead)
        return memoryview(mapping)[lead:]

    def _after_write(self, descriptor: int) -> None:
        pass


class _NewFile(LocalFile):
    """A file of a folder that is being written. It is made once, so that if it is removed it stays missing."""

    _write_flags = os.O_WRONLY


class _DurableFile(_NewFile):
    def _after_write(self, descriptor: int) -> None:
        if hasattr(os, "posix_fadvise"):  # starts the write-back now, so that the final fsync finds little to do
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True)
class LocalFolder:
    """A ByteFolder. It appears by a rename, and its seal is one timestamp that follows from the checksum."""

    scratch: Path
    _file_type: type[LocalFile] = LocalFile

    @classmethod
    def for_writing(cls, path: Path, is_durable: bool) -> "LocalFolder":
        path.mkdir(parents=True)
        return cls(path, _DurableFile if is_durable else _NewFile)

    @functools.cached_property
    def _absolute(self) -> str:
        return str(self.scratch.absolute())

    def file(self, name: str) -> LocalFile:
        file = self._file_type(f"{self._absolute}/{name}")
        if isinstance(file, _NewFile):
            Path(file.path).parent.mkdir(parents=True, exist_ok=True)
            Path(file.path).touch()
        return file

    @contextlib.contextmanager
    def replacement(self, turn: Turn = contextlib.nullcontext) -> Iterator["LocalFolder"]:
        """An empty folder that takes this one's place if the block succeeds."""
        path = self.scratch
        temporary, older = temporary_name(path), set_aside_name(path)
        try:
            with writing(path):
                yield LocalFolder.for_writing(temporary, is_durable=True)
                for file in filter(Path.is_file, temporary.rglob("*")):
                    flush_to_disk(file)
                with turn(temporary):
                    try:
                        if path.exists():
                            path.rename(older)
                        temporary.rename(path)
                    finally:
                        put_back(older)
        finally:
            remove(temporary)
            if path.exists():
                remove(older)

    def seal(self, files: Iterable[Any], checksum: str) -> None:
        now = int(time.time())
        moment = now - (now - _seal_phase(checksum)) % _SEAL_PERIOD
        for file in files:
            os.utime(file.path, (moment, moment))

    def is_sealed(self, files: Iterable[Any], checksum: str) -> bool:
        moments = {file.state().written for file in files}
        return len(moments) == 1 and moments.pop() % (_SEAL_PERIOD * 10**9) == _seal_phase(checksum) * 10**9


def _seal_phase(checksum: str) -> int:
    return int(checksum[:8], 16) % _SEAL_PERIOD
