"""The one path from a case to tensors. Training draws rows; evaluation and prediction walk all of them."""

import functools
import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import torch

from domino_pipe.cases.case import Case, condition_column
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.batch import GEOMETRY_PADDING, Sample
from domino_pipe.data.derived.cache import Cache
from domino_pipe.data.derived.view import CaseView, Table
from domino_pipe.data.derived.walls import fill_grid
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.sampling.gpu_placement import GpuPlacement
from domino_pipe.data.sampling.placement import HostPlacement, KeptTable
from domino_pipe.data.sampling.windows import pick, window_rows
from domino_pipe.errors import ConfigError, warn
from domino_pipe.kernels.cuda.launch import INSTALL_HINT, has_cupy
from domino_pipe.kernels.sampling import random_key
from domino_pipe.runtime.memory import require_memory
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import note_torch_threads
from domino_pipe.store.chunks import Span, read_into

_NODE_KEYS = ("surf_grid", "grid")


def check_sample_size(config: DataConfig, keys: Collection[str]) -> None:
    surface_floats = 16 + 16 * config.surface_neighbors * ("surface_mesh_neighbors" in keys)
    floats_by_key = {
        **dict.fromkeys((*_NODE_KEYS, "sdf_surf_grid", "sdf_grid"), 4 * math.prod(config.grid)),
        "sdf_body_grid": 8 * math.prod(config.body_grid or ()),
        "geometry_mask": 4 * (config.geometry_points or 0),
        "volume_mask": 32 * (config.volume_points or 0),
        "surface_mask": surface_floats * (config.surface_points or 0),
    }
    size = 4 * sum(floats_by_key.get(key, 0) for key in keys)
    require_memory(
        size, "grid, *_points: one sample of these sizes", "Use a coarser grid or fewer points.", ConfigError
    )


class Sampler:
    """Makes `keys`, and computes nothing that they do not need."""

    def __init__(
        self,
        config: DataConfig,
        normalization: Normalization,
        keys: Collection[str],
        cache: Cache,
        device: torch.device,
    ) -> None:
        self._config, self._normalization, self._keys, self._cache = config, normalization, keys, cache
        note_torch_threads()
        self._placement = HostPlacement(device)
        if device.type == "cuda" and has_cupy():
            self._placement = GpuPlacement(device, config.device_budget_gb)
        elif device.type == "cuda":
            warn(f"CuPy is not installed, so batches are built on the CPU and moved to the GPU. {INSTALL_HINT}")

    def view(self, case: Case) -> CaseView:
        return CaseView(case, self._cache, self._normalization, self._config, self._keys, self._placement)

    @profile
    def sample(self, view: CaseView, epoch: int, index: int) -> Sample:
        """A pure function of the seed, the epoch and the case's name, but for `index`, which is `case_index`."""
        key = random_key(self._config.seed, epoch, view.case.name)
        with self._placement.selected():
            kept = self._placement.kept_tables(view)
            sample = self._context(view, random_key(key, "geometry"), kept is not None)
            sample["case_index"] = self._placement.number(index)
            for part in view.parts:
                sample |= self._drawn(view.table(part), part, random_key(key, part), kept[part] if kept else None)
        return sample

    def context(self, view: CaseView) -> Sample:
        """The keys that describe the whole case, with every per-point key None. No seed or name enters."""
        with self._placement.selected():
            return self._context(view, 0, kept=False)

    def chunks(self, view: CaseView, part: str, size: int, limit: int | None = None) -> Iterator[tuple[Span, Sample]]:
        """The per-point keys of a part's rows, in the table's order, up to `limit` of them."""
        table = view.table(part)
        count = min(table.count, limit or table.count)
        for start in range(0, count, size):
            span = start, min(start + size, count)
            with self._placement.selected():
                rows = table.read([span])
                tensors = self._point_keys(table, part, rows, np.arange(len(rows)), len(rows))
            yield span, tensors

    @profile
    def _context(self, view: CaseView, turn: int, kept: bool) -> Sample:
        case, place = view.case, self._placement
        constants = {
            "global_params_values": condition_column(case.info.conditions),
            "global_params_reference": condition_column(self._normalization.references),
            "body_min_max": np.array(case.info.geometry["bounds"], np.float32),
            "surface_min_max": np.array(self._normalization.surface_box, np.float32),
            "volume_min_max": np.array(self._normalization.volume_box, np.float32),
        }
        sample: Sample = dict.fromkeys(self._keys)
        for key, value in constants.items():
            if key in sample:
                keep_as = (key, value.tobytes()) if kept else None
                sample[key] = place.filled(value.shape, functools.partial(read_into, value), keep_as)
        for key in sample.keys() & _NODE_KEYS:
            sample[key] = place.filled((*self._config.grid, 3), fill_grid, "nodes")
        for key, grid in view.distance_grids().items():
            keep_as = (key, case.fingerprint.encode()) if kept else None
            sample[key] = place.filled(grid.shape, functools.partial(read_into, grid), keep_as)
        if "geometry_mask" in sample:
            sample |= self._wanted(self._geometry(case, turn, kept))
        return sample

    def _wanted(self, tensors: Sample) -> Sample:
        return {key: value for key, value in tensors.items() if key in self._keys}

    def _geometry(self, case: Case, turn: int, kept: bool) -> Sample:
        """A run of the shuffled vertices, from a random place in their ring."""
        vertices = case.arrays["stl_coordinates"]
        rows = self._config.geometry_points or len(vertices)
        real, start = min(rows, len(vertices)), turn % len(vertices)
        head = min(real, len(vertices) - start)

        def fill(target: np.ndarray) -> None:
            read_into(vertices, target[:head], start)
            if head < real:
                read_into(vertices, target[head:real])
            target[real:] = GEOMETRY_PADDING

        if kept:
            keep_as = (case.fingerprint, "vertices")
            ring = self._placement.filled(vertices.shape, functools.partial(read_into, vertices), keep_as)
            padding = ring.new_full((rows - real, 3), GEOMETRY_PADDING)
            points = torch.cat([ring[start : start + head], ring[: real - head], padding])
        else:
            points = self._placement.filled((rows, 3), fill)
        return {"geometry_coordinates": points, "geometry_mask": _mask(real, rows, points.device)}

    @profile
    def _drawn(self, table: Table, part: str, key: int, kept: KeptTable | None) -> Sample:
        k = getattr(self._config, f"{part}_points") or table.drawable
        window = table.window(k, key)
        if kept is not None:
            rows, numbers = kept.rows, window_rows(window)
            areas = None if kept.weights is None else kept.weights[numbers]
            picks = numbers[pick(window, areas, k, key)]
        else:
            rows = table.read(window.spans)
            areas = None if table.area_column is None else rows[:, table.area_column]
            picks = pick(window, areas, k, key)
        return self._point_keys(table, part, rows, picks, k)

    def _point_keys(self, table: Table, part: str, rows: Any, picks: np.ndarray, length: int) -> Sample:
        tensors = self._placement.gathered(table.plan, rows, picks, length)
        device = next(iter(tensors.values())).device
        return self._wanted({**tensors, f"{part}_mask": _mask(len(picks), length, device)})


def _mask(real: int, rows: int, device: torch.device) -> torch.Tensor:
    if device.type == "cpu":  # torch would wake its own threads for a long mask
        mask = np.zeros(rows, bool)
        mask[:real] = True
        return torch.from_numpy(mask)
    return torch.arange(rows, device=device) < real
