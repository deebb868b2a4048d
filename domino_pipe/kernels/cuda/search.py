"""Searches, on the current GPU, trees that were built on the host and uploaded."""

from typing import Any, TypeVar

import numpy as np

from domino_pipe.kernels.cpu.search.mesh_tree import MeshTree
from domino_pipe.kernels.cpu.search.neighbors import PointTree
from domino_pipe.kernels.cuda.launch import launch, load_cupy

Tree = TypeVar("Tree", MeshTree, PointTree)


def upload_tree(tree: Tree) -> Tree:
    return type(tree)(*(load_cupy().asarray(array, blocking=True) for array in tree))


def query_mesh(tree: MeshTree, points: Any) -> Any:
    """(N, 4) float32 for points (N, 3): the signed distance, then the closest point."""
    result = load_cupy().empty((len(points), 4), np.float32)
    launch("distance.cu", "signed_distance", len(points), tree.children, len(tree.children), *tree[1:4], points, result)
    return result


def query_points(tree: PointTree, queries: Any, k: int) -> tuple[Any, Any]:
    """Rows (Q, k) int64 and squared distances (Q, k) float64, nearest first."""
    rows, squares = (load_cupy().empty((len(queries), k), dtype) for dtype in (np.int64, np.float64))
    launch(
        "neighbors.cu", "nearest", len(queries), tree.children, len(tree.children), *tree[1:], queries, k, rows, squares
    )
    return rows, squares
