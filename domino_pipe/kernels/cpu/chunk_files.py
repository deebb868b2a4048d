"""Reads checksummed chunks from within a kernel, through Linux's own calls. `store/chunks.py` describes the layout.

A read only says whether it succeeded. Python then reads the same rows again, and repairs them or names the fault.
"""

import ctypes
import os
from typing import Any

import numpy as np
from numba import types

from domino_pipe.kernels.cpu.checksums import HAS_CRC_INSTRUCTION, checksums_of
from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.simd import array_at

CAN_READ = HAS_CRC_INSTRUCTION and hasattr(ctypes.CDLL(None), "statx")
UNPINNED = -1  # as `size`: the file may have changed since it was opened
# `path` is the address of a C string. The next four are the file's state, with times in nanoseconds.
FILE_FIELDS = [
    *(("path", "i8"), ("inode", "u8"), ("size", "i8"), ("written", "i8"), ("changed", "i8")),
    *(("offset", "i8"), ("rows", "i8"), ("chunk_rows", "i8"), ("row_bytes", "i8")),
]

_INT, _LONG, _POINTER = types.intc, types.int64, types.voidptr
_open = types.ExternalFunction("open", _INT(_LONG, _INT))
_statx = types.ExternalFunction("statx", _INT(_INT, _POINTER, _INT, _INT, _POINTER))
_preadv = types.ExternalFunction("preadv", _LONG(_INT, _POINTER, _INT, _LONG))
_preadv2 = types.ExternalFunction("preadv2", _LONG(_INT, _POINTER, _INT, _LONG, _INT))
_posix_fadvise = types.ExternalFunction("posix_fadvise", _INT(_INT, _LONG, _LONG, _INT))
_close = types.ExternalFunction("close", _INT(_INT))
_READ_ONLY = os.O_RDONLY | os.O_CLOEXEC
_AT_EMPTY_PATH, _BASIC_STATS, _WILL_NEED, _NO_WAIT = 0x1000, 0x7FF, 3, 8
_INODE, _SIZE, _CHANGED, _WRITTEN, _STATX_WORDS = 4, 5, 12, 14, 32  # in the 8-byte words of `struct statx`
_CRC_BYTES = 4
_MOST_CHUNKS, _CHECKED_AT_ONCE = 510, 1 << 18  # a call takes 1,024 buffers; bytes that stay in the processor's cache
_ADVISED_AT_ONCE = 1 << 19  # bytes. Linux cuts longer advice short.


@kernel
def open_file(file: Any) -> int:
    """A descriptor, or -1 if the file cannot be opened or is no longer in its pinned state."""
    descriptor = _open(file.path, _READ_ONLY)
    if descriptor < 0 or file.size == UNPINNED:
        return descriptor
    state, no_name = np.zeros(_STATX_WORDS, np.int64), np.zeros(1, np.uint8)
    _statx(descriptor, no_name.ctypes, _AT_EMPTY_PATH, _BASIC_STATS, state.ctypes)
    is_same = np.uint64(state[_INODE]) == file.inode and state[_SIZE] == file.size
    if is_same and _nanoseconds(state, _WRITTEN) == file.written and _nanoseconds(state, _CHANGED) == file.changed:
        return descriptor
    _close(descriptor)
    return -1


@helper
def _nanoseconds(state: Any, word: int) -> int:
    return state[word] * 1_000_000_000 + (state[word + 1] & 0xFFFFFFFF)


@helper
def close_file(descriptor: int) -> None:
    if descriptor >= 0:
        _close(descriptor)


@helper
def chunked_rows(file: Any, start: int, stop: int) -> int:
    """How many rows the chunks have that hold the rows from `start` to `stop`."""
    return (-(-stop // file.chunk_rows) - start // file.chunk_rows) * file.chunk_rows


@kernel
def announce(descriptor: int, file: Any, start: int, stop: int) -> None:
    """Lets a cold disk fetch those rows while others are read. If their last byte is in memory, so are most."""
    stride = file.chunk_rows * file.row_bytes + _CRC_BYTES
    first, end = file.offset + start // file.chunk_rows * stride, file.offset + -(-stop // file.chunk_rows) * stride
    buffer = np.ones(3, np.int64)
    buffer[0] = np.int64(buffer.ctypes.data) + 16
    if _preadv2(descriptor, buffer.ctypes, 1, end - 1, _NO_WAIT) != 1:
        for at in range(first, end, _ADVISED_AT_ONCE):
            _posix_fadvise(descriptor, at, min(end - at, _ADVISED_AT_ONCE), _WILL_NEED)


@kernel
def read_rows(descriptor: int, file: Any, start: int, stop: int, address: int) -> bool:
    """Puts the chunks that hold those rows at `address`, without their checksums. False if any fails its check."""
    size = file.chunk_rows * file.row_bytes
    first, end = start // file.chunk_rows, -(-stop // file.chunk_rows)
    step = min(6 * max(_CHECKED_AT_ONCE // (6 * size), 1), _MOST_CHUNKS)  # checksums are computed in sixes
    buffers, stored = np.empty(4 * step, np.int64), np.empty(step, np.uint32)
    for chunk in range(first, end, step):
        count, target = min(step, end - chunk), address + (chunk - first) * size
        for i in range(count):
            buffers[4 * i], buffers[4 * i + 1] = target + i * size, size
            buffers[4 * i + 2], buffers[4 * i + 3] = np.int64(stored.ctypes.data) + i * _CRC_BYTES, _CRC_BYTES
        length = _preadv(descriptor, buffers.ctypes, 2 * count, file.offset + chunk * (size + _CRC_BYTES))
        if length != count * (size + _CRC_BYTES):
            return False
        found = checksums_of(array_at(target, (count, size), np.uint8))
        for i in range(count):
            if found[i] != stored[i]:
                return False
    return True
