"""The one path from a case to tensors. Training draws rows; evaluation and prediction walk all of them."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from domino_pipe.cases.case import Case, condition_column
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.batch import GEOMETRY_PADDING, POINT_KEYS, Sample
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
from domino_pipe.store.chunks import Span, read_into

_GRID_KEYS = {"surface": ("surf_grid", "sdf_surf_grid"), "volume": ("grid", "sdf_grid")}


def check_sample_size(config: DataConfig) -> None:
    floats = (
        16 * math.prod(config.grid)
        + 8 * math.prod(config.body_grid or ())
        + 4 * (config.geometry_points or 0)
        + 32 * (config.volume_points or 0)
    )
    floats += (config.surface_points or 0) * (16 + 16 * config.surface_neighbors)
    require_memory(
        4 * floats, "grid, *_points: one sample of these sizes", "Use a coarser grid or fewer points.", ConfigError
    )


class Sampler:
    def __init__(self, config: DataConfig, normalization: Normalization, cache: Cache, device: torch.device) -> None:
        self._config, self._normalization, self._cache = config, normalization, cache
        if device.type == "cuda" and not has_cupy():
            warn(f"CuPy is not installed, so batches are built on the CPU and moved to the GPU. {INSTALL_HINT}")
        self._placement = (
            GpuPlacement(device, config) if device.type == "cuda" and has_cupy() else HostPlacement(device)
        )

    def view(self, case: Case) -> CaseView:
        return CaseView(case, self._cache, self._normalization, self._config, self._placement)

    @profile
    def sample(self, view: CaseView, epoch: int) -> Sample:
        """A pure function of the seed, the epoch and the case's name."""
        key = random_key(self._config.seed, epoch, view.case.name)
        with self._placement.selected():
            kept = self._placement.kept_tables(view)
            sample = self._context(view, random_key(key, "geometry"), kept is not None)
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
        case, place, shape = view.case, self._placement, self._config.grid
        constants = {
            "global_params_values": condition_column(case.info.conditions),
            "global_params_reference": condition_column(self._normalization.references),
            "body_min_max": np.array(case.info.geometry["bounds"], np.float32),
        } | {
            f"{part}_min_max": np.array(getattr(self._normalization, f"{part}_box"), np.float32)
            for part in view.grid_parts
        }
        sample: Sample = dict.fromkeys(key for keys in POINT_KEYS.values() for key in keys)
        for name, value in constants.items():
            sample[name] = place.filled(
                value.shape,
                functools.partial(read_into, value),
                (name, value.tobytes()) if kept else None,
            )
        for part in view.grid_parts:
            nodes, distances = _GRID_KEYS[part]
            sample[nodes] = place.filled((*shape, 3), fill_grid, "nodes")
            for kind, grid in view.distance_grids(part).items():
                name = distances if kind == "box" else "sdf_body_grid"
                keep_as = (case.fingerprint, name) if kept else None
                sample[name] = place.filled(grid.shape, functools.partial(read_into, grid), keep_as)
        return sample | self._geometry(case, turn, kept)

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
            ring = self._placement.filled(
                vertices.shape, lambda target: read_into(vertices, target), (case.fingerprint, "vertices")
            )
            points = torch.cat(
                [ring[start : start + head], ring[: real - head], ring.new_full((rows - real, 3), GEOMETRY_PADDING)]
            )
        else:
            points = self._placement.filled((rows, 3), fill)
        return {"geometry_coordinates": points, "geometry_mask": _mask(real, rows, points.device)}

    @profile
    def _drawn(self, table: Table, part: str, key: int, kept: KeptTable | None) -> Sample:
        k = getattr(self._config, f"{part}_points") or table.drawable
        window = table.window(k, key)
        if kept is not None:
            (rows, weights), numbers = kept, window_rows(window)
            picks = numbers[pick(window, None if weights is None else weights[numbers], k, key)]
        else:
            rows = table.read(window.spans)
            picks = pick(window, None if table.area_column is None else rows[:, table.area_column], k, key)
        return self._point_keys(table, part, rows, picks, k)

    def _point_keys(self, table: Table, part: str, rows: Any, picks: np.ndarray, length: int) -> Sample:
        tensors = self._placement.gathered(table.plan, rows, picks, length)
        return {**tensors, f"{part}_mask": _mask(len(picks), length, tensors[f"{part}_mesh_centers"].device)}


def _mask(real: int, rows: int, device: torch.device) -> torch.Tensor:
    if device.type == "cpu":  # torch would wake its own threads for a long mask
        mask = np.zeros(rows, bool)
        mask[:real] = True
        return torch.from_numpy(mask)
    return torch.arange(rows, device=device) < real
