"""The contract for where bytes lie: ranged reads, and the folder of a case."""

import ctypes
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from domino_pipe.errors import DataError

# Fills the buffers, one after another, from an offset on. Gives the number of bytes that there were.
RangedRead = Callable[[int, Sequence[Any]], int]


class Buffers(Sequence[Any]):
    """Pieces of arrays, as the system's vectored calls take them. A view of each would hold the GIL for long.

    Attributes:
        table: (N, 2) uintp: each piece's address and length.
    """

    def __init__(self, table: np.ndarray, owners: Sequence[np.ndarray]) -> None:
        self.table, self._owners = table, owners

    @classmethod
    def of(cls, buffers: Sequence[Any]) -> "Buffers":
        if isinstance(buffers, cls):
            return buffers
        arrays = [np.frombuffer(buffer, np.uint8) for buffer in buffers]
        return cls(np.array([(array.ctypes.data, len(array)) for array in arrays], np.uintp), arrays)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, place: Any) -> Any:
        address, length = self.table[place].tolist()
        return (ctypes.c_ubyte * length).from_address(address)


class DamagedFile(DataError):
    """A file is missing, short, or fails its checksum."""

    path = ""


class ChangedFile(DamagedFile):
    """A file is no longer the one that was opened."""


def damaged(path: object, cause: str, kind: type[DamagedFile] = DamagedFile) -> DamagedFile:
    error = kind(f"{path}: {cause}. Restore this case from a copy, or delete it and run `prepare` again.")
    error.path = str(path)
    return error


class ByteFile(Protocol):
    """One file. Its methods raise OSError where the system does."""

    @property
    def path(self) -> str:
        """Its address, for messages."""

    @property
    def is_remote(self) -> bool:
        """Whether a read takes so long that it pays to `expect` it."""

    def size(self) -> int: ...

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Says that the bytes of each (start, stop) will soon be read."""

    def pinned(self) -> "ByteFile":
        """The file as it is now. Once it has been replaced or changed, reading raises ChangedFile."""

    def opened(self) -> AbstractContextManager[RangedRead]: ...

    def write(self, offset: int, buffers: Sequence[Any]) -> None:
        """Writes the buffers one after another, and makes the file if it is absent."""


class ByteFolder(Protocol):
    """The files of one case."""

    @property
    def scratch(self) -> Path:
        """A local folder with room for a copy of the case."""

    def file(self, name: str) -> ByteFile: ...

    def seal(self, files: Iterable[ByteFile], checksum: str) -> None:
        """Marks the files as finished, in a way that any later write undoes."""

    def is_sealed(self, files: Iterable[ByteFile], checksum: str) -> bool: ...


def read_whole(file: ByteFile) -> bytes:
    content = bytearray(file.size())
    with file.opened() as read:
        length = read(0, [content])
    return bytes(content[:length])
