"""A case's potential flow, whole or packed, worked out from its triangles and its flow's direction."""

import functools
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from domino_pipe.cases.case import Case
from domino_pipe.cases.directions import axes_of, flow_direction
from domino_pipe.cases.skin import skin_of
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.cache.entries import EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.skin import geometry_key
from domino_pipe.data.keys import FLOW_KEY, PACKED_FLOW_KEYS, SHIFT_KEY
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.packed_flow import BITS, KNEES, packed, unpacked
from domino_pipe.errors import ConfigError
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.potential_flow.anchor import shift_to
from domino_pipe.potential_flow.flows import CHANNELS, PotentialFlow
from domino_pipe.potential_flow.grid import FlowGrid
from domino_pipe.potential_flow.plane import FlowPlane
from domino_pipe.potential_flow.poisson import ITERATIONS
from domino_pipe.runtime.distributed.launchers import detect_launch
from domino_pipe.runtime.memory import available_memory, require_memory
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import one_torch_thread

_BYTES_A_CELL = 300  # at the solve's peak
_BYTES_A_TRIANGLE = 1000  # while the wetted skin is found
_solver = functools.lru_cache(maxsize=2)(PotentialFlow)


def flow_grid_of(normalization: Normalization, config: DataConfig) -> FlowGrid | FlowPlane:
    if normalization.span_axis is not None:
        return FlowPlane.around(normalization.surface_box, normalization.span_axis, config.circulation)
    grid = FlowGrid.around(normalization.surface_box, normalization.volume_box, config.flow_resolution)
    return replace(grid, has_circulation=config.circulation, anchor=config.flow_anchor)


def quadrature_points_of(case: Case, grid: FlowGrid | FlowPlane) -> QuadraturePoints:
    """Of its wetted skin."""
    skin = skin_of(case, grid.cell)
    return QuadraturePoints.of(*skin.mesh(), grid.point_spacing(skin.info.geometry["area"]))


def flow_around(points: QuadraturePoints, case: Case, grid: FlowGrid | FlowPlane) -> torch.Tensor:
    """(nx, ny, nz, C); or (panels, C) in two dimensions."""
    if isinstance(grid, FlowPlane):
        return grid.flow(points, flow_direction(case), axes_of(case)[0], case.origin)
    what = f"The potential flow on a grid of {math.prod(grid.shape):,} cells"
    require_memory(_BYTES_A_CELL * math.prod(grid.shape), what, "Lower data.flow_resolution.", ConfigError)
    axes = axes_of(case) if grid.has_circulation else None
    return _solver(grid)(points.centers + shift_of(points, case, grid), points.vectors, flow_direction(case), axes)


def shift_of(points: QuadraturePoints, case: Case, grid: FlowGrid | FlowPlane) -> torch.Tensor:
    """(1, 3): what takes a point of the case to its place in the flow."""
    return shift_to(grid.anchor, points, axes_of(case)[0])


def fraction_around(points: QuadraturePoints, case: Case, grid: FlowGrid) -> torch.Tensor:
    """(nx, ny, nz): the exact volume fraction, for a small part of the cost of the flow."""
    return _solver(grid).volume_fraction(points.centers + shift_of(points, case, grid), points.vectors)


def flow_arrays(case: Case, cache: Cache, grid: FlowGrid | FlowPlane, keys: Collection[str]) -> dict[str, Any]:
    """Those of `keys` that hold the flow, on disk or in memory."""
    settings = [repr(grid), flow_direction(case).tolist(), ITERATIONS, geometry_key(case), axes_of(case).tolist()]

    @profile
    def build(writer: EntryWriter) -> dict[str, Any]:
        writer.add("fields", _solved(case, grid), chunk_rows=1 if isinstance(grid, FlowGrid) else grid.shape[0])
        return {}

    @profile
    def build_packed(writer: EntryWriter) -> dict[str, Any]:
        lines, levels = packed(_solved(case, grid))
        writer.add("packed_flow", lines, chunk_rows=1)
        writer.add("flow_levels", levels)
        return {}

    def build_shift(writer: EntryWriter) -> dict[str, Any]:
        with one_torch_thread():
            writer.add("shift", shift_of(quadrature_points_of(case, grid), case, grid).numpy())
        return {}

    arrays = {}
    if SHIFT_KEY in keys:
        arrays[SHIFT_KEY] = cache.entry(case.fingerprint, "flow", [*settings, SHIFT_KEY], build_shift).arrays["shift"]
    if FLOW_KEY in keys:
        arrays[FLOW_KEY] = cache.entry(case.fingerprint, "flow", settings, build).arrays["fields"]
    if wanted := [key for key in PACKED_FLOW_KEYS if key in keys]:
        if isinstance(grid, FlowPlane):
            raise ConfigError(
                f"keys: a 2D case's flow is small, and has no '{wanted[0]}'. Take '{FLOW_KEY}', or set "
                "model.options.packed_flow=false."
            )
        entry = cache.entry(case.fingerprint, "flow", [*settings, BITS, KNEES], build_packed)
        arrays |= {key: entry.arrays[key] for key in wanted}
    return arrays


def flow_in(arrays: Mapping[str, Any]) -> torch.Tensor | None:
    """(nx, ny, nz, C), from what `flow_arrays` gave, if that holds it in either form."""
    if FLOW_KEY in arrays:
        return torch.tensor(arrays[FLOW_KEY][:], device="cpu")
    if not all(key in arrays for key in PACKED_FLOW_KEYS):
        return None
    return unpacked(*(torch.tensor(arrays[key][:], device="cpu")[None] for key in PACKED_FLOW_KEYS))[0]


def most_solves_at_once(cases: Iterable[Case], grid: FlowGrid | FlowPlane) -> int:
    """So many fit in half of this rank's share of the free memory. It is at least 1."""
    triangles = max((math.prod(case.arrays["stl_faces"].shape) // 3 for case in cases), default=0)
    size = _BYTES_A_CELL * math.prod(grid.shape) + _BYTES_A_TRIANGLE * triangles
    return max(available_memory() // (2 * detect_launch().local_size * size), 1)


def _solved(case: Case, grid: FlowGrid | FlowPlane) -> np.ndarray:
    """On one thread, since torch's products round differently on several, and all ranks must cache the same bits."""
    with one_torch_thread():
        return flow_around(quadrature_points_of(case, grid), case, grid).numpy()


def volume_fraction_of(flow: np.ndarray) -> torch.Tensor:
    """(nx, ny, nz)."""
    return torch.from_numpy(flow[..., CHANNELS.index("solid")].copy())
