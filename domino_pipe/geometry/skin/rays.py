"""Casts rays at the triangles of a mesh tree."""

from typing import Any

import numpy as np

from domino_pipe.geometry.polygons import point_at
from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.search.mesh_tree import MeshTree
from domino_pipe.kernels.cpu.search.ordering import STACK_SIZE
from domino_pipe.kernels.cpu.simd import LANES
from domino_pipe.kernels.cpu.triples import Triple, cross, dot, minus
from domino_pipe.runtime.threads import parallel_ranges

RAYS_AT_ONCE = 4096


def first_hits(
    tree: MeshTree, origins: np.ndarray, directions: np.ndarray, own_faces: np.ndarray, reach: float = np.inf
) -> np.ndarray:
    """(N,): the first face within `reach` along each ray (N, 3), other than its own, or else -1."""
    hits = np.empty(len(origins), np.int64)
    rays = np.ascontiguousarray(origins, float), np.ascontiguousarray(directions, float), own_faces.astype(np.int64)
    parallel_ranges(lambda a, b: _first_hits(tree, *rays, reach, hits, a, b), len(hits), RAYS_AT_ONCE)
    return hits


@kernel
def _first_hits(
    tree: Any, origins: Any, directions: Any, own_faces: Any, reach: float, hits: Any, start: int, stop: int
) -> None:
    stack = np.empty(STACK_SIZE, np.int32)
    for ray in range(start, stop):
        origin, direction = point_at(origins, ray), point_at(directions, ray)
        nearest, hits[ray] = reach, -1
        stack[0], waiting = 0, 1
        while waiting:
            waiting -= 1
            node = stack[waiting]
            if node < len(tree.children):
                waiting = push_boxes_on_ray(tree, node, origin, direction, nearest, stack, waiting)
                continue
            leaf = node - len(tree.children)
            for lane in range(min(LANES, len(tree.faces) - leaf * LANES)):
                distance = distance_to_triangle(tree, leaf, lane, origin, direction)
                if distance < nearest and tree.faces[leaf * LANES + lane] != own_faces[ray]:
                    nearest, hits[ray] = distance, tree.faces[leaf * LANES + lane]


@helper
def lane_triple(array: Any, node: int, first_row: int, lane: int) -> Triple:
    """Three rows of a node's boxes, or of a leaf's corners."""
    return (
        np.float64(array[node, first_row, lane]),
        np.float64(array[node, first_row + 1, lane]),
        np.float64(array[node, first_row + 2, lane]),
    )


@helper
def push_boxes_on_ray(
    tree: Any, node: int, origin: Triple, direction: Triple, reach: float, stack: Any, waiting: int
) -> int:
    """Stacks the node's children whose boxes the ray meets. Returns the stack's new height."""
    for lane in range(LANES):
        if tree.boxes[node, 12, lane] < 0:
            continue
        offset, entry, departure = minus(lane_triple(tree.boxes, node, 0, lane), origin), 0.0, reach
        for axis in range(3):
            unit, half = lane_triple(tree.boxes, node, 3 + 3 * axis, lane), tree.boxes[node, 12 + axis, lane]
            slope = dot(direction, unit)
            rate = 1 / slope if abs(slope) > 1e-30 else 1e30
            middle, span = dot(offset, unit) * rate, half * abs(rate)
            entry, departure = max(entry, middle - span), min(departure, middle + span)
        if entry <= departure:
            stack[waiting] = tree.children[node] + lane
            waiting += 1
    return waiting


@helper
def distance_to_triangle(tree: Any, leaf: int, lane: int, origin: Triple, direction: Triple) -> float:
    """Along the ray, or infinity if it misses."""
    corner = lane_triple(tree.leaves, leaf, 0, lane)
    first = minus(lane_triple(tree.leaves, leaf, 3, lane), corner)
    second = minus(lane_triple(tree.leaves, leaf, 6, lane), corner)
    normal, offset = cross(first, second), minus(origin, corner)
    rate, swept = -1 / dot(direction, normal), cross(offset, direction)
    u, v, distance = dot(second, swept) * rate, -dot(first, swept) * rate, dot(offset, normal) * rate
    return distance if u >= -1e-9 and v >= -1e-9 and u + v <= 1 + 1e-9 and distance >= 0 else np.inf
