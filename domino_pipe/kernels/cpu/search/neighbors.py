"""An 8-wide tree of points and its exact search. Ties go to the lower row. `neighbors.cu` mirrors the search."""

from typing import Any, NamedTuple

import numpy as np

from domino_pipe.kernels.cpu.jit import frozen, kernel
from domino_pipe.kernels.cpu.search.ordering import STACK_SIZE, first_children, level_sizes, morton_order, tree_order
from domino_pipe.kernels.cpu.search.traversal import BOUND_SLACK, NO_BOUND, push_nearest_last
from domino_pipe.kernels.cpu.simd import LANES, at_most, bits, greater, lowest_bit
from domino_pipe.kernels.cpu.triples import dot, load_triple, minus, row
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import parallel_ranges

_NOWHERE = 1e18  # the coordinate of a lane that holds nothing


class PointTree(NamedTuple):
    children: Any  # (nodes,) int32: the first child's number
    boxes: Any  # (nodes, 6, 8) float32: each child's low and high corner
    leaves: Any  # (leaves, 3, 8) float32: points
    rows: Any  # (8 * leaves,) int32: their row numbers


@profile
def build_point_tree(points: np.ndarray) -> PointTree:
    """From float32 points (N, 3), with N > 0."""
    sizes = level_sizes(len(points))
    rows = np.zeros(sizes[-1] * LANES, np.int32)
    rows[: len(points)] = tree_order(points)
    children = first_children(sizes)
    leaves = np.full((sizes[-1], 3, LANES), _NOWHERE, np.float32)
    boxes = np.full((len(children), 6, LANES), _NOWHERE, np.float32)
    _fill(points, rows, children, leaves, boxes)
    return PointTree(children, boxes, leaves, rows)


@profile
def query_points(
    tree: PointTree, queries: np.ndarray, k: int, limit: float = NO_BOUND
) -> tuple[np.ndarray, np.ndarray]:
    """Rows (Q, k) int64 and squared distances (Q, k) float64, nearest first.

    Only squared distances below `limit` count. Where there are fewer than k, the rows are -1.
    """
    rows, squares = np.empty((len(queries), k), np.int64), np.empty((len(queries), k))
    if rows.size:
        order, arrays, queries = morton_order(frozen(queries)), [frozen(array) for array in tree], frozen(queries)
        parallel_ranges(lambda a, b: _query(*arrays, queries, order[a:b], limit, rows, squares), len(queries), 2048)
    return rows, squares


@kernel
def _fill(points: Any, rows: Any, children: Any, leaves: Any, boxes: Any) -> None:
    for i in range(len(points)):
        for axis in range(3):
            leaves[i // LANES, axis, i % LANES] = points[rows[i], axis]
    nodes = len(children)
    for node in range(nodes - 1, -1, -1):
        end = children[node + 1] if node + 1 < nodes else nodes + len(leaves)
        for child in range(children[node], end):
            for axis in range(3):
                low, high = np.float32(np.inf), np.float32(-np.inf)
                for slot in range(LANES):
                    if child < nodes:
                        lower, upper = boxes[child, axis, slot], boxes[child, axis + 3, slot]
                    else:
                        lower = upper = leaves[child - nodes, axis, slot]
                    if lower < _NOWHERE / 2:
                        low, high = min(low, lower), max(high, upper)
                boxes[node, axis, child - children[node]], boxes[node, axis + 3, child - children[node]] = low, high


@kernel
def _query(
    children: Any, boxes: Any, leaves: Any, rows: Any, queries: Any, order: Any, limit: float, found: Any, squares: Any
) -> None:
    stack, stack_gaps = np.empty(STACK_SIZE, np.int32), np.empty(STACK_SIZE, np.float32)
    k = found.shape[1]
    best_rows, best = np.empty(k, np.int64), np.empty(k)
    for query in order:
        point = row(queries, query)
        wide = np.float64(point[0]), np.float64(point[1]), np.float64(point[2])
        for place in range(k):
            best[place], best_rows[place] = limit, -1
        bound = np.float32(limit * BOUND_SLACK)
        stack[0], stack_gaps[0], waiting = 0, 0.0, 1
        while waiting:
            waiting -= 1
            node = stack[waiting]
            if stack_gaps[waiting] > bound:
                continue
            if node < len(children):
                low, high = (
                    minus(load_triple(boxes, node * 48), point),
                    minus(point, load_triple(boxes, node * 48 + 24)),
                )
                gap = (
                    greater(greater(low[0], high[0]), 0.0),
                    greater(greater(low[1], high[1]), 0.0),
                    greater(greater(low[2], high[2]), 0.0),
                )
                waiting = push_nearest_last(dot(gap, gap), bound, children[node], stack, stack_gaps, waiting)
                continue
            leaf = node - len(children)
            offsets = minus(load_triple(leaves, leaf * 24), point)
            hits = bits(at_most(dot(offsets, offsets), bound))
            while hits:
                slot = lowest_bit(hits)
                hits &= hits - 1
                offset = minus((leaves[leaf, 0, slot], leaves[leaf, 1, slot], leaves[leaf, 2, slot]), wide)
                square, candidate, place = dot(offset, offset), rows[leaf * LANES + slot], k
                while place and (
                    square < best[place - 1] or (square == best[place - 1] and candidate < best_rows[place - 1])
                ):
                    if place < k:
                        best[place], best_rows[place] = best[place - 1], best_rows[place - 1]
                    place -= 1
                if place < k:
                    best[place], best_rows[place] = square, candidate
            bound = np.float32(best[k - 1] * BOUND_SLACK)
        for place in range(k):
            found[query, place], squares[query, place] = best_rows[place], best[place]
