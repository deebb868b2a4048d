"""The one path from a case to tensors. Training draws rows; evaluation and prediction walk all of them."""

import functools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import cast

import numpy as np
import torch

from domino_pipe.cases.case import Case, condition_column
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.batch import Sample
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.cache.walls import grid_nodes
from domino_pipe.data.derived import NO_FEATURES, Features
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.sampling.gpu_placement import GpuPlacement
from domino_pipe.data.sampling.placement import HostPlacement, Tensors
from domino_pipe.data.sampling.region_task import RegionTask
from domino_pipe.data.sampling.row_keys import set_weights, with_long_integers
from domino_pipe.data.sampling.tasks import WHOLE, ArrayTask, FinishedTask, PointsTask, Program, Shard, Task
from domino_pipe.errors import ConfigError, warn
from domino_pipe.kernels.cuda.launch import INSTALL_HINT, has_cupy
from domino_pipe.runtime.forks import one_torch_thread_if_forked
from domino_pipe.runtime.memory import require_memory
from domino_pipe.runtime.profiling import profile
from domino_pipe.store.chunks import Span

_NODE_KEYS = ("surf_grid", "grid")
_ROWS_READ_AT_ONCE = 1 << 18  # enough to make a search on a GPU worth its upload
_LEAST_ROWS_READ = 1 << 14  # the store's longest chunk


def check_sample(config: DataConfig, keys: Collection[str]) -> None:
    remedy = "Use a coarser grid or fewer points."
    if config.graph and config.graph.neighbors == "mesh" and "volume" in config.parts and "volume_mask" in keys:
        raise ConfigError(
            "data.graph.neighbors: a store does not keep how a volume's cells are joined, so 'mesh' is for surfaces. "
            "Set data.mode=surface, or give a number of neighbors."
        )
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
        self,
        config: DataConfig,
        normalization: Normalization,
        keys: Collection[str],
        device: torch.device,
        features: Features = NO_FEATURES,
    ) -> None:
        self._config, self._normalization, self._keys = config, normalization, dict.fromkeys(keys).keys()
        self._features = features
        one_torch_thread_if_forked()  # each process makes a sampler of its own
        self._placement = HostPlacement(device)
        if device.type == "cuda" and has_cupy():
            self._placement = GpuPlacement(device, config.device_budget_gb)
        elif device.type == "cuda":
            warn(f"CuPy is not installed, so batches are built on the CPU and moved to the GPU. {INSTALL_HINT}")

    def view(self, case: Case, cache: Cache) -> CaseView:
        return CaseView(case, cache, self._normalization, self._config, self._keys, self._placement, self._features)

    def program(self, view: CaseView, shard: Shard = WHOLE) -> Program:
        """How the case's samples are made. The first call builds what they need of the cache as a whole."""
        programs = view.once("programs", dict)
        if shard not in programs:
            programs.setdefault(shard, Program([*self._points_tasks(view, shard), *self._array_tasks(view)]))
        return programs[shard]

    def sample(self, view: CaseView, key: int, index: int, shard: Shard = WHOLE) -> Sample:
        """A pure function of the case and the random `key`, but for `index`, which is `case_index`."""
        return self._samples([view], [key], [index], shard, ())

    def batch(self, views: Sequence[CaseView], keys: Sequence[int], indices: Sequence[int], shard: Shard) -> Sample:
        """Those samples, stacked. Their programs must have the same outputs."""
        return self._samples(views, keys, indices, shard, (len(views),))

    def prefetch(self, view: CaseView, key: int, shard: Shard) -> None:
        """Starts to fetch all that a sample reads from the store itself. The rest lies in the cache."""
        for task in self.program(view, shard).tasks:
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
                tensors |= self._placement.points(table, "geometry", vertices, points or table.drawable)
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

    def whole_part(self, view: CaseView, part: str, size: int | None, index: int) -> Iterator[Sample]:
        """Samples with all of a part's points, each with its own copy of the keys that describe the whole case."""
        if part not in view.parts:
            return
        context, size = self.context(view), size or view.points(part)
        with self._placement.selected():
            context["case_index"] = self._placement.numbers([index], ())
        if self._config.graph:
            chunks: Iterable[Tensors] = (tensors for _, tensors in self.regions(view, part, size))
        else:
            chunks = self._walk(view, part, size or view.table(part).drawable)
        for tensors in chunks:
            yield {key: None if values is None else values.clone() for key, values in context.items()} | tensors

    def _walk(self, view: CaseView, part: str, size: int) -> Iterator[Tensors]:
        """The part's keys, for each row that can be drawn, once. Each chunk has `size` rows, with its padding."""
        joined = view.joined(part)
        for rows in _in_chunks((block.rows for block in joined.walk(max(size, _LEAST_ROWS_READ))), size):
            with self._placement.selected():
                tensors = self._placement.points(joined, part, rows, size)
                if f"{part}_weights" in self._keys:
                    set_weights(tensors, part, [math.inf])
                tensors = with_long_integers(tensors)
            yield {key: values for key, values in tensors.items() if key in self._keys}

    def regions(self, view: CaseView, part: str, size: int | None) -> Iterator[tuple[np.ndarray, Tensors]]:
        """For each region of the part's graph: its core's rows in the store, and its keys."""
        task = RegionTask(view.regions(part, size), self._keys)
        for number in range(len(task.regions.index)):
            with self._placement.selected():
                tensors = self._placement.filled(task.outputs, functools.partial(task.fill_region, number, 1.0))
                tensors = with_long_integers(tensors)
            yield task.regions.core_rows(number), {key: own for key, own in tensors.items() if key in self._keys}

    @profile
    def _samples(
        self,
        views: Sequence[CaseView],
        keys: Sequence[int],
        indices: Sequence[int],
        shard: Shard,
        lead: tuple[int, ...],
    ) -> Sample:
        for view, key in zip(views, keys, strict=True):
            if view.case.is_remote:
                self.prefetch(view, key, shard)
        programs = [self.program(view, shard) for view in views]
        with self._placement.selected():
            tensors = with_long_integers(self._placement.samples(programs, keys, lead))
            tensors["case_index"] = self._placement.numbers(indices, lead)
            for tasks in zip(*(program.tasks for program in programs), strict=True):
                if isinstance(tasks[0], PointsTask) and f"{tasks[0].kind}_weights" in self._keys:
                    set_weights(tensors, tasks[0].kind, [cast(PointsTask, own).law.rate for own in tasks])
        return {key: tensors.get(key) for key in self._keys}

    def _points_tasks(self, view: CaseView, shard: Shard) -> list[Task]:
        """Every shard has the whole geometry, as it has the grids."""
        tasks: list[Task] = []
        for part in view.parts:
            if self._config.graph:
                tasks.append(RegionTask(view.regions(part, view.points(part)), self._keys))
                continue
            wanted, finished = (view.drawn_from(part), part, view.points(part), shard), view.finished(part)
            tasks.append(FinishedTask(*wanted, finished) if finished else PointsTask(*wanted))
        if "geometry_mask" in self._keys:
            tasks.append(PointsTask(view.vertices(), "geometry", self._config.geometry_points))
        return tasks

    def _array_tasks(self, view: CaseView) -> list[ArrayTask]:
        case = view.case
        tasks = [ArrayTask(key, nodes, key) for key, nodes in self._nodes.items()]
        for key, values in view.case_features().items():
            tasks.append(ArrayTask(key, values, (key, case.fingerprint), values.shape[1:]))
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
    def _nodes(self) -> dict[str, np.ndarray]:
        wanted = [key for key in _NODE_KEYS if key in self._keys]
        return {key: grid_nodes(self._config.grid, self._normalization.box_of(key)) for key in wanted}


def _in_chunks(blocks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The same rows, `size` at a time. The last chunk may be shorter."""
    left = None
    for block in blocks:
        rows = block if left is None else np.concatenate([left, block])
        whole = len(rows) - len(rows) % size
        yield from (rows[start : start + size] for start in range(0, whole, size))
        left = rows[whole:].copy() if whole < len(rows) else None
    if left is not None:
        yield left
