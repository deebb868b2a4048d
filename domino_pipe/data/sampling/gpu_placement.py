"""Builds a sample's tensors on a GPU with CuPy, and hands them to torch without a copy.

Both libraries stay on the default stream, so their work is ordered and a steady step never waits for the host.
"""

import math
import threading
from collections import deque
from collections.abc import Hashable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from domino_pipe.data.derived.view import FILL_ROWS, CaseView, Table
from domino_pipe.data.sampling.placement import Filler, HostPlacement, KeptTable
from domino_pipe.kernels.arrays import gpu_selected
from domino_pipe.kernels.columns import ColumnPlan
from domino_pipe.kernels.cpu.mesh_tree import MeshTree
from domino_pipe.kernels.cpu.neighbors import PointTree
from domino_pipe.kernels.cuda import search
from domino_pipe.kernels.cuda.gather import gather_columns
from domino_pipe.kernels.cuda.launch import load_cupy
from domino_pipe.runtime.profiling import profile

# The few blocks that one sample lacks are searched on the host, with the same answers: the GPU would need the tree
# uploaded and the step stalled.
GPU_SEARCH_FROM = 1 << 16


class GpuPlacement(HostPlacement):
    def __init__(self, device: torch.device, budget_gb: float) -> None:
        super().__init__(device)
        self._cupy = load_cupy()
        self._free_bytes = budget_gb * 1e9
        self._admitted: dict[str, bool] = {}
        self._kept: dict[Hashable, Any] = {}
        self._uploads: deque[tuple[Any, np.ndarray]] = deque()
        self._lock = threading.Lock()

    def selected(self) -> AbstractContextManager[Any]:
        """The current device is per thread, so every prefetch thread comes through here."""
        return gpu_selected(self.device.index)

    def kept_tables(self, view: CaseView) -> dict[str, KeptTable] | None:
        return {part: self._kept_table(view.table(part)) for part in view.parts} if self._admits(view) else None

    def _admits(self, view: CaseView) -> bool:
        """First come, first kept: every epoch visits every case, so evicting one for another would gain nothing."""
        name = view.case.fingerprint
        if name and name not in self._admitted:
            floats = sum(view.table(part).count * view.table(part).width for part in view.parts)
            floats += sum(math.prod(grid.shape) for grid in view.distance_grids().values())
            floats += 3 * len(view.case.arrays["stl_coordinates"])
            with self._lock:
                if name not in self._admitted:
                    self._admitted[name] = 4 * floats <= self._free_bytes
                    self._free_bytes -= 4 * floats * self._admitted[name]
        return self._admitted.get(name, False)

    def _kept_table(self, table: Table) -> KeptTable:
        if table not in self._kept:
            rows, weights = self._cupy.empty((table.drawable, table.width), np.float32), []
            for start in range(0, table.drawable, FILL_ROWS["surface"]):
                piece = table.read([(start, min(start + FILL_ROWS["surface"], table.drawable))])
                rows[start : start + len(piece)] = self._cupy.asarray(piece, blocking=True)
                if table.area_column is not None:
                    weights.append(piece[:, table.area_column].copy())
            self._kept[table] = KeptTable(rows, np.concatenate(weights) if weights else None)
        return self._kept[table]

    def filled(self, shape: tuple[int, ...], fill: Filler, keep_as: Hashable | None = None) -> torch.Tensor:
        if keep_as is None:
            return torch.from_dlpack(self._uploaded(shape, np.float32, fill))
        if keep_as not in self._kept:
            self._kept[keep_as] = self.filled(shape, fill)
        return self._kept[keep_as].clone()

    def number(self, value: int) -> torch.Tensor:
        return torch.from_dlpack(self._cupy.arange(value, value + 1, dtype=np.int64))[0]

    @profile
    def gathered(self, plan: ColumnPlan, table: Any, picks: np.ndarray, rows: int) -> dict[str, torch.Tensor]:
        if isinstance(table, np.ndarray):
            host, places = table, self._cupy.arange(len(picks), dtype=np.int64)
            table = self._uploaded(
                (len(picks), host.shape[1]), np.float32, lambda target: host.take(picks, 0, target, "clip")
            )
        else:
            places = self._copied(picks)
        terms = plan.layout.tobytes(), plan.affine.tobytes()
        if terms not in self._kept:
            self._kept[terms] = self._copied(plan.layout), self._copied(plan.affine)
        flat = self._cupy.empty(rows * len(plan.layout), np.float32)
        layout, affine = self._kept[terms]
        gather_columns(table, places, rows, layout, affine, flat)
        return dict(plan.split(torch.from_dlpack(flat), rows))

    def query_mesh(self, tree: MeshTree, points: np.ndarray) -> np.ndarray:
        if len(points) < GPU_SEARCH_FROM:
            return super().query_mesh(tree, points)
        with self.selected():
            return self._cupy.asnumpy(search.query_mesh(search.upload_tree(tree), self._copied(points)))

    def query_points(self, tree: PointTree, queries: np.ndarray, k: int) -> np.ndarray:
        if len(queries) < GPU_SEARCH_FROM:
            return super().query_points(tree, queries, k)
        with self.selected():
            return self._cupy.asnumpy(search.query_points(search.upload_tree(tree), self._copied(queries), k)[0])

    def _copied(self, array: np.ndarray) -> Any:
        return self._uploaded(array.shape, array.dtype, lambda target: np.copyto(target, array))

    def _uploaded(self, shape: tuple[int, ...], dtype: Any, fill: Filler) -> Any:
        """Sends a pinned buffer without waiting, and holds on to it until the copy has finished."""
        count = math.prod(shape)
        memory = self._cupy.cuda.alloc_pinned_memory(count * np.dtype(dtype).itemsize)
        pinned = np.frombuffer(memory, dtype, count).reshape(shape)
        fill(pinned)
        array, stream = self._cupy.empty(shape, dtype), self._cupy.cuda.get_current_stream()
        array.set(pinned, stream=stream)
        with self._lock:
            self._uploads.append((stream.record(), pinned))
            while self._uploads and self._uploads[0][0].done:
                self._uploads.popleft()
        return array
