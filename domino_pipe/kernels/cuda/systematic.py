"""The rows that `cpu.systematic` picks, found on the current GPU with no wait for the host."""

from typing import Any

import numpy as np

from domino_pipe.kernels.cuda.launch import launch, load_cupy


def systematic_rows(
    table: Any, area_column: int | None, runs: Any, scales: Any, rows: int, k: int, stride: int, offset: int
) -> Any:
    """int64 (k,). `runs` (S, 4) is laid out as in `systematic.cu`, and covers `rows` rows of table (R, C)."""
    cupy = load_cupy()
    sums, picks = cupy.empty(1 if area_column is None else rows, np.int64), cupy.empty(k, np.int64)
    if area_column is not None:
        areas = table, table.shape[1], area_column
        launch("systematic.cu", "systematic_measures", rows, *areas, runs, scales, len(scales), sums)
        sums = cupy.cumsum(sums)
    launch("systematic.cu", "systematic_picks", k, sums, rows, runs, scales, len(scales), stride, offset, picks)
    return picks
