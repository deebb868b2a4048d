"""The rows that `cpu.systematic` picks, found on the current GPU with no wait for the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from domino_pipe.kernels.cuda.launch import launch, load_cupy


def picked_rows(
    table: Any,
    area_column: int | None,
    runs: np.ndarray,
    in_order: Callable[[np.ndarray], np.ndarray],
    upload: Callable[[np.ndarray], Any],
) -> Any:
    """int64 (k,): rows of the whole table (R, C), in the sample's order.

    `runs` are records of RUN, on the host. `in_order` puts the numbers of their picks in the sample's order.
    """
    cupy = load_cupy()
    lengths, k = runs["stop"] - runs["start"], int(runs["picks"].sum())
    picks = cupy.empty(k, np.int64)
    if not k:
        return picks
    firsts = [np.cumsum(counts) - counts for counts in (lengths, runs["picks"])]
    described = upload(np.stack([*firsts, runs["start"], runs["phase"]], axis=1)), upload(runs["scale"]), len(runs)
    rows = 1 if area_column is None else int(lengths.sum())
    sums, order = cupy.empty(rows, np.int64), cupy.empty(0, np.int32)
    if area_column is not None:
        launch("systematic.cu", "systematic_measures", rows, table, table.shape[1], area_column, *described, sums)
        sums, order = cupy.cumsum(sums), upload(in_order(np.arange(k, dtype=np.int32)))
    launch("systematic.cu", "systematic_picks", k, sums, rows, *described, order, len(order), picks)
    return picks
