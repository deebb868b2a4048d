"""Looks up the values of bit fields, in one pass."""

from typing import Any

from numba import uint64

from domino_pipe.kernels.cpu.jit import kernel


@kernel
def look_up_fields(lines: Any, levels: Any, bits: Any, values: Any) -> None:
    """Fills values (L, N, C) from lines of bytes (L, W), each of which begins with N records of 9 bytes.

    A record holds C fields of `bits`, lowest bit first, and each field indexes its own part of `levels`. Unsigned
    indices spare the test for a negative one.
    """
    one = uint64(1)
    for line in range(len(lines)):
        for record in range(values.shape[1]):
            start, word, first_level = uint64(9 * record), uint64(0), uint64(0)
            for byte in range(8):
                word |= uint64(lines[line, start + uint64(byte)]) << uint64(8 * byte)
            last_byte = uint64(lines[line, start + uint64(8)])
            for field in range(len(bits)):
                count = uint64(bits[field])
                values[line, record, field] = levels[first_level + (word & (one << count) - one)]
                word = word >> count | last_byte << uint64(64) - count
                last_byte >>= count
                first_level += one << count
