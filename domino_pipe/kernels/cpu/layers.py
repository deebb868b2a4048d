"""A network's layers for inference, on a block of points that stays in the processor's nearest cache.

Values are (channels, WIDE_LANES) float32: one vector holds one channel of all the block's points.
"""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.simd import (
    WIDE_LANES,
    floor,
    greater,
    lesser,
    load_wide,
    multiply_add,
    root,
    splat_wide,
    store,
    two_to,
)

OUTPUTS_AT_ONCE = 6  # their sums fill three quarters of the registers


def packed(weight: np.ndarray, bias: np.ndarray | None = None) -> np.ndarray:
    """Of (..., inputs, outputs) and (..., 1, outputs): (..., groups of outputs, inputs and then the bias, 6)."""
    *leading, inputs, outputs = weight.shape
    whole = np.zeros((*leading, inputs + 1, outputs + -outputs % OUTPUTS_AT_ONCE), np.float32)
    whole[..., :inputs, :outputs] = weight
    whole[..., inputs:, :outputs] = 0 if bias is None else bias
    return np.ascontiguousarray(whole.reshape(*leading, inputs + 1, -1, OUTPUTS_AT_ONCE).swapaxes(-2, -3))


@kernel
def aligned(channels: int) -> Any:
    """A vector that straddles two cache lines takes twice as long to load."""
    memory = np.empty(channels * WIDE_LANES + 16, np.float32)
    first = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[first : first + channels * WIDE_LANES].reshape(channels, WIDE_LANES)


@helper
def fill_block(rows: Any, first: int, block: Any) -> None:
    """With the rows (N, channels) from `first` on. The last row fills any lanes that are left."""
    for lane in range(WIDE_LANES):
        row = rows[min(first + lane, len(rows) - 1)]
        for channel in range(len(row)):
            block[channel, lane] = row[channel]


@helper
def linear(matrix: Any, source: Any, target: Any, adds: bool) -> None:
    """`matrix` is `packed`. The result replaces the target's first channels, or `adds` to them.

    The target needs room for a whole number of groups.
    """
    inputs = matrix.shape[1] - 1
    for group in range(len(matrix)):
        own, at = matrix[group], group * OUTPUTS_AT_ONCE * WIDE_LANES
        a, b = splat_wide(own[inputs, 0]), splat_wide(own[inputs, 1])
        c, d = splat_wide(own[inputs, 2]), splat_wide(own[inputs, 3])
        e, f = splat_wide(own[inputs, 4]), splat_wide(own[inputs, 5])
        if adds:
            a, b = a + load_wide(target, at), b + load_wide(target, at + WIDE_LANES)
            c, d = c + load_wide(target, at + 2 * WIDE_LANES), d + load_wide(target, at + 3 * WIDE_LANES)
            e, f = e + load_wide(target, at + 4 * WIDE_LANES), f + load_wide(target, at + 5 * WIDE_LANES)
        for channel in range(inputs):
            value = load_wide(source, channel * WIDE_LANES)
            a, b = multiply_add(value, own[channel, 0], a), multiply_add(value, own[channel, 1], b)
            c, d = multiply_add(value, own[channel, 2], c), multiply_add(value, own[channel, 3], d)
            e, f = multiply_add(value, own[channel, 4], e), multiply_add(value, own[channel, 5], f)
        store(target, at, a)
        store(target, at + WIDE_LANES, b)
        store(target, at + 2 * WIDE_LANES, c)
        store(target, at + 3 * WIDE_LANES, d)
        store(target, at + 4 * WIDE_LANES, e)
        store(target, at + 5 * WIDE_LANES, f)


@helper
def layer_norm(source: Any, target: Any) -> None:
    mean, variance, count = splat_wide(0), splat_wide(0), len(source)
    for at in range(0, source.size, WIDE_LANES):
        mean = mean + load_wide(source, at)
    mean = mean / count
    for at in range(0, source.size, WIDE_LANES):
        deviation = load_wide(source, at) - mean
        variance = multiply_add(deviation, deviation, variance)
    scale = 1 / root(variance / count + 1e-5)
    for at in range(0, source.size, WIDE_LANES):
        store(target, at, (load_wide(source, at) - mean) * scale)


@helper
def silu(values: Any) -> None:
    for at in range(0, values.size, WIDE_LANES):
        value = load_wide(values, at)
        store(values, at, value / (1 + _exp(0 - value)))


@helper
def soften(values: Any, means: Any, scales: Any) -> None:
    """Standardises the first channels to z, and then makes them z / (1 + z^2 / 8)^(1/4)."""
    for channel in range(len(means)):
        standard = (load_wide(values, channel * WIDE_LANES) - means[channel]) * scales[channel]
        store(values, channel * WIDE_LANES, standard / root(root(multiply_add(standard * 0.125, standard, 1))))


@helper
def softmax(values: Any) -> None:
    largest, total = load_wide(values, 0), splat_wide(0)
    for at in range(0, values.size, WIDE_LANES):
        largest = greater(largest, load_wide(values, at))
    for at in range(0, values.size, WIDE_LANES):
        share = _exp(load_wide(values, at) - largest)
        total = total + share
        store(values, at, share)
    scale = 1 / total
    for at in range(0, values.size, WIDE_LANES):
        store(values, at, load_wide(values, at) * scale)


@helper
def _exp(values: Any) -> Any:
    """To float32's precision from -40 to 40, and level beyond, so that no later product is a slow subnormal number."""
    values = lesser(greater(values, -40), 40)
    halvings = floor(multiply_add(values, 1.4426950409, 0.5))
    rest = multiply_add(halvings, -0.6931471806, values)
    series = multiply_add(rest, 1 / 720, 1 / 120)
    for term in (1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = multiply_add(series, rest, term)
    return series * two_to(halvings)
