"""Exact closest points on a mesh. `distance.cu` mirrors this file.

Triangles are measured in float64 and ties go to the first in tree order, so an answer depends on nothing but the
mesh and its own point.
"""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import frozen, helper, kernel
from domino_pipe.kernels.cpu.search.mesh_tree import BOX_ROWS, LEAF_ROWS, MeshTree
from domino_pipe.kernels.cpu.search.ordering import STACK_SIZE, morton_order
from domino_pipe.kernels.cpu.search.traversal import BOUND_SLACK, NO_BOUND, push_nearest_last
from domino_pipe.kernels.cpu.search.winding import is_inside
from domino_pipe.kernels.cpu.simd import (
    LANES,
    at_most,
    below,
    bits,
    choose,
    greater,
    lane,
    least,
    lesser,
    load,
    lowest_bit,
    magnitude,
)
from domino_pipe.kernels.cpu.triples import (
    Triple,
    cross,
    dot,
    load_double_triple,
    load_triple,
    minus,
    plus,
    row,
    times,
)
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import parallel_ranges


@profile
def query_mesh(tree: MeshTree, points: np.ndarray) -> np.ndarray:
    """(N, 4) float32 for points (N, 3): the signed distance, then the closest point."""
    return _search(tree, points, np.empty(0, np.int32))


def closest_faces(tree: MeshTree, points: np.ndarray) -> np.ndarray:
    """(N,) the face that is closest to each of points (N, 3)."""
    lanes = np.empty(len(points), np.int32)
    _search(tree, points, lanes)
    return tree.faces[np.minimum(lanes, len(tree.faces) - 1)]


def _search(tree: MeshTree, points: np.ndarray, lanes: np.ndarray) -> np.ndarray:
    result = np.empty((len(points), 4), np.float32)
    if len(points):
        order, arrays, points = morton_order(frozen(points)), [frozen(array) for array in tree[:4]], frozen(points)
        parallel_ranges(lambda a, b: _query(*arrays, points, order[a:b], result, lanes), len(points), 2048)
    return result


@helper
def _box_gaps(boxes: Any, node: int, point: Triple) -> Any:
    at = node * BOX_ROWS * LANES
    offset = minus(load_triple(boxes, at), point)
    u = greater(magnitude(dot(offset, load_triple(boxes, at + 24))) - load(boxes, at + 96), 0.0)
    v = greater(magnitude(dot(offset, load_triple(boxes, at + 48))) - load(boxes, at + 104), 0.0)
    w = greater(magnitude(dot(offset, load_triple(boxes, at + 72))) - load(boxes, at + 112), 0.0)
    return u * u + v * v + w * w


@helper
def _onto_edge(start: Triple, edge: Triple) -> Triple:
    along = (0.0 - dot(start, edge)) / greater(dot(edge, edge), 1e-300)
    return plus(start, times(edge, lesser(greater(along, 0.0), 1.0)))


@helper
def _pick(mask: Any, a: Triple, b: Triple) -> Triple:
    return choose(mask, a[0], b[0]), choose(mask, a[1], b[1]), choose(mask, a[2], b[2])


@helper
def _onto_triangles(leaves: Any, at: int, point: Triple) -> Triple:
    """From the point to its closest point on each of four triangles, which may be degenerate."""
    a = minus(load_double_triple(leaves, at), point)
    b = minus(load_double_triple(leaves, at + 24), point)
    c = minus(load_double_triple(leaves, at + 48), point)
    ab, bc, ca = minus(b, a), minus(c, b), minus(a, c)
    best, other = _onto_edge(a, ab), _onto_edge(b, bc)
    best = _pick(below(dot(other, other), dot(best, best)), other, best)
    other = _onto_edge(c, ca)
    best = _pick(below(dot(other, other), dot(best, best)), other, best)
    normal = cross(ab, bc)
    margin = lesser(lesser(dot(cross(a, ab), normal), dot(cross(b, bc), normal)), dot(cross(c, ca), normal))
    foot = times(normal, dot(a, normal) / greater(dot(normal, normal), 1e-300))
    return _pick(below(0.0, margin), foot, best)


@kernel
def _query(
    children: Any, boxes: Any, dipoles: Any, leaves: Any, points: Any, order: Any, result: Any, lanes: Any
) -> None:
    stack, stack_gaps = np.empty(STACK_SIZE, np.int32), np.empty(STACK_SIZE, np.float32)
    queries = np.empty((len(order), 3), np.float32)
    for i in range(len(order)):
        queries[i, 0], queries[i, 1], queries[i, 2] = row(points, order[i])
    closest = (0.0, 0.0, 0.0)
    for i in range(len(order)):
        point = row(queries, i)
        # The previous answer lies on the mesh, so it bounds this one.
        offset = minus(closest, point)
        bound = np.float32(dot(offset, offset) * BOUND_SLACK if i else NO_BOUND)
        best, best_lane = np.inf, 0
        stack[0], stack_gaps[0], waiting = 0, 0.0, 1
        while waiting:
            waiting -= 1
            node = stack[waiting]
            if stack_gaps[waiting] > bound:
                continue
            if node < len(children):
                waiting = push_nearest_last(
                    _box_gaps(boxes, node, point), bound, children[node], stack, stack_gaps, waiting
                )
                continue
            for half in range(2):
                first_lane = (node - len(children)) * LANES + 4 * half
                offsets = _onto_triangles(leaves, (node - len(children)) * LEAF_ROWS * LANES + 4 * half, point)
                squares = dot(offsets, offsets)
                smallest = least(squares)
                if smallest < best or (smallest == best and first_lane < best_lane):
                    slot = lowest_bit(bits(at_most(squares, smallest)))
                    offset = lane(offsets[0], slot), lane(offsets[1], slot), lane(offsets[2], slot)
                    best, best_lane, bound = smallest, first_lane + slot, min(bound, np.float32(smallest * BOUND_SLACK))
        closest = plus(point, offset)
        distance = np.sqrt(best)
        result[order[i], 0] = -distance if best > 0 and is_inside(children, dipoles, leaves, point, stack) else distance
        result[order[i], 1], result[order[i], 2], result[order[i], 3] = closest
        if len(lanes):
            lanes[order[i]] = best_lane
