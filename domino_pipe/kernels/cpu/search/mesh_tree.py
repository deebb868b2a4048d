"""Builds the 8-wide tree of oriented boxes that both back ends search for signed distances.

An oriented box hugs a slanted patch to second order, so a far point opens a few nodes on each level, where
axis-aligned boxes would make it open hundreds.
"""

from typing import Any, NamedTuple

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.search.ordering import first_children, level_sizes, tree_order
from domino_pipe.kernels.cpu.simd import LANES, greater, least, lesser, root, splat
from domino_pipe.kernels.cpu.triples import Triple, cross, dot, load_triple, minus, plus, times
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import parallel_ranges

BOX_ROWS, DIPOLE_ROWS, LEAF_ROWS = 15, 7, 9
_MOMENTS = 17  # corner count, their sum (3) and products (6); area, its first moment (3) and its vector (3)


class MeshTree(NamedTuple):
    """The last axis runs over a node's 8 children, or a leaf's 8 triangles."""

    children: Any  # (nodes,) int32: the first child's number
    boxes: Any  # (nodes, 15, 8) float32: centre, three axes, half sizes
    dipoles: Any  # (nodes, 7, 8) float32: centre of area, area vector, squared radius
    leaves: Any  # (leaves, 9, 8) float32: three corners
    faces: Any  # (F,) int32: the face in each leaf lane


@profile
def build_mesh_tree(vertices: np.ndarray, faces: np.ndarray) -> MeshTree:
    """From float32 vertices (V, 3) and int32 faces (F, 3), with F > 0."""
    order = tree_order(_corner_sums(vertices, faces))
    sizes = level_sizes(len(faces))
    children = first_children(sizes)
    leaves = np.empty((sizes[-1], LEAF_ROWS, LANES), np.float32)
    moments = np.empty((sizes[-1], _MOMENTS))
    parallel_ranges(lambda a, b: _fill_leaves(vertices, faces, order, leaves, moments, a, b), len(leaves), 4096)

    boxes = np.zeros((len(children), BOX_ROWS, LANES), np.float32)
    boxes[:, 12:] = -1e18  # a lane with no child is farther than any point
    dipoles = np.zeros((len(children), DIPOLE_ROWS, LANES), np.float32)
    span = 1
    for level in range(len(sizes) - 1, 0, -1):
        parents = slice(sum(sizes[: level - 1]), sum(sizes[:level]))
        _fit_level(leaves, moments, span, boxes[parents], dipoles[parents])
        moments, span = _merge_moments(moments), span * LANES
    return MeshTree(children, boxes, dipoles, leaves, order)


def _fit_level(leaves: np.ndarray, moments: np.ndarray, span: int, boxes: np.ndarray, dipoles: np.ndarray) -> None:
    parallel_ranges(lambda a, b: _fit(leaves, moments, span, boxes, dipoles, a, b), len(moments), max(8192 // span, 1))


@kernel
def _corner_sums(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    sums = np.empty((len(faces), 3), np.float32)
    for i in range(len(faces)):
        for axis in range(3):
            sums[i, axis] = vertices[faces[i, 0], axis] + vertices[faces[i, 1], axis] + vertices[faces[i, 2], axis]
    return sums


@helper
def _corner(leaves: Any, leaf: int, corner: int, slot: int) -> Triple:
    at = 3 * corner
    return (
        np.float64(leaves[leaf, at, slot]),
        np.float64(leaves[leaf, at + 1, slot]),
        np.float64(leaves[leaf, at + 2, slot]),
    )


@helper
def _three(values: Any, index: int, start: int) -> Triple:
    return values[index, start], values[index, start + 1], values[index, start + 2]


@kernel
def _fill_leaves(vertices: Any, faces: Any, order: Any, leaves: Any, moments: Any, start: int, stop: int) -> None:
    for leaf in range(start, stop):
        for slot in range(LANES):
            position = leaf * LANES + slot
            face = order[min(position, len(order) - 1)]
            for corner in range(3):
                # Spare lanes hold a point of the mesh, which has no area and is never nearer than its triangle.
                vertex = faces[face, corner if position < len(order) else 0]
                for axis in range(3):
                    leaves[leaf, 3 * corner + axis, slot] = vertices[vertex, axis]
    for leaf in range(start, stop):
        total = squares = products = weighted = vector = (0.0, 0.0, 0.0)
        area = 0.0
        for slot in range(LANES):
            a, b, c = _corner(leaves, leaf, 0, slot), _corner(leaves, leaf, 1, slot), _corner(leaves, leaf, 2, slot)
            for x, y, z in (a, b, c):
                squares, products = plus(squares, (x * x, y * y, z * z)), plus(products, (x * y, x * z, y * z))
            corners = plus(plus(a, b), c)
            normal = times(cross(minus(b, a), minus(c, a)), 0.5)
            size = np.sqrt(dot(normal, normal))
            total, vector, area = plus(total, corners), plus(vector, normal), area + size
            weighted = plus(weighted, times(corners, size / 3))
        for column, value in enumerate((3.0 * LANES, *total, *squares, *products, area, *weighted, *vector)):
            moments[leaf, column] = value


@kernel
def _merge_moments(moments: np.ndarray) -> np.ndarray:
    merged = np.zeros((-(-len(moments) // LANES), _MOMENTS))
    for i in range(len(moments)):
        for column in range(_MOMENTS):
            merged[i // LANES, column] += moments[i, column]
    return merged


@helper
def _apply(matrix: Triple, vector: Triple) -> Triple:
    return dot(matrix[0], vector), dot(matrix[1], vector), dot(matrix[2], vector)


@helper
def _unit(vector: Triple, fallback: Triple) -> Triple:
    squared = dot(vector, vector)
    return times(vector, 1 / np.sqrt(squared)) if 1e-280 < squared < 1e280 else fallback


@helper
def _dominant(matrix: Triple, steps: int) -> Triple:
    """Roughly the main eigenvector of a symmetric matrix. Any answer is safe: only a box's tightness depends on it."""
    x, y, z = matrix[0][0], matrix[1][1], matrix[2][2]
    vector = _unit(matrix[0] if x >= y and x >= z else matrix[1] if y >= z else matrix[2], (1.0, 0.0, 0.0))
    for _ in range(steps):
        vector = _unit(_apply(matrix, vector), vector)
    return vector


@helper
def _frame(moments: Any, node: int, mean: Triple) -> Triple:
    """Three orthonormal axes, the last across the patch."""
    share = 1 / moments[node, 0]
    xx, yy, zz = minus(times(_three(moments, node, 4), share), (mean[0] ** 2, mean[1] ** 2, mean[2] ** 2))
    xy, xz, yz = minus(
        times(_three(moments, node, 7), share), (mean[0] * mean[1], mean[0] * mean[2], mean[1] * mean[2])
    )
    spread = (xx, xy, xz), (xy, yy, yz), (xz, yz, zz)
    adjugate = cross(spread[1], spread[2]), cross(spread[2], spread[0]), cross(spread[0], spread[1])
    normal = _dominant(adjugate, 2)
    side = cross(normal, _dominant(spread, 1))
    if dot(side, side) < 0.01:
        side = cross(normal, (1.0, 0.0, 0.0) if abs(normal[0]) < 0.7 else (0.0, 1.0, 0.0))
    side = _unit(side, side)
    return cross(side, normal), side, normal


@helper
def _rounded(vector: Triple) -> Triple:
    return np.float64(np.float32(vector[0])), np.float64(np.float32(vector[1])), np.float64(np.float32(vector[2]))


@kernel
def _fit(leaves: Any, moments: Any, span: int, boxes: Any, dipoles: Any, start: int, stop: int) -> None:
    """Writes the box and the dipole of each node, which covers `span` leaves, into its lane of its parent."""
    for node in range(start, stop):
        mean = times(_three(moments, node, 1), 1 / moments[node, 0])
        u, v, w = _frame(moments, node, mean)
        area = moments[node, 10]
        origin = _rounded(times(_three(moments, node, 11), 1 / area) if area > 0 else mean)
        u0 = v0 = w0 = splat(np.inf)
        u1 = v1 = w1 = splat(-np.inf)
        reach = splat(0.0)
        for corner in range(3 * node * span, 3 * min((node + 1) * span, len(leaves))):
            offset = minus(load_triple(leaves, corner * 3 * LANES), origin)
            a, b, c = dot(offset, u), dot(offset, v), dot(offset, w)
            u0, v0, w0 = lesser(u0, a), lesser(v0, b), lesser(w0, c)
            u1, v1, w1 = greater(u1, a), greater(v1, b), greater(w1, c)
            reach = greater(reach, dot(offset, offset))
        low = np.float64(least(u0)), np.float64(least(v0)), np.float64(least(w0))
        high = -np.float64(least(0.0 - u1)), -np.float64(least(0.0 - v1)), -np.float64(least(0.0 - w1))
        radius = -np.float64(least(0.0 - root(reach)))
        middle = times(plus(low, high), 0.5)
        center = plus(origin, plus(times(u, middle[0]), plus(times(v, middle[1]), times(w, middle[2]))))
        # The slack covers float32 rounding here and in a query, so that a box never hides the closest triangle.
        slack = 2e-6 * radius + 1e-7 * np.sqrt(dot(center, center)) + 1e-30
        half = plus(times(minus(high, low), 0.5), (slack, slack, slack))
        for index, value in enumerate((*center, *u, *v, *w, *half)):
            boxes[node // LANES, index, node % LANES] = value
        for index, value in enumerate((*origin, *_three(moments, node, 14), radius * radius)):
            dipoles[node // LANES, index, node % LANES] = value
