"""Builds a sample's tensors on a GPU with CuPy, and hands them to torch without a copy.

A table that is kept on the device is drawn from there. Everything else is finished on the host, in pinned memory, and
uploaded on a stream of its own. Both libraries compute on the default stream, so a steady step never waits.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch

from domino_pipe.data.cache.table import Table
from domino_pipe.data.cache.view import FILL_ROWS
from domino_pipe.data.sampling.gpu_memory import GpuMemory
from domino_pipe.data.sampling.placement import HostPlacement, Tensors
from domino_pipe.data.sampling.tasks import (
    ArraySpec,
    ArrayTask,
    PointsTask,
    Program,
    Task,
    run_programs,
)
from domino_pipe.kernels.cpu.search.mesh_tree import MeshTree
from domino_pipe.kernels.cpu.search.neighbors import PointTree
from domino_pipe.kernels.cuda import search
from domino_pipe.kernels.cuda.gather import gather_columns
from domino_pipe.kernels.cuda.launch import load_cupy
from domino_pipe.kernels.cuda.systematic import picked_rows
from domino_pipe.runtime.profiling import profile

# The few blocks that one training sample lacks are searched on the host, with the same answers: the GPU would need the
# tree uploaded and the step stalled.
GPU_SEARCH_FROM = 1 << 16
_ALIGNMENT = 64  # bytes
_TABLES_SHARE = 0.75  # of the budget. The rest is for grids, which spare far more uploads for their size.


class GpuPlacement(HostPlacement):
    """First come, first kept: every epoch visits every case, so evicting one for another would gain nothing."""

    def __init__(self, device: torch.device, budget_gb: float | None) -> None:
        super().__init__(device)
        self._cupy, self._memory = load_cupy(), GpuMemory(device, budget_gb)
        self._kept: dict[Hashable, Any] = {}  # None for what did not fit
        self._refused_once: set[Hashable] = set()
        self._lock = threading.Lock()

    def selected(self) -> AbstractContextManager[Any]:
        return self._memory.selected()

    @profile
    def samples(self, programs: Sequence[Program], keys: Sequence[int], lead: tuple[int, ...]) -> Tensors:
        samples = [self._sample(program, key) for program, key in zip(programs, keys, strict=True)]
        return {key: _stacked([sample[key] for sample in samples], lead) for key in samples[0]}

    def numbers(self, values: Sequence[int], lead: tuple[int, ...]) -> torch.Tensor:
        made = [self._cupy.arange(value, value + 1, dtype=np.int64) for value in values]
        return torch.from_dlpack(self._cupy.concatenate(made)).reshape(lead)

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

    def _sample(self, program: Program, key: int) -> Tensors:
        tensors: Tensors = {}
        streamed: list[Task] = []
        for task in program.tasks:
            if isinstance(task, PointsTask) and (rows := self._kept_table(task.table)) is not None:
                tensors |= self._drawn(task, rows, key)
            elif isinstance(task, ArrayTask) and (kept := self._kept_array(task)) is not None:
                tensors[task.outputs[0].key] = kept.clone()
            else:
                streamed.append(task)
        if streamed:
            rest = self._once(tuple(streamed), lambda: Program(streamed))
            tensors |= self.filled(rest.outputs, lambda arrays: run_programs([rest], [key], arrays))
        return tensors

    def _once(self, name: Hashable, make: Callable[[], Any]) -> Any:
        if name not in self._kept:
            with self._lock:
                if name not in self._kept:
                    self._kept[name] = make()
        return self._kept[name]

    def _kept_table(self, table: Table) -> Any:
        """(drawable, width) on the device, or None."""
        size = 4 * table.drawable * table.width
        return self._kept_if_it_fits(table, size, _TABLES_SHARE, lambda: self._whole_table(table))

    def _kept_array(self, task: ArrayTask) -> torch.Tensor | None:
        if not task.name:
            return None
        (spec,) = task.outputs
        return self._kept_if_it_fits(task.name, spec.nbytes, 1.0, lambda: self.array(task)[spec.key])

    def _kept_if_it_fits(self, name: Hashable, size: int, share: float, make: Callable[[], Any]) -> Any:
        """What is refused gets one more chance, in the next pass. By then the steps have taken their own memory."""
        if name not in self._kept:
            with self._lock:
                if name not in self._kept:
                    is_first_pass = name not in self._refused_once
                    if self._memory.admits(size, share, is_first_pass):
                        self._kept[name] = make()
                    elif is_first_pass:
                        self._refused_once.add(name)
                    else:
                        self._kept[name] = None
        return self._kept.get(name)

    def _drawn(self, task: PointsTask, rows: Any, key: int) -> Tensors:
        plan, copied = task.table.plan, self._memory.copied
        picks = picked_rows(rows, task.table.area_column, task.runs(key), partial(task.in_order, key), copied)
        terms = plan.layout.tobytes(), plan.affine.tobytes()
        layout, affine = self._once(terms, lambda: (copied(plan.layout), copied(plan.affine)))
        flat = self._cupy.empty(task.rows * len(plan.layout), np.float32)
        gather_columns(rows, picks, task.rows, layout, affine, flat)
        mask = self._cupy.arange(task.rows, dtype=np.int64) < len(picks)
        arrays = dict(plan.split(flat, task.rows)) | {task.outputs[-1].key: mask}
        return {key: torch.from_dlpack(array) for key, array in arrays.items()}

    def filled(self, specs: Sequence[ArraySpec], fill_arrays: Callable[[list[np.ndarray]], object]) -> Tensors:
        """The arrays travel as one."""
        sizes = [spec.nbytes for spec in specs]
        *starts, total = np.cumsum([0, *(size - size % -_ALIGNMENT for size in sizes)]).tolist()

        def split(flat: Any) -> list[Any]:
            places = zip(specs, starts, sizes, strict=True)
            return [flat[start : start + size].view(spec.dtype).reshape(spec.shape) for spec, start, size in places]

        with self._memory.streamed(total, lambda pinned: fill_arrays(split(pinned))) as flat:
            return {spec.key: torch.from_dlpack(own.copy()) for spec, own in zip(specs, split(flat), strict=True)}

    def _whole_table(self, table: Table) -> Any:
        rows = self._cupy.empty((table.drawable, table.width), np.float32)
        for start in range(0, table.drawable, FILL_ROWS["surface"]):
            block = table.read([(start, min(start + FILL_ROWS["surface"], table.drawable))])
            rows[start : start + len(block)] = self._cupy.asarray(block, blocking=True)
        return rows


def _stacked(tensors: list[torch.Tensor], lead: tuple[int, ...]) -> torch.Tensor:
    return torch.stack(tensors) if len(tensors) > 1 else tensors[0].reshape(lead + tensors[0].shape)
