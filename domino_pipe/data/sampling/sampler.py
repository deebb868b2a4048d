"""The one path from a case to tensors. Training draws rows; evaluation and prediction walk all of them."""

import functools
import math
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any

import numpy as np
import torch

from domino_pipe.cases.case import Case, condition_column
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.batch import GEOMETRY_PADDING, Sample
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.view import CaseView, Table
from domino_pipe.data.cache.volume_table import VolumeTable
from domino_pipe.data.cache.walls import fill_grid
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.sampling.gpu_placement import GpuPlacement
from domino_pipe.data.sampling.placement import Filler, HostPlacement, Tensors
from domino_pipe.data.sampling.systematic import is_large
from domino_pipe.data.sampling.windows import cyclic, pick, window_rows
from domino_pipe.errors import ConfigError, warn
from domino_pipe.kernels.cuda.launch import INSTALL_HINT, has_cupy
from domino_pipe.kernels.sampling import random_key
from domino_pipe.runtime.forks import one_torch_thread_if_forked
from domino_pipe.runtime.memory import require_memory
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import parallel_each
from domino_pipe.store.chunks import Span, prefetch_spans, read_into

Task = Callable[[], Tensors]
_NODE_KEYS = frozenset({"surf_grid", "grid"})
_ROWS_READ_AT_ONCE = 1 << 18  # enough to make a search on a GPU worth its upload
_SHARED_FROM = 1 << 23  # bytes. A smaller sample is built before another thread has woken.


def check_sample_size(config: DataConfig, keys: Collection[str]) -> None:
    remedy = "Use a coarser grid or fewer points."
    require_memory(_working_bytes(config, keys), "grid, *_points: one sample of these sizes", remedy, ConfigError)


def _working_bytes(config: DataConfig, keys: Collection[str]) -> int:
    surface_floats = 16 + 16 * config.surface_neighbors * ("surface_mesh_neighbors" in keys)
    floats_by_key = {
        **dict.fromkeys((*_NODE_KEYS, "sdf_surf_grid", "sdf_grid"), 4 * math.prod(config.grid)),
        "sdf_body_grid": 8 * math.prod(config.body_grid or ()),
        "ideal_flow": 16 * config.flow_resolution**3,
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
        self._is_worth_sharing = self._placement.shares_work and _working_bytes(config, keys) >= _SHARED_FROM

    def view(self, case: Case, cache: Cache) -> CaseView:
        return CaseView(case, cache, self._normalization, self._config, self._keys, self._placement)

    @profile
    def sample(self, view: CaseView, key: int, index: int) -> Sample:
        """A pure function of the case and the random `key`, but for `index`, which is `case_index`."""
        if view.case.is_remote:
            self.prefetch(view, key)
        tasks: list[Task] = [functools.partial(self._drawn, view, part, random_key(key, part)) for part in view.parts]
        tasks += self._context_tasks(view, random_key(key, "geometry"))
        tasks.append(lambda: {"case_index": self._placement.number(index)})
        sample: Sample = dict.fromkeys(self._keys)
        if self._is_worth_sharing and view.is_warm:
            parallel_each(lambda task: self._run([task], sample), tasks)
        else:
            self._run(tasks, sample)
        view.is_warm = True
        return sample

    def prefetch(self, view: CaseView, key: int) -> None:
        """Starts to fetch all that a sample reads from the store itself. The rest lies in the cache."""
        table = view.table("volume") if "volume" in view.parts else None
        if isinstance(table, VolumeTable):
            table.prefetch(table.window(self._config.volume_points or table.count, random_key(key, "volume")).spans)
        if "geometry_mask" in self._keys:
            vertices = view.case.arrays["stl_coordinates"]
            count = self._config.geometry_points or len(vertices)
            prefetch_spans(vertices, cyclic(0, len(vertices), random_key(key, "geometry"), count))

    def context(self, view: CaseView) -> Sample:
        """The keys that describe the whole case, with every per-point key None. No seed or name enters."""
        sample: Sample = dict.fromkeys(self._keys)
        self._placement.may_wait = True
        self._run(self._context_tasks(view, 0), sample)
        return sample

    def chunks(self, view: CaseView, part: str, size: int, limit: int | None = None) -> Iterator[tuple[Span, Sample]]:
        """The per-point keys of a part's rows, in the table's order, up to `limit` of them."""
        table = view.table(part)
        count = min(table.count, limit or table.count)
        step = size * max(_ROWS_READ_AT_ONCE // size, 1)
        for first in range(0, count, step):
            rows = table.read([(first, min(first + step, count))])
            for start in range(0, len(rows), size):
                picks = np.arange(start, min(start + size, len(rows)))
                with self._placement.selected():
                    tensors = self._wanted(self._point_keys(table, part, rows, picks, len(picks)))
                yield (first + start, first + start + len(picks)), tensors

    def _run(self, tasks: list[Task], sample: Sample) -> None:
        with self._placement.selected():
            for task in tasks:
                sample.update(self._wanted(task()))

    def _wanted(self, tensors: Tensors) -> Sample:
        return {key: value for key, value in tensors.items() if key in self._keys}

    def _context_tasks(self, view: CaseView, offset: int) -> list[Task]:
        """The longest come first."""
        tasks: list[Task] = []
        if "geometry_mask" in self._keys:
            tasks.append(functools.partial(self._geometry, view.case, offset))
        for key in self._keys & _NODE_KEYS:
            tasks.append(functools.partial(self._array, key, (*self._config.grid, 3), fill_grid, "nodes"))
        for key, grid in view.grids().items():
            name = (key, view.case.fingerprint) if view.case.fingerprint else None
            tasks.append(functools.partial(self._array, key, grid.shape, functools.partial(read_into, grid), name))
        return [*tasks, functools.partial(self._constants, view.case)]

    def _constants(self, case: Case) -> Tensors:
        values = {
            "global_params_values": condition_column(case.info.conditions),
            "global_params_reference": condition_column(self._normalization.references),
            "body_min_max": np.array(case.info.geometry["bounds"], np.float32),
            "surface_min_max": np.array(self._normalization.surface_box, np.float32),
            "volume_min_max": np.array(self._normalization.volume_box, np.float32),
        }
        tensors: Tensors = {}
        for key in self._keys & values.keys():
            fill = functools.partial(read_into, values[key])
            tensors |= self._array(key, values[key].shape, fill, (key, values[key].tobytes()))
        return tensors

    @profile
    def _array(self, key: str, shape: tuple[int, ...], fill: Filler, name: Hashable) -> Tensors:
        """Under a `name`, it may stay on the device."""
        kept = self._placement.kept_array(shape, fill, name) if name else None
        return {key: self._placement.filled(shape, fill) if kept is None else kept.clone()}

    @profile
    def _geometry(self, case: Case, offset: int) -> Tensors:
        """A run of the shuffled vertices, from a random place in their ring."""
        vertices = case.arrays["stl_coordinates"]
        rows = self._config.geometry_points or len(vertices)
        real, start = min(rows, len(vertices)), offset % len(vertices)
        head = min(real, len(vertices) - start)

        def fill(target: np.ndarray) -> None:
            read_into(vertices, target[:head], start)
            if head < real:
                read_into(vertices, target[head:real])
            target[real:] = GEOMETRY_PADDING

        ring = None
        if case.fingerprint:
            name = ("vertices", case.fingerprint)
            ring = self._placement.kept_array(vertices.shape, functools.partial(read_into, vertices), name)
        if ring is None:
            points = self._placement.filled((rows, 3), fill)
        else:
            padding = ring.new_full((rows - real, 3), GEOMETRY_PADDING)
            points = torch.cat([ring[start : start + head], ring[: real - head], padding])
        return {"geometry_coordinates": points, "geometry_mask": _mask(real, rows, points.device)}

    @profile
    def _drawn(self, view: CaseView, part: str, key: int) -> Tensors:
        table = view.table(part)
        k = getattr(self._config, f"{part}_points") or table.drawable
        if is_large(k, table.drawable):
            return _with_mask(self._placement.large_sample(table, table.draw(k, key), k), part, k, k)
        window, kept = table.window(k, key), self._placement.kept_table(table)
        if kept is not None:
            rows, numbers = kept.rows, window_rows(window)
            areas = None if kept.areas is None else kept.areas[numbers]
            picks = numbers[pick(window, areas, k, key)]
        else:
            rows = table.read(window.spans)
            areas = None if table.area_column is None else rows[:, table.area_column]
            picks = pick(window, areas, k, key)
        return self._point_keys(table, part, rows, picks, k)

    def _point_keys(self, table: Table, part: str, rows: Any, picks: np.ndarray, length: int) -> Tensors:
        return _with_mask(self._placement.gathered(table.plan, rows, picks, length), part, len(picks), length)


def _with_mask(tensors: Tensors, part: str, real: int, rows: int) -> Tensors:
    return tensors | {f"{part}_mask": _mask(real, rows, next(iter(tensors.values())).device)}


def _mask(real: int, rows: int, device: torch.device) -> torch.Tensor:
    if device.type == "cpu":  # torch would wake its own threads for a long mask
        mask = np.zeros(rows, bool)
        mask[:real] = True
        return torch.from_numpy(mask)
    return torch.arange(rows, device=device) < real
