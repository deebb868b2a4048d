"""A case's `ideal_flow`, worked out from its triangles and its flow's direction."""

import functools
import math
from typing import Any

import numpy as np
import torch

from domino_pipe.cases.case import Case
from domino_pipe.cases.skin import skin_of
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.cache.entries import EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.skin import geometry_key
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.potential_flow.flows import CHANNELS, PotentialFlow
from domino_pipe.potential_flow.grid import FlowGrid
from domino_pipe.potential_flow.poisson import ITERATIONS
from domino_pipe.runtime.memory import require_memory
from domino_pipe.runtime.profiling import profile

FLOW_KEY = "ideal_flow"
_BYTES_A_CELL = 300  # at the solve's peak
_solver = functools.lru_cache(maxsize=2)(PotentialFlow)


def flow_grid_of(normalization: Normalization, config: DataConfig) -> FlowGrid:
    return FlowGrid.around(normalization.surface_box, normalization.volume_box, config.flow_resolution)


def flow_direction(case: Case) -> np.ndarray:
    """(3,): that of `inlet_velocity` if it is a vector, or else that of the drag, or else +x."""
    inlet = case.info.conditions.get("inlet_velocity", [])
    direction = np.array(inlet if len(inlet) == 3 else case.info.force_reference.get("drag_direction") or (1, 0, 0))
    return direction / np.linalg.norm(direction)


def quadrature_points_of(case: Case, grid: FlowGrid) -> QuadraturePoints:
    """Of its wetted skin."""
    skin = skin_of(case, grid.cell)
    return QuadraturePoints.of(*skin.triangles(), grid.point_spacing(skin.info.geometry["area"]))


def flow_around(points: QuadraturePoints, case: Case, grid: FlowGrid) -> torch.Tensor:
    """(nx, ny, nz, C)."""
    what = f"The potential flow on a grid of {math.prod(grid.shape):,} cells"
    require_memory(_BYTES_A_CELL * math.prod(grid.shape), what, "Lower data.flow_resolution.", ConfigError)
    return _solver(grid)(points.centers, points.vectors, flow_direction(case))


def ideal_flow_of(case: Case, cache: Cache, grid: FlowGrid) -> Any:
    """(nx, ny, nz, C), on disk or in memory."""
    settings = [repr(grid), flow_direction(case).tolist(), ITERATIONS, geometry_key(case)]

    @profile
    def build(writer: EntryWriter) -> dict[str, Any]:
        writer.add("fields", flow_around(quadrature_points_of(case, grid), case, grid).numpy(), chunk_rows=1)
        return {}

    return cache.entry(case.fingerprint, "flow", settings, build).arrays["fields"]


def volume_fraction_of(flow: np.ndarray) -> torch.Tensor:
    """(nx, ny, nz)."""
    return torch.from_numpy(flow[..., CHANNELS.index("solid")].copy())
