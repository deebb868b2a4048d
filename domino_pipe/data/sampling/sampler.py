"""The one path from a case to tensors. Training draws rows; evaluation and prediction walk all of them."""

import functools
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import torch

from domino_pipe.cases.case import Case, condition_column
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.batch import Sample
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.cache.walls import grid_nodes
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.sampling.gpu_placement import GpuPlacement
from domino_pipe.data.sampling.placement import HostPlacement, Tensors
from domino_pipe.data.sampling.tasks import WHOLE, ArrayTask, FinishedTask, PointsTask, Program
from domino_pipe.errors import ConfigError, warn
from domino_pipe.kernels.cuda.launch import INSTALL_HINT, has_cupy
from domino_pipe.runtime.forks import one_torch_thread_if_forked
from domino_pipe.runtime.memory import require_memory
from domino_pipe.runtime.profiling import profile
from domino_pipe.store.chunks import Span

_NODE_KEYS = ("surf_grid", "grid")
_ROWS_READ_AT_ONCE = 1 << 18  # enough to make a search on a GPU worth its upload


def check_sample_size(config: DataConfig, keys: Collection[str]) -> None:
    remedy = "Use a coarser grid or fewer points."
    require_memory(_working_bytes(config, keys), "grid, *_points: one sample of these sizes", remedy, ConfigError)


def _working_bytes(config: DataConfig, keys: Collection[str]) -> int:
    surface_floats = 16 + 16 * config.surface_neighbors * ("surface_mesh_neighbors" in keys)
    floats_by_key = {
        **dict.fromkeys((*_NODE_KEYS, "sdf_surf_grid", "sdf_grid"), 4 * math.prod(config.grid)),
        "sdf_body_grid": 8 * math.prod(config.body_grid or ()),
        "ideal_flow": 16 * config.flow_resolution**3,
        "packed_flow": 4 * config.flow_resolution**3,
        "geometry_mask": 4 * (config.geometry_points or 0),
        "volume_mask": 32 * (config.volume_points or 0),
        "surface_mask": surface_floats * (config.surface_points or 0),
    }
    return 4 * sum(floats_by_key.get(key, 0) for key in keys)


class Sampler:
    """Makes `keys`, and computes nothing that they do not need."""

    def __init__(
        self, config: DataConfig, normalization: Normalization, keys: Collection[str], device: torch.device
    ) -> None:
        self._config, self._normalization, self._keys = config, normalization, dict.fromkeys(keys).keys()
        one_torch_thread_if_forked()  # each process makes a sampler of its own
        self._placement = HostPlacement(device)
        if device.type == "cuda" and has_cupy():
            self._placement = GpuPlacement(device, config.device_budget_gb)
        elif device.type == "cuda":
            warn(f"CuPy is not installed, so batches are built on the CPU and moved to the GPU. {INSTALL_HINT}")

    def view(self, case: Case, cache: Cache) -> CaseView:
        return CaseView(case, cache, self._normalization, self._config, self._keys, self._placement)

    def program(self, view: CaseView) -> Program:
        """How the case's samples are made. The first call builds what they need of the cache as a whole."""
        return view.once("program", lambda: Program([*self._points_tasks(view), *self._array_tasks(view)]))

    def sample(self, view: CaseView, key: int, index: int) -> Sample:
        """A pure function of the case and the random `key`, but for `index`, which is `case_index`."""
        return self._samples([view], [key], [index], ())

    def batch(self, views: Sequence[CaseView], keys: Sequence[int], indices: Sequence[int]) -> Sample:
        """Those samples, stacked. Their programs must have the same outputs."""
        return self._samples(views, keys, indices, (len(views),))

    def prefetch(self, view: CaseView, key: int) -> None:
        """Starts to fetch all that a sample reads from the store itself. The rest lies in the cache."""
        for task in self.program(view).tasks:
            if isinstance(task, PointsTask):
                task.prefetch(key)

    def context(self, view: CaseView) -> Sample:
        """The keys that describe the whole case, with every per-point key None. No seed or name enters."""
        tensors: Tensors = {}
        self._placement.may_wait = True
        with self._placement.selected():
            for task in self._array_tasks(view):
                tensors |= self._placement.array(task)
            if "geometry_mask" in self._keys:
                table, points = view.vertices(), self._config.geometry_points
                vertices = table.read([(0, table.picks(points))])
                tensors |= self._placement.points(table, "geometry", vertices, points or table.count)
        return {key: tensors.get(key) for key in self._keys}

    def chunks(self, view: CaseView, part: str, size: int, limit: int | None = None) -> Iterator[tuple[Span, Sample]]:
        """The per-point keys of a part's rows, in the table's order, up to `limit` of them."""
        table = view.table(part)
        count = min(table.count, limit or table.count)
        step = size * max(_ROWS_READ_AT_ONCE // size, 1)
        for first in range(0, count, step):
            rows = table.read([(first, min(first + step, count))])
            for start in range(0, len(rows), size):
                own = rows[start : start + size]
                with self._placement.selected():
                    tensors = self._placement.points(table, part, own, len(own))
                span = first + start, first + start + len(own)
                yield span, {key: value for key, value in tensors.items() if key in self._keys}

    @profile
    def _samples(
        self, views: Sequence[CaseView], keys: Sequence[int], indices: Sequence[int], lead: tuple[int, ...]
    ) -> Sample:
        for view, key in zip(views, keys, strict=True):
            if view.case.is_remote:
                self.prefetch(view, key)
        programs = list(map(self.program, views))
        with self._placement.selected():
            tensors = self._placement.samples(programs, keys, lead)
            tensors["case_index"] = self._placement.numbers(indices, lead)
        return {key: tensors.get(key) for key in self._keys}

    def _points_tasks(self, view: CaseView) -> list[PointsTask]:
        tasks = []
        for part in view.parts:
            wanted, finished = (view.table(part), part, view.points(part), WHOLE), view.finished(part)
            tasks.append(FinishedTask(*wanted, finished) if finished else PointsTask(*wanted))
        if "geometry_mask" in self._keys:
            tasks.append(PointsTask(view.vertices(), "geometry", self._config.geometry_points))
        return tasks

    def _array_tasks(self, view: CaseView) -> list[ArrayTask]:
        case = view.case
        tasks = [ArrayTask(key, self._nodes, "nodes") for key in _NODE_KEYS if key in self._keys]
        for key, grid in view.grids().items():
            tasks.append(ArrayTask(key, grid, (key, case.fingerprint) if case.fingerprint else None))
        constants = {
            "global_params_values": condition_column(case.info.conditions),
            "global_params_reference": condition_column(self._normalization.references),
            "body_min_max": np.array(case.info.geometry["bounds"], np.float32),
            "surface_min_max": np.array(self._normalization.surface_box, np.float32),
            "volume_min_max": np.array(self._normalization.volume_box, np.float32),
        }
        wanted = {key: values for key, values in constants.items() if key in self._keys}
        return tasks + [ArrayTask(key, values, (key, values.tobytes())) for key, values in wanted.items()]

    @functools.cached_property
    def _nodes(self) -> np.ndarray:
        return grid_nodes(self._config.grid)
