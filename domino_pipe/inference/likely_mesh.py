"""Cells like a solver's, for a graph network that is asked about a shape without a mesh.

Such a network has learnt its training meshes' spacing. So it answers on cells with that spacing, and its answers are
interpolated to the points that were asked about.
"""

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.data.normalization import Normalization
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.inference.context_points import likely_cells
from domino_pipe.inference.surface_points import SURFACE_KEYS, means_by
from domino_pipe.kernels.search import nearest, signed_distance
from domino_pipe.runs.description import TrainingSet, VolumeCells

_NEIGHBORS, _QUERIES_AT_ONCE = 4, 1 << 20
_POINTS_ACROSS_A_CELL = 3


def likely_mesh(case: Case, part: str, known: TrainingSet, normalization: Normalization) -> dict[str, np.ndarray]:
    """The arrays of a part's cells."""
    if part == "surface":
        assert known["surface_cell_area"] is not None
        return _surface_cells(case, known["surface_cell_area"])
    assert known["cells"] is not None
    return {"volume_mesh_centers": _volume_cells(case, known["cells"], normalization)}


def interpolated(values: np.ndarray, points: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """From values (N, C) at points (N, 3) to the queries (Q, 3), by the inverse squared distances of the nearest."""
    results = []
    for start in range(0, len(queries), _QUERIES_AT_ONCE):
        rows, distances = nearest(points, queries[start : start + _QUERIES_AT_ONCE], _NEIGHBORS)
        weights = 1 / (distances.astype(np.float64) ** 2 + 1e-30)
        results.append(np.einsum("qk,qkc->qc", weights / weights.sum(1, keepdims=True), values[rows]))
    return np.concatenate(results, dtype=np.float32)


def _surface_cells(case: Case, cell_area: float) -> dict[str, np.ndarray]:
    """The pieces into which a lattice cuts the surface, as a mesher's does. Each faces one way."""
    power = 1 / 2 if case.span_axis is None else 1  # from an area to a side
    side, wanted = cell_area**power, case.info.geometry["area"] / cell_area
    points = QuadraturePoints.of(*case.mesh(), side / _POINTS_ACROSS_A_CELL)
    centers, (areas, normals) = points.centers.numpy(), (own.numpy() for own in points.areas_and_normals())
    axes = np.abs(normals).argmax(1)
    facing = 2 * axes + (np.take_along_axis(normals, axes[:, None], 1)[:, 0] > 0)
    for _ in range(3):  # a slanted surface crosses more of the lattice's cells
        places = ((centers - centers.min(0)) / side).astype(np.int64)
        codes = np.ravel_multi_index((*places.T, facing), (*(places.max(0) + 1), 6))
        distinct, owners = np.unique(codes, return_inverse=True)
        side *= (len(distinct) / wanted) ** power
    cell_centers, directions = (means_by(owners, areas, len(distinct), own) for own in (centers, normals))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-12)
    cell_areas = np.bincount(owners, areas).astype(np.float32)
    return dict(zip(SURFACE_KEYS, (cell_centers, directions, cell_areas), strict=True))


def _volume_cells(case: Case, cells: VolumeCells, normalization: Normalization) -> np.ndarray:
    """The copies of each remembered cell are scattered over the room between it and its neighbours."""
    centers = likely_cells(case, cells, normalization)
    distinct = centers[: len(cells["feet"])]
    gaps = np.resize(nearest(distinct, distinct, _NEIGHBORS)[1][:, -1], len(centers))
    scattered = (centers + np.random.default_rng(0).uniform(-1, 1, centers.shape) * gaps[:, None]).astype(np.float32)
    low, high = normalization.volume_box
    is_in_the_air = (signed_distance(*case.triangles(), scattered)[0] > 0) & (
        (scattered > low) & (scattered < high)
    ).all(1)
    return np.where(is_in_the_air[:, None], scattered, centers)
