"""Gathers rows. `gather.cu` mirrors `gather_columns`."""

from typing import Any

import numpy as np

from domino_pipe.kernels.columns import ColumnPlan
from domino_pipe.kernels.cpu.jit import frozen, helper, kernel
from domino_pipe.kernels.cpu.simd import LANES, load, prefetch, store

_BLOCK = 96  # rows whose cache misses overlap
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
    """In blocks of rows, so that each segment has a tight loop while the next block is on its way."""
    source, stride, count = table.reshape(-1), table.shape[1], len(picks)
    for start in range(0, count, _BLOCK):
        stop = min(start + _BLOCK, count)
        lowest = highest = picks[start]
        for i in range(start, stop):
            lowest, highest = min(lowest, picks[_U(i)]), max(highest, picks[_U(i)])
        if highest - lowest > 4 * _BLOCK:  # the processor foresees rows that come in order
            _prefetch_rows(source, stride, picks, stop, min(stop + _BLOCK, count))
        has_room = stop + LANES <= count and (highest + 1) * stride + LANES <= len(source)
        for s in range(len(segments)):
            column, length, width = segments[s, 0], segments[s, 1], segments[s, 3]
            target = segments[s, 2] * rows + (first_row + start) * width + segments[s, 4]
            if has_room and length == width:  # the spare lanes spill onto rows that are written later
                shift, scale = load(terms, 2 * LANES * s), load(terms, 2 * LANES * s + LANES)
                for i in range(start, stop):
                    store(flat, target, (load(source, picks[_U(i)] * stride + column) - shift) * scale)
                    target += width
                continue
            for item in range(length):
                offset, factor = terms[s, 0, item], terms[s, 1, item]
                for i in range(stop - start):
                    value = source[_U(picks[_U(start + i)] * stride + column + item)]
                    flat[_U(target + i * width + item)] = (value - offset) * factor


@helper
def _prefetch_rows(source: Any, stride: int, picks: Any, start: int, stop: int) -> None:
    for item in range(0, stride + 15, 16):
        for i in range(start, stop):
            prefetch(source, picks[_U(i)] * stride + min(item, stride - 1))
