"""Builds a sample's tensors on the host. `gpu_placement` does the same on a GPU."""

import contextlib
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch

from domino_pipe.data.derived.view import CaseView
from domino_pipe.data.sampling.buffers import empty_floats
from domino_pipe.kernels.columns import ColumnPlan
from domino_pipe.kernels.cpu.distance import query_mesh
from domino_pipe.kernels.cpu.gather import gather_columns
from domino_pipe.kernels.cpu.mesh_tree import MeshTree
from domino_pipe.kernels.cpu.neighbors import PointTree, query_points
from domino_pipe.runtime.devices import device_guard
from domino_pipe.runtime.profiling import profile

Filler = Callable[[np.ndarray], object]


class KeptTable(NamedTuple):
    rows: Any  # (drawable, width), on the device
    weights: np.ndarray | None  # (drawable,), on the host


class HostPlacement:
    """With a GPU as `device`, finished tensors are pinned and sent there."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def selected(self) -> AbstractContextManager[Any]:
        return contextlib.nullcontext() if self.device.type == "cpu" else device_guard(self.device)

    def kept_tables(self, view: CaseView) -> dict[str, KeptTable] | None:
        """By part, if this case's arrays stay on the device between samples. The host keeps none."""
        return None

    def filled(self, shape: tuple[int, ...], fill: Filler, keep_as: Hashable | None = None) -> torch.Tensor:
        """A float32 tensor of the caller's own, whose values `fill` writes. They may be kept under `keep_as`."""
        array = empty_floats(shape)
        fill(array)
        return self._tensor(array)

    def number(self, value: int) -> torch.Tensor:
        """An int64 scalar."""
        return self._tensor(np.array(value, np.int64))

    @profile
    def gathered(self, plan: ColumnPlan, table: Any, picks: np.ndarray, rows: int) -> dict[str, torch.Tensor]:
        """The plan's outputs, for the table's rows `picks`, padded to `rows`."""
        flat = empty_floats((rows * len(plan.layout),))
        gather_columns(table, picks, rows, plan.layout, plan.affine, flat)
        if self.device.type == "cpu":  # NumPy makes views several times faster than torch
            return {name: torch.from_numpy(array) for name, array in plan.split(flat, rows)}
        return dict(plan.split(self._tensor(flat), rows))

    def query_mesh(self, tree: MeshTree, points: np.ndarray) -> np.ndarray:
        return query_mesh(tree, points)

    def query_points(self, tree: PointTree, queries: np.ndarray, k: int) -> np.ndarray:
        return query_points(tree, queries, k)[0]

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self.device.type == "cpu" else tensor.pin_memory().to(self.device, non_blocking=True)
