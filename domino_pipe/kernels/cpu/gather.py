"""Gathers rows. `gather.cu` mirrors `gather_columns`."""

from typing import Any

import numpy as np

from domino_pipe.kernels.columns import ColumnPlan
from domino_pipe.kernels.cpu.jit import frozen, kernel
from domino_pipe.kernels.cpu.simd import LANES, load, prefetch, store
from domino_pipe.runtime.threads import parallel_ranges

_AHEAD = 32  # rows whose cache misses overlap
_U = np.uint64


def gather_columns(
    plan: ColumnPlan, table: np.ndarray, picks: np.ndarray, flat: np.ndarray, first_row: int = 0, first_column: int = 0
) -> None:
    """Fills the plan's outputs in `flat`, from `first_row` on, with the rows `picks` of contiguous table (R, C).

    The table may hold only some of the plan's columns, from `first_column` on.
    """
    segments, terms = plan.segments(first_column, table.shape[1])
    _gather(frozen(table), picks, segments, terms, flat, first_row, len(flat) // len(plan.layout))


@kernel
def _gather(table: Any, picks: Any, segments: Any, terms: Any, flat: Any, first_row: int, rows: int) -> None:
    """A segment is moved as one vector. Its spare lanes spill onto items that are written later."""
    source, stride, count = table.reshape(-1), table.shape[1], len(picks)
    targets = segments[:, 2] * rows + first_row * segments[:, 3] + segments[:, 4]
    for i in range(count):
        row, later = picks[i] * stride, picks[min(i + _AHEAD, count - 1)] * stride
        for item in range(0, stride + 15, 16):
            prefetch(source, later + min(item, stride - 1))
        has_room = i + LANES < count and row + stride + LANES <= len(source)
        for s in range(len(segments)):
            taken, target = row + segments[s, 0], targets[s] + i * segments[s, 3]
            if has_room:
                shifted = load(source, taken) - load(terms, 2 * LANES * s)
                store(flat, target, shifted * load(terms, 2 * LANES * s + LANES))
            else:
                for item in range(segments[s, 1]):
                    flat[target + item] = (source[taken + item] - terms[s, 0, item]) * terms[s, 1, item]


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
