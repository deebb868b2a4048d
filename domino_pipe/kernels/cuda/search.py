"""Searches, on the current GPU, trees that were built on the host and uploaded."""

from typing import Any, TypeVar

import numpy as np

from domino_pipe.kernels.cpu.search.mesh_tree import MeshTree
from domino_pipe.kernels.cpu.search.neighbors import PointTree
from domino_pipe.kernels.cpu.search.traversal import NO_BOUND
from domino_pipe.kernels.cuda.launch import launch, load_cupy

Tree = TypeVar("Tree", MeshTree, PointTree)


def upload_tree(tree: Tree) -> Tree:
    return type(tree)(*(load_cupy().asarray(array, blocking=True) for array in tree))


def query_mesh(tree: MeshTree, points: Any) -> Any:
    """(N, 4) float32 for points (N, 3): the signed distance, then the closest point."""
    result = load_cupy().empty((len(points), 4), np.float32)
    launch("distance.cu", "signed_distance", len(points), tree.children, len(tree.children), *tree[1:4], points, result)
    return result


def query_points(tree: PointTree, queries: Any, k: int, limit: float = NO_BOUND) -> tuple[Any, Any]:
    """As the CPU's `query_points`."""
    rows, squares = (load_cupy().empty((len(queries), k), dtype) for dtype in (np.int64, np.float64))
    arrays = tree.children, len(tree.children), *tree[1:]
    launch("neighbors.cu", "nearest", len(queries), *arrays, queries, k, limit, rows, squares)
    return rows, squares


def farthest_rows(points: Any, count: int, first: int) -> Any:
    """As the CPU's `farthest_rows`. The host queues all the steps, and waits for none."""
    cupy = load_cupy()
    squares, winners = cupy.empty(len(points), np.float32), cupy.full(count, 0, np.uint64)
    for step in range(1, count):
        launch("farthest.cu", "farthest_step", len(points), points, first, step, squares, winners)
    rows = cupy.empty(count, np.int64)
    launch("farthest.cu", "farthest_rows", count, first, winners, rows)
    return rows
