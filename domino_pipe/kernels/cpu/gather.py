"""Gathers rows. `gather.cu` mirrors `gather_columns`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import frozen, helper, kernel
from domino_pipe.kernels.cpu.simd import SHORT_LANES, array_at, load_short, prefetch, store

# `length` columns of a table, from `column` on, become those of an output of that `width`, from `within` on.
SEGMENT = np.dtype(
    [(name, "i8") for name in ("column", "length", "output", "width", "within", "is_integer")]
    + [(name, "f4", SHORT_LANES) for name in ("shift", "scale", "padding")]
)
_BLOCK = 256  # rows that stay in the first cache while each segment passes over them
_AHEAD = 96  # floats. Picks walk through more runs at once than the processor follows by itself.
_U = np.uint64


def gather_columns(segments: np.ndarray, table: np.ndarray, picks: np.ndarray, outputs: Sequence[np.ndarray]) -> None:
    """Fills contiguous `outputs` (rows, ...) from the rows `picks` of a table (R, C), and pads the rest."""
    targets = np.array([output.ctypes.data for output in outputs], np.int64)
    _gather_and_pad(frozen(np.ascontiguousarray(table, np.float32)), picks, segments, targets, len(outputs[0]))


@kernel
def _gather_and_pad(table: Any, picks: Any, segments: Any, targets: Any, rows: int) -> None:
    values = array_at(np.int64(table.ctypes.data), table.size, np.float32)
    gather_rows(values, table.shape[1], picks, segments, targets, np.int64(0))
    pad_rows(segments, targets, len(picks), rows)


@kernel
def gather_rows(values: Any, stride: int, picks: Any, segments: Any, targets: Any, first_row: int) -> None:
    """Writes (value - shift) * scale, for the rows `picks` of a flat table, to the outputs from `first_row` on."""
    for start in range(0, len(picks), _BLOCK):
        stop, highest = min(start + _BLOCK, len(picks)), np.int32(0)
        for i in range(start, stop):
            highest = max(highest, picks[_U(i)])
        has_room = (highest + 1) * stride + SHORT_LANES <= len(values)
        for segment in segments:
            column, width = segment.column, segment.width
            target = array_at(targets[segment.output] + 4 * (first_row * width + segment.within), 0, np.float32)
            if segment.is_integer:
                for i in range(start, stop):
                    target[_U(i * width)] = values[_U(picks[_U(i)] * stride + column)]
                continue
            # A vector's spare lanes spill onto rows that are written later, so the last rows go one value at a time.
            by_vectors = has_room and width > 1 and segment.length in (width, SHORT_LANES)
            rest = max(min(stop, len(picks) - 1), start) if by_vectors else start
            shift, scale = load_short(segment.shift, 0), load_short(segment.scale, 0)
            for i in range(start, rest):
                prefetch(values, picks[_U(i)] * stride + column + _AHEAD)
                store(target, i * width, (load_short(values, picks[_U(i)] * stride + column) - shift) * scale)
            for item in range(segment.length):
                offset, factor = segment.shift[item], segment.scale[item]
                for i in range(rest, stop):
                    target[_U(i * width + item)] = (values[_U(picks[_U(i)] * stride + column + item)] - offset) * factor


@helper
def pad_rows(segments: Any, targets: Any, start: int, stop: int) -> None:
    for segment in segments:
        target = array_at(targets[segment.output], (stop, segment.width), np.float32)
        for row in range(start, stop):
            for item in range(segment.length):
                target[row, segment.within + item] = segment.padding[item]


@kernel
def rows_inside(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The rows (int32) of points (N, 3) that lie strictly inside box (2, 3)."""
    x0, y0, z0, x1, y1, z1 = box[0, 0], box[0, 1], box[0, 2], box[1, 0], box[1, 1], box[1, 2]
    flat, inside = np.ascontiguousarray(points).reshape(-1), np.empty(len(points), np.uint8)
    for i in range(len(points)):  # a loop of its own, which the compiler vectorises
        x, y, z = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        inside[i] = (x0 < x) & (x < x1) & (y0 < y) & (y < y1) & (z0 < z) & (z < z1)
    rows, count = np.empty(len(points) + 1, np.int32), 0
    for i in range(len(points)):
        rows[_U(count)] = i
        count += inside[i]
    return rows[:count]
