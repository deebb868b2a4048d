"""Builds a batch's tensors on the host. `gpu_placement` does the same on a GPU."""

import contextlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from domino_pipe.data.cache.table import Columns
from domino_pipe.data.sampling.tasks import ArraySpec, ArrayTask, Program, fill_points, point_specs, run_programs
from domino_pipe.kernels.cpu.search.distance import query_mesh
from domino_pipe.kernels.cpu.search.mesh_tree import MeshTree
from domino_pipe.kernels.cpu.search.neighbors import PointTree, query_points
from domino_pipe.runtime.buffers import empty
from domino_pipe.runtime.devices import device_guard, to_device
from domino_pipe.runtime.profiling import profile

Tensors = dict[str, torch.Tensor]


class HostPlacement:
    """With a GPU as `device`, tensors are built in pinned memory and sent there."""

    may_wait = False  # for the device, as when no training step is under way

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def selected(self) -> AbstractContextManager[Any]:
        return contextlib.nullcontext() if self.device.type == "cpu" else device_guard(self.device)

    @profile
    def samples(self, programs: Sequence[Program], keys: Sequence[int], lead: tuple[int, ...]) -> Tensors:
        """The samples of programs with equal outputs. `lead` is (B,) for a batch, and () for a single sample."""
        tensors = {spec.key: self._empty(spec, lead) for spec in programs[0].outputs}
        run_programs(programs, keys, [tensor.numpy() for tensor in tensors.values()])
        return self._sent(tensors)

    def numbers(self, values: Sequence[int], lead: tuple[int, ...]) -> torch.Tensor:
        """int64."""
        return to_device(np.array(values, np.int64).reshape(lead), self.device)

    def filled(self, specs: Sequence[ArraySpec], fill_arrays: Callable[[list[np.ndarray]], object]) -> Tensors:
        """Tensors with the values that `fill_arrays` writes on the host."""
        tensors = {spec.key: self._empty(spec) for spec in specs}
        fill_arrays([tensor.numpy() for tensor in tensors.values()])
        return self._sent(tensors)

    def array(self, task: ArrayTask) -> Tensors:
        return self.filled(task.outputs, lambda arrays: task.fill(0, arrays))

    @profile
    def points(self, table: Columns, kind: str, rows: np.ndarray, length: int) -> Tensors:
        """The keys of some of the table's rows (R, width), padded to `length`."""
        picks = np.arange(len(rows), dtype=np.int32)
        return self.filled(point_specs(table, kind, length), lambda arrays: fill_points(table, rows, picks, arrays))

    def query_mesh(self, tree: MeshTree, points: np.ndarray) -> np.ndarray:
        return query_mesh(tree, points)

    def query_points(self, tree: PointTree, queries: np.ndarray, k: int) -> np.ndarray:
        return query_points(tree, queries, k)[0]

    def _empty(self, spec: ArraySpec, lead: tuple[int, ...] = ()) -> torch.Tensor:
        if self.device.type == "cpu":
            return torch.from_numpy(empty(lead + spec.shape, spec.dtype))
        # torch recycles pinned memory, once the copies from it have finished.
        return torch.empty(lead + spec.shape, dtype=getattr(torch, spec.dtype.name), device="cpu", pin_memory=True)

    def _sent(self, tensors: Tensors) -> Tensors:
        if self.device.type == "cpu":
            return tensors
        return {key: tensor.to(self.device, non_blocking=True) for key, tensor in tensors.items()}
