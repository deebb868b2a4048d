"""CRC32C of many chunks in one call that leaves the GIL free. A library call for each chunk would hold it."""

from typing import Any

import google_crc32c
import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from domino_pipe.kernels.cpu.jit import frozen, helper, kernel

HAS_CRC_INSTRUCTION = numba.config.CPU_NAME is None and llvmlite.binding.get_host_cpu_features().get("sse4.2", False)
_ALL_ONES = np.uint64(0xFFFFFFFF)


def chunk_checksums(chunks: np.ndarray) -> np.ndarray:
    """uint32 (N,), for uint8 `chunks` (N, B). Each row is contiguous, but the rows may lie apart."""
    if HAS_CRC_INSTRUCTION and chunks.shape[1] % 4 == 0:
        return checksums_of(frozen(chunks))
    return np.fromiter(map(google_crc32c.value, chunks), np.uint32, len(chunks))


def _instruction(bits: int) -> Any:
    """Gives `step(crc, data, offset)`, which takes in that many bits of a byte array."""

    @intrinsic
    def step(_: Any, crc: Any, data: Any, offset: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            word, start = ir.IntType(bits), context.make_array(data)(context, builder, values[1]).data
            item = builder.load(builder.bitcast(builder.gep(start, [values[2]]), word.as_pointer()), align=1)
            name = f"llvm.x86.sse42.crc32.{bits}.{bits}"
            function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(word, [word, word]), name)
            return builder.zext(builder.call(function, [builder.trunc(values[0], word), item]), ir.IntType(64))

        return types.uint64(types.uint64, data, types.intp), generate

    return step


_eight_bytes, _four_bytes = _instruction(64), _instruction(32)


@helper
def _finished(crc: Any, data: Any, start: int, length: int) -> Any:
    return (_four_bytes(crc, data, start + length - 4) if length % 8 else crc) ^ _ALL_ONES


@kernel
def checksums_of(data: Any) -> np.ndarray:
    """Several chunks at a time, since the instruction takes three cycles, but one or more can start in every cycle."""
    found, length, stride = np.empty(len(data), np.uint32), data.shape[1], data.strides[0]
    in_sixes = len(found) - len(found) % 6
    for first in range(0, in_sixes, 6):
        low, high = (_ALL_ONES, _ALL_ONES, _ALL_ONES), (_ALL_ONES, _ALL_ONES, _ALL_ONES)
        for at in range(first * stride, first * stride + length - 7, 8):
            low = _advanced(low, data, at, stride, 2 * stride)
            high = _advanced(high, data, at + 3 * stride, stride, 2 * stride)
        for own in range(3):
            found[first + own] = _finished(low[own], data, (first + own) * stride, length)
            found[first + 3 + own] = _finished(high[own], data, (first + 3 + own) * stride, length)
    for first in range(in_sixes, len(found), 3):
        last, low = min(len(found) - first, 3) - 1, (_ALL_ONES, _ALL_ONES, _ALL_ONES)
        for at in range(first * stride, first * stride + length - 7, 8):
            low = _advanced(low, data, at, min(last, 1) * stride, last * stride)
        for own in range(last + 1):
            found[first + own] = _finished(low[own], data, (first + own) * stride, length)
    return found


@helper
def _advanced(crcs: Any, data: Any, at: int, to_second: int, to_third: int) -> Any:
    """Three checksums, each by eight bytes."""
    first, second = _eight_bytes(crcs[0], data, at), _eight_bytes(crcs[1], data, at + to_second)
    return first, second, _eight_bytes(crcs[2], data, at + to_third)
