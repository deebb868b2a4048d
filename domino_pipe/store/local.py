"""Bytes on a local or mounted disk."""

import contextlib
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from domino_pipe.runtime.files import flush_to_disk, put_back, remove, set_aside_name, temporary_name, writing
from domino_pipe.store.bytes import ChangedFile, Read, damaged

# Takes a finished folder, and gives a context in which that is put in its place. It raises to prevent the replacement.
Turn = Callable[[Path], contextlib.AbstractContextManager[object]]
_BUFFERS_PER_CALL = 1024  # the most that a vectored call takes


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
    """A ByteFile."""

    path: str
    pin: _State | None = None
    write_flags: int = os.O_WRONLY | os.O_CREAT
    is_durable: bool = False  # whether an fsync will follow its writes

    def state(self) -> _State:
        return self.pin or _State.of(os.stat(self.path))  # noqa: PTH116, a Path costs more than the call

    def pinned(self) -> "LocalFile":
        """The file as it is now. Once it has been replaced or changed, reading raises ChangedFile."""
        return LocalFile(self.path, self.state())

    def read(self, reads: Sequence[Read]) -> None:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            if self.pin is not None and _State.of(os.fstat(descriptor)) != self.pin:
                raise damaged(self.path, "the file has changed since it was opened", ChangedFile)
            for offset, buffers in reads:
                for first in range(0, len(buffers), _BUFFERS_PER_CALL):
                    offset += os.preadv(descriptor, buffers[first : first + _BUFFERS_PER_CALL], offset)
        finally:
            os.close(descriptor)

    def prefetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        """The system's own read-ahead is enough."""

    def write(self, offset: int, buffers: Sequence[bytes | memoryview]) -> None:
        descriptor = os.open(self.path, self.write_flags, 0o666)
        try:
            write_all(descriptor, offset, buffers)
            if self.is_durable and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)  # starts now what the fsync would wait for
        finally:
            os.close(descriptor)


def write_all(descriptor: int, offset: int, buffers: Sequence[bytes | memoryview]) -> None:
    """Writes the byte buffers one after another. A single call may write only a part of them."""
    left = deque(buffers)
    while left:
        written = os.pwritev(descriptor, list(itertools.islice(left, _BUFFERS_PER_CALL)), offset)
        offset += written
        while left and written >= len(left[0]):
            written -= len(left.popleft())
        if written:
            left[0] = left[0][written:]


@dataclass(frozen=True)
class LocalFolder:
    """A folder to write. One that is only built to be uploaded need not be durable."""

    scratch: Path
    is_durable: bool = True

    def new_file(self, name: str) -> LocalFile:
        """It is made here and not by a write, so that if it is removed it stays missing."""
        path = self.scratch.absolute() / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return LocalFile(str(path), write_flags=os.O_WRONLY, is_durable=self.is_durable)

    @contextlib.contextmanager
    def replacement(self, turn: Turn = contextlib.nullcontext) -> Iterator["LocalFolder"]:
        """An empty folder that takes this one's place if the block succeeds."""
        path = self.scratch
        temporary, older = temporary_name(path), set_aside_name(path)
        try:
            with writing(path):
                temporary.mkdir(parents=True)
                yield LocalFolder(temporary)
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
