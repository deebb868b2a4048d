"""The Bytes contract: ranged reads from a file, wherever it lies, and the one check of the chunks that they give."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.kernels.cpu.checksums import chunk_checksums

CRC_BYTES = 4
Read = tuple[int, Sequence[memoryview]]  # an offset, and the byte buffers to fill from there on, one after another


class ByteFile(Protocol):
    """One file, on a disk or in a bucket.

    It holds nothing open between calls. So threads may share it, it works in a forked child, and it can be pickled.
    """

    @property
    def path(self) -> str:
        """Its address, for messages."""

    def read(self, reads: Sequence[Read]) -> None:
        """Fills the buffers. Those that lie beyond the end of the file stay as they were.

        Raises:
            OSError: The system cannot read the file.
            DataError: The file is no longer the one that was opened (ChangedFile), or a server has failed.
        """

    def prefetch(self, ranges: Iterable[tuple[int, int]]) -> None:
        """A hint that the bytes of each (start, stop) will soon be read. It does not wait for them."""

    def write(self, offset: int, buffers: Sequence[bytes | memoryview]) -> None:
        """Writes the byte buffers one after another. Threads may write different ranges at once.

        Raises:
            OSError: The disk is full, or the file is read-only, as it is in a bucket.
        """


class DamagedFile(DataError):
    """A file is missing, short, or fails its checksum."""

    path = ""


class ChangedFile(DamagedFile):
    """A file is no longer the one that was opened. Opening its case again may cure that."""


def damaged(path: object, cause: str, kind: type[DamagedFile] = DamagedFile) -> DamagedFile:
    error = kind(f"{path}: {cause}. Restore this case from a copy, or delete it and run `prepare` again.")
    error.path = str(path)
    return error


def broken_chunks(chunks: np.ndarray, checksums: np.ndarray) -> list[int]:
    """The rows of `chunks` (N, B) whose CRC32C is not their row of `checksums` (N, 4). Both are uint8."""
    return np.flatnonzero(chunk_checksums(chunks) != checksums.view("<u4")[:, 0]).tolist()
