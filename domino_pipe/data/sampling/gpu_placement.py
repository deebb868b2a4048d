"""Builds a sample's tensors on a GPU with CuPy, and hands them to torch without a copy.

Both libraries compute on the default stream, so their work is ordered and a steady step never waits for the host.
"""

import functools
import math
import threading
from collections.abc import Hashable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from domino_pipe.data.cache.view import FILL_ROWS, Table
from domino_pipe.data.sampling.gpu_memory import GpuMemory
from domino_pipe.data.sampling.placement import Filler, HostPlacement, KeptTable, Tensors
from domino_pipe.data.sampling.systematic import Draw
from domino_pipe.data.sampling.windows import first_places
from domino_pipe.kernels.columns import ColumnPlan
from domino_pipe.kernels.cpu.search.mesh_tree import MeshTree
from domino_pipe.kernels.cpu.search.neighbors import PointTree
from domino_pipe.kernels.cuda import search
from domino_pipe.kernels.cuda.gather import gather_columns
from domino_pipe.kernels.cuda.launch import load_cupy
from domino_pipe.kernels.cuda.systematic import systematic_rows
from domino_pipe.runtime.profiling import profile

# The few blocks that one training sample lacks are searched on the host, with the same answers: the GPU would need the
# tree uploaded and the step stalled.
GPU_SEARCH_FROM = 1 << 16
_TABLES_SHARE = 0.75  # of the budget. The rest is for grids, which spare far more uploads for their size.


class GpuPlacement(HostPlacement):
    """First come, first kept: every epoch visits every case, so evicting one for another would gain nothing."""

    shares_work = False

    def __init__(self, device: torch.device, budget_gb: float) -> None:
        super().__init__(device)
        self._cupy, self._memory = load_cupy(), GpuMemory(device, budget_gb)
        self._kept: dict[Hashable, Any] = {}  # None for what did not fit
        self._lock = threading.Lock()

    def selected(self) -> AbstractContextManager[Any]:
        return self._memory.selected()

    def kept_table(self, table: Table) -> KeptTable | None:
        with self._lock:
            if table not in self._kept:
                fits = self._memory.admits(4 * table.drawable * table.width, _TABLES_SHARE)
                self._kept[table] = self._whole_table(table) if fits else None
        return self._kept[table]

    def kept_array(self, shape: tuple[int, ...], fill: Filler, name: Hashable) -> torch.Tensor | None:
        if name not in self._kept:
            self._kept[name] = self.filled(shape, fill) if self._memory.admits(4 * math.prod(shape)) else None
        return self._kept[name]

    def filled(self, shape: tuple[int, ...], fill: Filler) -> torch.Tensor:
        return torch.from_dlpack(self._memory.uploaded(shape, np.float32, fill))

    def number(self, value: int) -> torch.Tensor:
        return torch.from_dlpack(self._cupy.arange(value, value + 1, dtype=np.int64))[0]

    @profile
    def gathered(self, plan: ColumnPlan, table: Any, picks: np.ndarray, rows: int) -> Tensors:
        if not isinstance(table, np.ndarray):
            return self._gathered(plan, table, self._memory.copied(picks), rows)
        with self._memory.streamed(
            (len(picks), table.shape[1]), lambda target: table.take(picks, 0, target, "clip")
        ) as own:
            return self._gathered(plan, own, self._cupy.arange(len(picks), dtype=np.int64), rows)

    @profile
    def large_sample(self, table: Table, draw: Draw, k: int) -> Tensors:
        """The rows are drawn on the device: among the kept table's, or among the windows that are streamed to it."""
        spans, kept = [run.span for run in draw.runs], self.kept_table(table)
        if kept is not None:
            return self._sampled(table, kept.rows, [start for start, _ in spans], draw, k)
        *starts, count = first_places(spans)
        with self._memory.streamed((count, table.width), functools.partial(table.read_into, spans)) as rows:
            return self._sampled(table, rows, starts, draw, k)

    def query_mesh(self, tree: MeshTree, points: np.ndarray) -> np.ndarray:
        if len(points) < GPU_SEARCH_FROM and not self.may_wait:
            return super().query_mesh(tree, points)
        with self.selected():
            return self._cupy.asnumpy(search.query_mesh(search.upload_tree(tree), self._memory.copied(points)))

    def query_points(self, tree: PointTree, queries: np.ndarray, k: int) -> np.ndarray:
        if len(queries) < GPU_SEARCH_FROM and not self.may_wait:
            return super().query_points(tree, queries, k)
        with self.selected():
            found, _ = search.query_points(search.upload_tree(tree), self._memory.copied(queries), k)
            return self._cupy.asnumpy(found)

    def _sampled(self, table: Table, rows: Any, starts: list[int], draw: Draw, k: int) -> Tensors:
        layout, first_row, first_pick = [], 0, 0
        for run, start in zip(draw.runs, starts, strict=True):
            layout.append((first_row, first_pick, start, run.phase))
            first_row, first_pick = first_row + run.span[1] - run.span[0], first_pick + run.picks
        runs = self._memory.copied(np.array(layout, np.int64))
        scales = self._memory.copied(np.array([run.scale for run in draw.runs], np.float64))
        picks = systematic_rows(rows, table.area_column, runs, scales, first_row, k, draw.stride, draw.offset)
        return self._gathered(table.plan, rows, picks, k)

    def _gathered(self, plan: ColumnPlan, table: Any, picks: Any, rows: int) -> Tensors:
        terms = plan.layout.tobytes(), plan.affine.tobytes()
        if terms not in self._kept:
            self._kept[terms] = self._memory.copied(plan.layout), self._memory.copied(plan.affine)
        flat = self._cupy.empty(rows * len(plan.layout), np.float32)
        layout, affine = self._kept[terms]
        gather_columns(table, picks, rows, layout, affine, flat)
        return dict(plan.split(torch.from_dlpack(flat), rows))

    def _whole_table(self, table: Table) -> KeptTable:
        rows, areas = self._cupy.empty((table.drawable, table.width), np.float32), []
        for start in range(0, table.drawable, FILL_ROWS["surface"]):
            piece = table.read([(start, min(start + FILL_ROWS["surface"], table.drawable))])
            rows[start : start + len(piece)] = self._cupy.asarray(piece, blocking=True)
            if table.area_column is not None:
                areas.append(piece[:, table.area_column].copy())
        return KeptTable(rows, np.concatenate(areas) if areas else None)
