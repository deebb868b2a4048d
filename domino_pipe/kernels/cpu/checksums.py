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
    """Three chunks at a time, since the instruction takes three cycles but can start in every one."""
    found, length, stride = np.empty(len(data), np.uint32), data.shape[1], data.strides[0]
    for first in range(0, len(found), 3):
        second, third = min(first + 1, len(found) - 1), min(first + 2, len(found) - 1)
        a = b = c = _ALL_ONES
        for at in range(0, length - 7, 8):
            a = _eight_bytes(a, data, first * stride + at)
            b = _eight_bytes(b, data, second * stride + at)
            c = _eight_bytes(c, data, third * stride + at)
        found[first] = _finished(a, data, first * stride, length)
        found[second] = _finished(b, data, second * stride, length)
        found[third] = _finished(c, data, third * stride, length)
    return found
