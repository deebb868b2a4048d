"""Gathers rows. `gather.cu` mirrors `gather_columns`."""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import kernel
from domino_pipe.kernels.cpu.simd import prefetch
from domino_pipe.runtime.threads import parallel_ranges

_TILE = 64  # rows, few enough to stay in the first cache while their columns are walked
_AHEAD = 32  # rows whose cache misses overlap
_U = np.uint64


@kernel
def gather_columns(table: Any, picks: Any, rows: int, layout: Any, affine: Any, flat: Any) -> None:
    """Fills `flat` by a ColumnPlan from table (R, C) rows `picks`, padded to `rows`."""
    source, stride = table.reshape(-1), _U(table.shape[1])
    for start in range(0, rows, _TILE):
        stop = min(start + _TILE, rows)
        real = max(min(stop, len(picks)), start)
        for column in range(len(layout)):
            taken, first, width = _U(layout[column, 0]), layout[column, 1], _U(layout[column, 2])
            base, shift, scale = _U(first * rows + column - first), affine[column, 0], affine[column, 1]
            for i in range(_U(start), _U(real)):
                flat[base + i * width] = (source[_U(picks[i]) * stride + taken] - shift) * scale
            for i in range(_U(real), _U(stop)):
                flat[base + i * width] = affine[column, 2]


def take_rows(table: np.ndarray, picks: np.ndarray) -> np.ndarray:
    """`table[picks]` on all threads, for a contiguous table of 4-byte items."""
    result = np.empty((len(picks), *table.shape[1:]), table.dtype)
    if result.size:
        source, target = (array.view(np.int32).reshape(len(array), -1) for array in (table, result))
        parallel_ranges(lambda a, b: _take(source, picks[a:b], target[a:b]), len(picks), 1 << 16)
    return result


@kernel
def _take(source: Any, picks: Any, target: Any) -> None:
    for i in range(len(picks)):
        pick, later = _U(picks[i]), picks[min(i + _AHEAD, len(picks) - 1)]
        prefetch(source, later * source.shape[1])
        prefetch(source, (later + 1) * source.shape[1] - 1)
        for column in range(source.shape[1]):
            target[i, column] = source[pick, column]


@kernel
def scatter_columns(rows: Any, places: Any, table: Any, first_column: int) -> None:
    """Writes rows (N, C) into the table's rows `places`, from `first_column` on."""
    for i in range(len(rows)):
        for column in range(rows.shape[1]):
            table[_U(places[i]), first_column + column] = rows[i, column]
