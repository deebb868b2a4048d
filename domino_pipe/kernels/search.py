"""Signed distances and nearest neighbours. Trees are built on the host and searched where the input lives."""

from typing import Any

import numpy as np

from domino_pipe.errors import ConfigError, DataError
from domino_pipe.kernels.arrays import Home, to_host
from domino_pipe.kernels.checks import checked_count, checked_faces, checked_points
from domino_pipe.kernels.cpu.distance import query_mesh
from domino_pipe.kernels.cpu.mesh_tree import build_mesh_tree
from domino_pipe.kernels.cpu.neighbors import build_point_tree, query_points
from domino_pipe.kernels.cuda import search as cuda
from domino_pipe.runtime.memory import require_memory
from domino_pipe.runtime.profiling import profile


@profile
def signed_distance(vertices: Any, faces: Any, points: Any) -> tuple[Any, Any]:
    """For points (..., 3): the distance (...) to the mesh and the closest point (..., 3), in float32.

    The distance is negative where the winding number exceeds one half: inside a mesh that is wound outward, holes
    or not. The results are of the points' kind and on their device. None gives (None, None).
    """
    if points is None:
        return None, None
    vertices = checked_points(to_host(vertices), "vertices")
    tree = build_mesh_tree(vertices, checked_faces(to_host(faces), len(vertices), "faces"))
    home = Home.of(points)
    with home.selected():
        points = home.bring(points)
        flat = checked_points(points, "points")
        result = query_mesh(tree, flat) if home.gpu is None else cuda.query_mesh(cuda.upload_tree(tree), flat)
        distance, closest = result[:, 0].copy(), result[:, 1:].copy()
        return home.give(distance.reshape(points.shape[:-1])), home.give(closest.reshape(points.shape))


@profile
def nearest(points: Any, queries: Any, k: int) -> tuple[Any, Any]:
    """For queries (..., 3): rows (..., k) of the nearest `points` (N, 3) and their distances, nearest first.

    Ties go to the lower row. With k above N there are N columns. The results are of the queries' kind and on their
    device. None gives (None, None).
    """
    if points is None or queries is None:
        return None, None
    points = checked_points(to_host(points), "points")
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
                28 * k * len(flat), f"k: {k} neighbours of {len(flat):,} queries", "Ask in pieces.", ConfigError
            )
            rows, squares = query_points(tree, flat, k)
        else:
            rows, squares = cuda.query_points(cuda.upload_tree(tree), flat, k)
        shape = (*queries.shape[:-1], k)
        return home.give(rows.reshape(shape)), home.give(home.xp.sqrt(squares).astype(np.float32).reshape(shape))
