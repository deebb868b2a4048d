"""Products of a small matrix with a large field. They skip the matrix's zeros, of which a blur has many."""

import math
from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.barrier import barrier
from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.simd import LANES, load, multiply_add, splat, store

_ROWS, _COLUMNS = 6, 2 * LANES  # of a tile, whose sums fill twelve of the sixteen registers
_ROWS_IN_CACHE = 20 * _ROWS


def product(field: np.ndarray, matrix: np.ndarray, axis: int) -> np.ndarray:
    """A matrix (m, n) applied along one axis of a contiguous field, in float32."""
    (rows, inner), behind = matrix.shape, field.shape[axis + 1 :]
    result = np.empty((*field.shape[:axis], rows, *behind), np.float32)
    if behind:
        size = math.prod(behind)
        multiply(np.ascontiguousarray(matrix), field.reshape(-1, inner, size), result.reshape(-1, rows, size), True)
    else:
        multiply(field.reshape(-1, inner), np.ascontiguousarray(matrix.T)[None], result.reshape(1, -1, rows), False)
    return result


@kernel
def multiply(left: Any, rights: Any, results: Any, is_left_the_matrix: bool) -> None:
    """(m, k) times (B, k, n) gives (B, m, n), all in float32. If the matrix is on the right, B is 1."""
    (rows, inner), columns = left.shape, rights.shape[2]
    if columns < LANES:
        _multiply_narrow(left, rights, results)
        return
    matrix, size = (left, _ROWS) if is_left_the_matrix else (rights[0].T.copy(), _COLUMNS)
    bands = np.empty((-(-len(matrix) // size), 2), np.int64)
    for group in range(len(bands)):
        first = group * size if is_left_the_matrix else min(group * size, columns - LANES)
        bands[group, 0], bands[group, 1] = _band(matrix[first : group * size + size], inner)
    for batch in range(len(rights)):
        right, result = rights[batch], results[batch]
        for start in range(0, rows, _ROWS_IN_CACHE):
            for column in range(0, columns, _COLUMNS):
                for row in range(start, min(start + _ROWS_IN_CACHE, rows), _ROWS):
                    group = row // _ROWS if is_left_the_matrix else column // _COLUMNS
                    _tile(left, right, result, row, column, bands[group, 0], bands[group, 1])


@helper
def _multiply_narrow(left: Any, rights: Any, results: Any) -> None:
    for batch in range(len(rights)):
        for row in range(len(left)):
            for column in range(rights.shape[2]):
                total = np.float32(0)
                for step in range(left.shape[1]):
                    total += left[row, step] * rights[batch, step, column]
                results[batch, row, column] = total


@helper
def _band(rows: Any, length: int) -> tuple[int, int]:
    """The range of the columns that hold anything but zeros."""
    start, stop = length, 0
    for row in range(len(rows)):
        for column in range(start):
            if rows[row, column]:
                start = column
                break
        for column in range(length - 1, stop - 1, -1):
            if rows[row, column]:
                stop = column + 1
                break
    return start, stop


@helper
def _tile(left: Any, right: Any, result: Any, row: int, column: int, start: int, stop: int) -> None:
    """At the last rows and columns, it works some out twice."""
    last, width = len(left) - 1, right.shape[1]
    rows = row, min(row + 1, last), min(row + 2, last), min(row + 3, last), min(row + 4, last), min(row + 5, last)
    first, second = min(column, width - LANES), min(column + LANES, width - LANES)
    a = b = c = d = e = f = splat(0), splat(0)
    for step in range(start, stop):
        pair, at = (load(right, step * width + first), load(right, step * width + second)), np.uint64(step)
        a, b = _added(a, pair, left[rows[0], at]), _added(b, pair, left[rows[1], at])
        c, d = _added(c, pair, left[rows[2], at]), _added(d, pair, left[rows[3], at])
        e, f = _added(e, pair, left[rows[4], at]), _added(f, pair, left[rows[5], at])
    _put(result, rows[0] * width, first, second, a)
    _put(result, rows[1] * width, first, second, b)
    _put(result, rows[2] * width, first, second, c)
    _put(result, rows[3] * width, first, second, d)
    _put(result, rows[4] * width, first, second, e)
    _put(result, rows[5] * width, first, second, f)


@helper
def _put(result: Any, row_start: int, first: int, second: int, sums: Any) -> None:
    store(result, row_start + first, sums[0])
    store(result, row_start + second, sums[1])


@helper
def _added(sums: Any, pair: Any, factor: float) -> Any:
    barrier()
    return multiply_add(pair[0], factor, sums[0]), multiply_add(pair[1], factor, sums[1])
