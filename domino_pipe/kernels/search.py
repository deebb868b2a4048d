"""Signed distances, neighbours and farthest points. Trees are built on the host and searched where the input lives."""

import math
import numbers
from typing import Any

import numpy as np

from domino_pipe.errors import ConfigError, DataError
from domino_pipe.kernels.arrays import Home, to_host
from domino_pipe.kernels.checks import checked_count, checked_mesh, checked_points, refuse_batch
from domino_pipe.kernels.cpu.search.distance import query_mesh
from domino_pipe.kernels.cpu.search.farthest import farthest_rows
from domino_pipe.kernels.cpu.search.mesh_tree import build_mesh_tree
from domino_pipe.kernels.cpu.search.neighbors import build_point_tree, query_points
from domino_pipe.kernels.cpu.search.traversal import NO_BOUND
from domino_pipe.kernels.cuda import search as cuda
from domino_pipe.kernels.sampling import sample_indices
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
    points = _checked_set(points)
    k = min(_checked_neighbors(k, "k"), len(points))
    home = Home.of(queries)
    with home.selected():
        rows, squares = _searched(points, home, queries, k, NO_BOUND)
        return home.give(rows), home.give(home.xp.sqrt(squares).astype(np.float32))


@profile
def within(points: Any, queries: Any, radius: float, most: int) -> Any:
    """Finds the points that lie within a radius of each query, its edge included. Ties go to the lower row.

    Args:
        points: One set of coordinates (N, 3) to search among, or None.
        queries: Coordinates (..., 3), or None.
        radius: The largest distance.
        most: How many to give for each query. Where there are more, these are the nearest.

    Returns:
        The int64 rows (..., most) of `points`, nearest first and -1 where there are fewer, of the queries' kind and on
        their device; or None if either input is None.

    Raises:
        DataError: Coordinates are misshapen or not finite, or `points` is empty or a batch (B, N, 3).
        ConfigError: `radius` is negative, `most` is no whole number above 0, the results would not fit in memory, or
            the queries are on a GPU and CuPy is missing.
    """
    if points is None or queries is None:
        return None
    if isinstance(radius, bool) or not isinstance(radius, numbers.Real) or not float(radius) >= 0:
        raise ConfigError(f"radius: {radius!r} is no distance. Give a number, 0 or more.")
    points, most = _checked_set(points), _checked_neighbors(most, "most")
    limit = min(math.nextafter(float(radius) * float(radius), math.inf), NO_BOUND)
    home = Home.of(queries)
    with home.selected():
        return home.give(_searched(points, home, queries, most, limit)[0])


@profile
def farthest(points: Any, count: int, seed: int = 0) -> Any:
    """Chooses points that are spread evenly: each is the farthest from all before it. Ties go to the lower row.

    Args:
        points: One set of coordinates (N, 3), or None.
        count: How many to choose. Above N, it is taken as N.
        seed: It draws the first point, the same on every device.

    Returns:
        Distinct int64 rows (count,), of the points' kind and on their device; or None for None.

    Raises:
        DataError: Coordinates are misshapen or not finite, or `points` is empty or a batch (B, N, 3).
        ConfigError: `count` or `seed` is no whole number, or the points are on a GPU and CuPy is missing.
    """
    if points is None:
        return None
    home = Home.of(points)
    with home.selected():
        flat = _checked_set(points, home)
        count, first = min(checked_count(count, "count"), len(flat)), int(sample_indices(len(flat), 1, seed)[0])
        return home.give((farthest_rows if home.gpu is None else cuda.farthest_rows)(flat, count, first))


def _checked_set(points: Any, home: Home | None = None) -> Any:
    """(N, 3), on the host unless `home` is a GPU."""
    points = (home or Home()).bring(points)
    refuse_batch(points, "points")
    points = checked_points(points, "points")
    if len(points) == 0:
        raise DataError("points: there are none to search among. Give at least one.")
    return points


def _checked_neighbors(count: Any, name: str) -> int:
    if checked_count(count, name) == 0:
        raise ConfigError(f"{name}: no neighbours were asked for. Give 1 or more.")
    return int(count)


def _searched(points: np.ndarray, home: Home, queries: Any, k: int, limit: float) -> tuple[Any, Any]:
    """Rows and squared distances (..., k), on the queries' device."""
    queries, tree = home.bring(queries), build_point_tree(points)
    flat, shape = checked_points(queries, "queries"), (*queries.shape[:-1], k)
    if home.gpu is None:
        what = f"k: {k} neighbours of {len(flat):,} queries"
        require_memory(28 * k * len(flat), what, "Ask for fewer at a time.", ConfigError)
        rows, squares = query_points(tree, flat, k, limit)
    else:
        rows, squares = cuda.query_points(cuda.upload_tree(tree), flat, k, limit)
    return rows.reshape(shape), squares.reshape(shape)
