"""The rows that `cpu.systematic` picks, found on the current GPU with no wait for the host."""

from collections.abc import Callable
from typing import Any

import numpy as np

from domino_pipe.kernels.cuda.launch import launch, load_cupy


def picked_rows(table: Any, area_column: int | None, runs: np.ndarray, upload: Callable[[np.ndarray], Any]) -> Any:
    """int64 (k,): rows of the whole table (R, C), in the sample's order. `runs` are records of RUN, on the host."""
    cupy = load_cupy()
    lengths, k = runs["stop"] - runs["start"], int(runs["picks"].sum())
    firsts = [np.cumsum(counts) - counts for counts in (lengths, runs["picks"])]
    columns = [runs[name] for name in ("start", "phase", "first", "size", "stride", "offset")]
    described = upload(np.stack([*firsts, *columns], axis=1)), upload(runs["scale"]), len(runs)
    rows = 1 if area_column is None else int(lengths.sum())
    sums, picks = cupy.empty(rows, np.int64), cupy.empty(k, np.int64)
    if area_column is not None:
        launch("systematic.cu", "systematic_measures", rows, table, table.shape[1], area_column, *described, sums)
        sums = cupy.cumsum(sums)
    launch("systematic.cu", "systematic_picks", k, sums, rows, *described, picks)
    return picks
