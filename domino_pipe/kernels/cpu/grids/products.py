"""Products with small matrices, for which torch's library spends more time on packing than on arithmetic."""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.layers import OUTPUTS_AT_ONCE, aligned, fill_block, linear
from domino_pipe.kernels.cpu.simd import (
    HAS_MASKS,
    WIDE_LANES,
    lesser,
    load_first,
    load_wide,
    multiply_add,
    splat_wide,
    store,
    store_first,
)

_GROUPS_AT_ONCE = 8
FEWEST_COLUMNS = 1 if HAS_MASKS else WIDE_LANES  # that `multiply` takes


@kernel
def multiply(left: Any, rights: Any, results: Any) -> None:
    """Fills (B, M, N) with float32 (M, K) times each of (B, K, N). Zeros at the ends of `left`'s rows cost nothing."""
    batches, inner, width = rights.shape
    assert width >= FEWEST_COLUMNS
    tile, bands = aligned(inner), np.empty((len(left) // 4 + 1, 2), np.uint64)
    for row in range(0, len(left), 4):
        bands[row // 4, 0], bands[row // 4, 1] = _band(left, row, min(row + 4, len(left)))
    for batch in range(batches):
        for start in range(0, width, WIDE_LANES):
            # Without masks, the last vector overlaps the one before it.
            count = min(width - start, WIDE_LANES) if HAS_MASKS else WIDE_LANES
            column = min(start, width - count)
            for at in range(inner):
                store(tile, at * WIDE_LANES, load_first(rights, (batch * inner + at) * width + column, count))
            _multiply_tile(left, bands, tile, results, batch * len(left) * width + column, count)


@helper
def _multiply_tile(left: Any, bands: Any, tile: Any, results: Any, target: int, count: int) -> None:
    """Fills `count` columns of the results, from the flat offset `target` down."""
    last, width = len(left) - 1, results.shape[2]
    for row in range(0, len(left), 4):
        i, j, k, m = row, min(row + 1, last), min(row + 2, last), min(row + 3, last)
        first, second, third, fourth = left[i], left[j], left[k], left[m]
        a = b = c = d = splat_wide(0)
        for place in range(bands[row // 4, 0], bands[row // 4, 1]):
            value = load_wide(tile, np.int64(place) * WIDE_LANES)
            a, b = multiply_add(value, first[place], a), multiply_add(value, second[place], b)
            c, d = multiply_add(value, third[place], c), multiply_add(value, fourth[place], d)
        store_first(results, target + i * width, count, a)
        store_first(results, target + j * width, count, b)
        store_first(results, target + k * width, count, c)
        store_first(results, target + m * width, count, d)


@kernel
def least_outputs(matrix: Any, rows: Any, least: Any) -> None:
    """Fills (N,) with each row's (N, D) smallest output of a `packed` matrix."""
    block, outputs = aligned(rows.shape[1]), aligned(_GROUPS_AT_ONCE * OUTPUTS_AT_ONCE)
    for first in range(0, len(rows), WIDE_LANES):
        count, smallest = min(len(rows) - first, WIDE_LANES), splat_wide(np.inf)
        fill_block(rows, first, block)
        for group in range(0, len(matrix), _GROUPS_AT_ONCE):
            own = matrix[group : group + _GROUPS_AT_ONCE]
            linear(own, block, outputs, False)
            for output in range(len(own) * OUTPUTS_AT_ONCE):
                smallest = lesser(smallest, load_wide(outputs, output * WIDE_LANES))
        store_first(least, first, count, smallest)


@helper
def _band(matrix: Any, first: int, end: int) -> tuple[int, int]:
    """The columns outside of which these rows are all 0."""
    start, stop = matrix.shape[1], 0
    for row in range(first, end):
        low, high = 0, matrix.shape[1]
        while low < start and matrix[row, low] == 0:
            low += 1
        while high > stop and matrix[row, high - 1] == 0:
            high -= 1
        start, stop = low, high
    return start, stop
