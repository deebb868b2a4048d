"""Signed distances and nearest neighbours. Trees are built on the host and searched where the input lives."""

from typing import Any

import numpy as np

from domino_pipe.errors import ConfigError, DataError
from domino_pipe.kernels.arrays import Home, to_host
from domino_pipe.kernels.checks import checked_count, checked_mesh, checked_points, refuse_batch
from domino_pipe.kernels.cpu.search.distance import query_mesh
from domino_pipe.kernels.cpu.search.mesh_tree import build_mesh_tree
from domino_pipe.kernels.cpu.search.neighbors import build_point_tree, query_points
from domino_pipe.kernels.cuda import search as cuda
from domino_pipe.runtime.memory import require_memory
from domino_pipe.runtime.profiling import profile


@profile
def signed_distance(vertices: Any, faces: Any, points: Any) -> tuple[Any, Any]:
    """Finds the exact distance from each point to a triangle mesh.

    Args:
        vertices: One mesh's coordinates (V, 3).
        faces: Its triangles, as vertex numbers (F, 3) or (3F,), or in VTK's `3,i,j,k` layout.
        points: Coordinates (..., 3), or None.

    Returns:
        The distances (...) and the closest points (..., 3), in float32, of the points' kind and on their device; or
        (None, None) for None. A distance is negative where the winding number exceeds one half: inside a mesh that is
        wound outward, holes or not.

    Raises:
        DataError: Coordinates are misshapen or not finite, faces are empty or out of range, or the mesh is a batch.
        ConfigError: The points are on a GPU, and CuPy is missing.
    """
    if points is None:
        return None, None
    tree = build_mesh_tree(*checked_mesh(to_host(vertices), to_host(faces)))
    home = Home.of(points)
    with home.selected():
        points = home.bring(points)
        flat = checked_points(points, "points")
        result = query_mesh(tree, flat) if home.gpu is None else cuda.query_mesh(cuda.upload_tree(tree), flat)
        distance, closest = result[:, 0].copy(), result[:, 1:].copy()
        return home.give(distance.reshape(points.shape[:-1])), home.give(closest.reshape(points.shape))


@profile
def nearest(points: Any, queries: Any, k: int) -> tuple[Any, Any]:
    """Finds the exact nearest points to each query. Ties go to the lower row.

    Args:
        points: One set of coordinates (N, 3) to search among, or None.
        queries: Coordinates (..., 3), or None.
        k: How many neighbours to find. Above N, it is taken as N.

    Returns:
        The int64 rows (..., k) of `points` and their float32 distances (..., k), nearest first, of the queries' kind
        and on their device; or (None, None) if either input is None.

    Raises:
        DataError: Coordinates are misshapen or not finite, or `points` is empty or a batch (B, N, 3).
        ConfigError: `k` is no whole number above 0, the results would not fit in memory, or the queries are on a GPU
            and CuPy is missing.
    """
    if points is None or queries is None:
        return None, None
    points = to_host(points)
    refuse_batch(points, "points")
    points = checked_points(points, "points")
    if len(points) == 0:
        raise DataError("points: there are none to search among. Give at least one.")
    k = min(checked_count(k, "k"), len(points))
    if k == 0:
        raise ConfigError("k: no neighbours were asked for. Give 1 or more.")
    tree = build_point_tree(points)
    home = Home.of(queries)
    with home.selected():
        queries = home.bring(queries)
        flat = checked_points(queries, "queries")
        if home.gpu is None:
            require_memory(
                28 * k * len(flat),
                f"k: {k} neighbours of {len(flat):,} queries",
                "Ask for fewer at a time.",
                ConfigError,
            )
            rows, squares = query_points(tree, flat, k)
        else:
            rows, squares = cuda.query_points(cuda.upload_tree(tree), flat, k)
        shape = (*queries.shape[:-1], k)
        return home.give(rows.reshape(shape)), home.give(home.xp.sqrt(squares).astype(np.float32).reshape(shape))
