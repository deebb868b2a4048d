"""Builds a sample's tensors on the host. `gpu_placement` does the same on a GPU."""

import contextlib
import itertools
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import torch

from domino_pipe.data.cache.surface_table import SurfaceTable
from domino_pipe.data.cache.view import Table
from domino_pipe.data.cache.volume_table import VolumeTable
from domino_pipe.data.sampling.systematic import Draw
from domino_pipe.data.sampling.windows import first_places
from domino_pipe.kernels.columns import ColumnPlan
from domino_pipe.kernels.cpu.gather import gather_columns
from domino_pipe.kernels.cpu.jit import frozen
from domino_pipe.kernels.cpu.search.distance import query_mesh
from domino_pipe.kernels.cpu.search.mesh_tree import MeshTree
from domino_pipe.kernels.cpu.search.neighbors import PointTree, query_points
from domino_pipe.kernels.cpu.systematic import mixed, systematic_rows
from domino_pipe.runtime.buffers import empty_floats
from domino_pipe.runtime.devices import device_guard
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import parallel_each, parallel_ranges

Filler = Callable[[np.ndarray], object]
Tensors = dict[str, torch.Tensor]
_GATHERED_AT_ONCE = 1 << 15


class KeptTable(NamedTuple):
    rows: Any  # (drawable, width), on the device
    areas: np.ndarray | None  # (drawable,), on the host


class HostPlacement:
    """With a GPU as `device`, finished tensors are pinned and sent there."""

    shares_work = True  # whether several threads may build one sample
    may_wait = False  # for the device, as when no training step is under way

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def selected(self) -> AbstractContextManager[Any]:
        return contextlib.nullcontext() if self.device.type == "cpu" else device_guard(self.device)

    def kept_table(self, table: Table) -> KeptTable | None:
        """The table, if it stays on the device between samples. The host keeps none."""
        return None

    def kept_array(self, shape: tuple[int, ...], fill: Filler, name: Hashable) -> torch.Tensor | None:
        """The same for the values that `fill` writes. They must not be edited."""
        return None

    def filled(self, shape: tuple[int, ...], fill: Filler) -> torch.Tensor:
        """A float32 tensor of the caller's own, whose values `fill` writes."""
        array = empty_floats(shape)
        fill(array)
        return self._tensor(array)

    def number(self, value: int) -> torch.Tensor:
        """An int64 scalar."""
        return self._tensor(np.array(value, np.int64))

    @profile
    def gathered(self, plan: ColumnPlan, table: Any, picks: np.ndarray, rows: int) -> Tensors:
        """The plan's outputs, for the table's rows `picks`, padded to `rows`."""
        flat = empty_floats((rows * len(plan.layout),))
        gather_columns(plan, table, picks, flat)
        if len(picks) < rows:
            for output, (_, array) in zip(plan.outputs, plan.split(flat, rows), strict=True):
                array[len(picks) :] = output.padding
        return self._outputs(plan, flat, rows)

    @profile
    def large_sample(self, table: Table, draw: Draw, k: int) -> Tensors:
        """The plan's outputs for a large sample, built on all threads."""
        flat = empty_floats((k * len(table.plan.layout),))
        firsts = [0, *itertools.accumulate(run.picks for run in draw.runs)]
        if isinstance(table, VolumeTable):
            _gather_volume(table, draw, firsts, flat)
        else:
            _gather_surface(table, draw, firsts, flat)
        return self._outputs(table.plan, flat, k)

    def query_mesh(self, tree: MeshTree, points: np.ndarray) -> np.ndarray:
        return query_mesh(tree, points)

    def query_points(self, tree: PointTree, queries: np.ndarray, k: int) -> np.ndarray:
        return query_points(tree, queries, k)[0]

    def _outputs(self, plan: ColumnPlan, flat: np.ndarray, rows: int) -> Tensors:
        if self.device.type == "cpu":  # NumPy makes views several times faster than torch
            return {name: torch.from_numpy(array) for name, array in plan.split(flat, rows)}
        return dict(plan.split(self._tensor(flat), rows))

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(array)
        return tensor if self.device.type == "cpu" else tensor.pin_memory().to(self.device, non_blocking=True)


def _gather_volume(table: VolumeTable, draw: Draw, firsts: list[int], flat: np.ndarray) -> None:
    """A volume's rows go from the arrays that were read straight to their places, with no table between."""

    def gather(place: int) -> None:
        for first_column, (array,), (picks,) in table.sources([draw.runs[place].span]):
            gather_columns(table.plan, array, picks, flat, firsts[place], first_column)

    parallel_each(gather, range(len(draw.runs)))


def _gather_surface(table: SurfaceTable, draw: Draw, firsts: list[int], flat: np.ndarray) -> None:
    spans = [run.span for run in draw.runs]
    *starts, count = first_places(spans)
    rows, picks = empty_floats((count, table.width)), np.empty(firsts[-1], np.int32)

    def pick(place: int) -> None:
        run, own = draw.runs[place], picks[firsts[place] : firsts[place + 1]]
        systematic_rows(frozen(rows), table.area_column or 0, starts[place], run.phase, run.scale, own)

    def gather(start: int, stop: int) -> None:
        gather_columns(table.plan, rows, mixed(picks, draw.stride, draw.offset, start, stop), flat, start)

    table.read_into(spans, rows, then=pick)
    parallel_ranges(gather, len(picks), _GATHERED_AT_ONCE)
