"""Gathers and pads rows on the current GPU."""

import math
from typing import Any

import numpy as np

from domino_pipe.kernels.cuda.launch import launch, load_cupy


def take_rows(table: Any, picks: Any, rows: int | None = None, padding: Any = 0) -> Any:
    """`table[picks]`, padded to `rows`, for a table of any dtype."""
    cupy = load_cupy()
    result = cupy.empty((len(picks) if rows is None else rows, *table.shape[1:]), table.dtype)
    if result.size:
        item = table.dtype.itemsize
        source, filler, target = (
            cupy.ascontiguousarray(array).reshape(-1).view(np.uint8)
            for array in (table, cupy.full(1, padding, table.dtype), result)
        )
        row_bytes = item * math.prod(table.shape[1:])
        launch("gather.cu", "take_rows", len(target), source, row_bytes, picks, len(picks), filler, item, target)
    return result


def gather_columns(table: Any, picks: Any, rows: int, layout: Any, affine: Any, flat: Any) -> None:
    launch(
        "gather.cu", "gather_columns", len(flat), table, table.shape[1], picks, len(picks), rows, layout, affine, flat
    )
