"""One binary array of a VTK XML file, of which any rows can be read: base64 or raw, plain or in compressed blocks."""

import lzma
from collections.abc import Callable
from typing import Any, NamedTuple

import deflate
import lz4.block
import numpy as np
import pybase64

from domino_pipe.errors import DataError
from domino_pipe.ingest.formats.vtk.segments import JoinedFile
from domino_pipe.runtime.threads import parallel_ranges

Decompressor = Callable[[Any, int], Any]  # takes a block, and its true size
DECOMPRESSORS: dict[str, Decompressor] = {
    "vtkZLibDataCompressor": deflate.zlib_decompress,
    "vtkLZ4DataCompressor": lambda block, size: lz4.block.decompress(block, uncompressed_size=size),
    "vtkLZMADataCompressor": lambda block, size: lzma.LZMADecompressor(memlimit=1 << 28).decompress(block, size + 1),
}
_CODEC_ERRORS = (ValueError, deflate.DeflateError, lz4.block.LZ4BlockError, lzma.LZMAError)
_STEP_BYTES = 3 << 16  # are decoded at once, and so stay in the processor's cache
_THREAD_BYTES = 1 << 23
_LARGEST_BLOCK = 1 << 24  # a block is decompressed whole for any row of it


class NotStreamable(Exception):
    """The file is in a form that is left to VTK, which also judges whether it is corrupt."""


class Encoding(NamedTuple):
    """What holds for all of a file's arrays."""

    word: np.dtype  # of an array's header
    decompress: Decompressor | None
    is_base64: bool = True


class EncodedBytes:
    """The bytes of the array whose header begins at `origin`.

    Attributes:
        size: How many there are.
        end: Where the array ends in the file.
    """

    def __init__(self, file: JoinedFile, origin: int, encoding: Encoding) -> None:
        self.file, self._origin, self._encoding, self._skipped = file, origin, encoding, 0
        if encoding.decompress is None:
            (self.size,) = self._words(1).tolist()
            header = file.read(origin, self._encoded_length(encoding.word.itemsize))
            if encoding.is_base64 and header.endswith(b"="):  # some writers encode it apart from the values
                self._origin += len(header)
            else:
                self._skipped = encoding.word.itemsize
            self.end = self._origin + self._encoded_length(self._skipped + self.size)
        else:
            self._read_table_of_blocks()
        if self.end > file.size:
            raise NotStreamable

    def read_into(self, target: np.ndarray, start: int) -> None:
        """Fills bytes (N,) with those from `start` on. Raises a codec's error for corrupt ones."""
        if self._encoding.decompress is not None:
            return self._decompress_into(target.data, start, self._encoding.decompress)
        for done in range(0, len(target), _STEP_BYTES):
            length = min(_STEP_BYTES, len(target) - done)
            target.data[done : done + length] = self._stored(self._skipped + start + done, length)

    def _read_table_of_blocks(self) -> None:
        """The header is encoded apart from the blocks that follow it."""
        count, self._block_size, last_size = self._words(3).tolist()
        if count and not last_size <= self._block_size <= _LARGEST_BLOCK:
            raise NotStreamable
        lengths = self._words(3 + count)[3:]
        if count and not 0 < lengths.min() <= lengths.max() <= 2 * _LARGEST_BLOCK:
            raise NotStreamable
        self._block_starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        self.size = (count - 1) * self._block_size + (last_size or self._block_size) if count else 0
        self._origin += self._encoded_length((3 + count) * self._encoding.word.itemsize)
        self.end = self._origin + self._encoded_length(int(self._block_starts[-1]))

    def _decompress_into(self, target: memoryview, start: int, decompress: Decompressor) -> None:
        size, stop = self._block_size, start + len(target)
        end, at_once = -(-stop // size), max(4 * _STEP_BYTES // size, 1)
        for first in range(start // size, end, at_once):
            edges = self._block_starts[first : min(first + at_once, end) + 1].tolist()
            stored = self._stored(edges[0], edges[-1] - edges[0])
            for low, a, b in zip(range(first * size, stop, size), edges, edges[1:], strict=False):
                length = min(size, self.size - low)
                block = memoryview(decompress(stored[a - edges[0] : b - edges[0]], length))
                if len(block) != length:
                    raise ValueError("a block has the wrong size")
                target[max(low - start, 0) : low + length - start] = block[max(start - low, 0) : stop - low]

    def _words(self, count: int) -> np.ndarray:
        length = count * self._encoding.word.itemsize
        if length > min(self.file.size, 1 << 28):
            raise NotStreamable
        try:
            return np.frombuffer(self._stored(0, length), self._encoding.word)
        except ValueError:
            raise NotStreamable from None

    def _stored(self, start: int, length: int) -> memoryview:
        """Bytes as they were before any base64."""
        if self._encoding.is_base64:
            group, skipped = divmod(start, 3)
            text = self.file.read(self._origin + 4 * group, self._encoded_length(skipped + length))
            found = memoryview(pybase64.b64decode(text, validate=True))[skipped : skipped + length]
        else:
            found = memoryview(self.file.read(self._origin + start, length))
        if len(found) < length:
            raise ValueError("it ends early")
        return found

    def _encoded_length(self, length: int) -> int:
        return 4 * -(-length // 3) if self._encoding.is_base64 else length


class XmlArray:
    """Rows (N,) or (N, C), in the machine's byte order. Several threads may slice it at once."""

    def __init__(self, name: str, content: EncodedBytes, stored_type: np.dtype, width: int) -> None:
        self.name, self._content, self._stored_type = name, content, stored_type
        self.dtype, self._row_bytes = stored_type.newbyteorder("="), width * stored_type.itemsize
        count, rest = divmod(content.size, self._row_bytes)
        if rest:
            raise NotStreamable
        self.shape = (count,) if width == 1 else (count, width)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(len(self))
        values = np.empty((max(stop - start, 0), *self.shape[1:]), self._stored_type)
        target, first = values.reshape(-1).view(np.uint8), start * self._row_bytes
        try:
            parallel_ranges(lambda a, b: self._content.read_into(target[a:b], first + a), len(target), _THREAD_BYTES)
        except DataError:
            raise
        except _CODEC_ERRORS as error:
            raise DataError(
                f"{self._content.file.name}: it is truncated or corrupt ('{self.name}': {error}). "
                "Copy or export it again."
            ) from None
        return values.astype(self.dtype, copy=False)
