"""Rearranges large arrays in a single pass over their memory, where NumPy and torch take two or more."""

import math
from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import kernel

_BLOCK = 512  # cells whose channels stay in the first cache


def reverse(values: np.ndarray, axis: int) -> None:
    """Reverses a contiguous array along one axis, in place."""
    lines = values.reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)
    _reverse(lines.view(np.uint8))


@kernel
def _reverse(lines: Any) -> None:
    count = lines.shape[1]
    for line in range(len(lines)):
        for place in range(count // 2):
            first, second = lines[line, place], lines[line, count - 1 - place]
            for i in range(len(first)):
                first[i], second[i] = second[i], first[i]


@kernel
def interleave(channels: Any, result: Any) -> None:
    """result[i, c] = channels[c][i], for a tuple of flat arrays."""
    for start in range(0, len(result), _BLOCK):
        block = result[start : start + _BLOCK]
        for channel in range(len(channels)):
            values = channels[channel][start:]
            for i in range(len(block)):
                block[i, channel] = values[i]
