"""Finds the triangles that cross each other, or that lie against each other across a narrow gap."""

from typing import Any, NamedTuple

import numpy as np

from domino_pipe.geometry.polygons import Polygons, point_at
from domino_pipe.geometry.skin.rays import RAYS_AT_ONCE, distance_to_triangle, lane_triple, push_boxes_on_ray
from domino_pipe.geometry.winding import components_of
from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.mesh_tree import MeshTree, build_mesh_tree
from domino_pipe.kernels.cpu.ordering import STACK_SIZE, level_sizes
from domino_pipe.kernels.cpu.simd import LANES
from domino_pipe.kernels.cpu.triples import Triple, cross, dot, minus, plus, times
from domino_pipe.runtime.threads import parallel_ranges

FACES_AT_ONCE = 4096
PARALLEL = 0.9  # the cosine above which two triangles count as layers, one on the other
_FLAT = 0.999  # the cosine above which a skin cannot be crossing itself
_LEAST_GAP, _MOST_GAP, _ROUNDING = 1.2e-3, 4e-3, 1e-5  # of `size_of` the body
_CELLS_TO_A_GAP = 6


class Body(NamedTuple):
    """Welded triangles, wound one way within each component."""

    vertices: np.ndarray  # (V, 3) float64
    faces: np.ndarray  # (F, 3) int32
    normals: np.ndarray  # (F, 3); zero for a triangle too thin to have one
    components: np.ndarray  # (F,) int32
    is_ragged: np.ndarray  # (F,) whether the component has open edges. Welding may have joined two layers into it.
    gap: float  # a narrower one counts as closed
    rounding: float  # surfaces that are nearer than this coincide

    @classmethod
    def of(cls, vertices: np.ndarray, faces: np.ndarray, cell: float = 0.0) -> "Body":
        """`cell` is that of the model's grid, if there is one."""
        mesh, size = Polygons.of_faces(vertices, faces), size_of(vertices)
        step = float(np.spacing(np.abs(vertices).max()))
        normals = np.empty((len(faces), 3))
        _fill_normals(vertices.astype(float), faces.copy(), step, normals)
        gap = min(max(cell / _CELLS_TO_A_GAP, _LEAST_GAP * size), _MOST_GAP * size)
        rounding = max(_ROUNDING * size, 4 * step)
        return cls(vertices.astype(float), faces.copy(), normals, *components_of(mesh), gap, rounding)

    def tree(self) -> MeshTree:
        return build_mesh_tree(self.vertices.astype(np.float32), self.faces)


def size_of(points: np.ndarray) -> float:
    """The square root of the area of their bounding box."""
    sides = np.ptp(points, axis=0).astype(float)
    return float(np.sqrt(2 * sides @ np.roll(sides, 1)))


def contacts_in(body: Body, tree: MeshTree) -> np.ndarray:
    """(K, 2), sorted by the first column: each face, with each other face that may hide a part of it."""
    ranges, found = _ranges(body, tree), {}

    def search(start: int, stop: int) -> None:
        found[start] = _contacts(body, tree, ranges, start, stop)

    parallel_ranges(search, len(body.faces), FACES_AT_ONCE)
    return np.concatenate([found[start] for start in sorted(found)]).reshape(-1, 2)


def covered_sides(body: Body, tree: MeshTree, points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(N, 2): whether another layer lies on the front, and on the back, of points (N, 3) on those faces."""
    is_covered = np.zeros((len(points), 2), bool)
    parallel_ranges(lambda a, b: _cover(body, tree, points, faces, is_covered, a, b), len(points), RAYS_AT_ONCE)
    return is_covered


def _ranges(body: Body, tree: MeshTree) -> np.ndarray:
    """(nodes and leaves, 2, 4): the lowest and the highest normal and component below each."""
    values = np.column_stack([body.normals, body.components])[tree.faces]
    low, high, levels = values, values, []
    for _ in level_sizes(len(values)):
        starts = np.arange(0, len(low), LANES)
        low, high = np.minimum.reduceat(low, starts), np.maximum.reduceat(high, starts)
        levels.append(np.stack([low, high], 1))
    return np.concatenate(levels[::-1])


@kernel
def _fill_normals(vertices: Any, faces: Any, least_height: float, normals: Any) -> None:
    for face in range(len(faces)):
        a, b, c = corners_of(vertices, faces, face)
        vector = cross(minus(b, a), minus(c, a))
        size = np.sqrt(dot(vector, vector))
        longest = np.sqrt(max(dot(minus(b, a), minus(b, a)), dot(minus(c, a), minus(c, a))))
        scale = 1 / size if size > least_height * longest else 0.0
        normals[face, 0], normals[face, 1], normals[face, 2] = times(vector, scale)


@helper
def corners_of(vertices: Any, faces: Any, face: int) -> tuple[Triple, Triple, Triple]:
    return point_at(vertices, faces[face, 0]), point_at(vertices, faces[face, 1]), point_at(vertices, faces[face, 2])


@helper
def _along(corners: Any, origin: Triple, axis: Triple) -> Triple:
    a, b, c = corners
    return dot(minus(a, origin), axis), dot(minus(b, origin), axis), dot(minus(c, origin), axis)


@kernel
def _contacts(body: Any, tree: Any, ranges: Any, start: int, stop: int) -> np.ndarray:
    stack, found = np.empty(STACK_SIZE, np.int32), [0]
    for face in range(start, stop):
        corners, normal = corners_of(body.vertices, body.faces, face), point_at(body.normals, face)
        stack[0], waiting = 0, int(dot(normal, normal) > 0)
        while waiting:
            waiting -= 1
            node = stack[waiting]
            if node >= len(tree.children):
                first = (node - len(tree.children)) * LANES
                for place in range(first, min(first + LANES, len(tree.faces))):
                    if _may_hide(body, face, corners, normal, tree.faces[place]):
                        found.append(face)
                        found.append(tree.faces[place])
                continue
            for lane in range(LANES):
                child = tree.children[node] + lane
                if tree.boxes[node, 12, lane] < 0:
                    continue
                reach = _reach(body, ranges, child, face, normal)
                if reach > 0 and _meets_box(tree.boxes, node, lane, corners, normal, reach, body.rounding):
                    stack[waiting] = child
                    waiting += 1
    return np.array(found)[1:]


@helper
def _reach(body: Any, ranges: Any, node: int, face: int, normal: Triple) -> float:
    """How near a node's triangles must come to the face to matter. Those that continue its own skin never do."""
    if ranges[node, 0, 3] != body.components[face] or ranges[node, 1, 3] != body.components[face]:
        return body.gap
    least_cosine = 0.0
    for axis in range(3):
        least_cosine += min(ranges[node, 0, axis] * normal[axis], ranges[node, 1, axis] * normal[axis])
    if least_cosine < -PARALLEL:
        return body.gap
    return body.rounding if least_cosine < _FLAT or body.is_ragged[face] else 0.0


@helper
def _meets_box(boxes: Any, node: int, lane: int, corners: Any, normal: Triple, reach: float, rounding: float) -> bool:
    """Whether the box may come within `reach` of the triangle, above or below it."""
    center, half = lane_triple(boxes, node, 0, lane), lane_triple(boxes, node, 12, lane)
    axes = lane_triple(boxes, node, 3, lane), lane_triple(boxes, node, 6, lane), lane_triple(boxes, node, 9, lane)
    for axis in range(3):
        places = _along(corners, center, axes[axis])
        slack = half[axis] + reach * abs(dot(normal, axes[axis])) + rounding
        if min(places) > slack or max(places) < -slack:
            return False
    if abs(dot(minus(center, corners[0]), normal)) > _radius(axes, half, normal) + reach:
        return False
    for edge in range(3):
        outward = cross(minus(corners[(edge + 1) % 3], corners[edge]), normal)
        slack = _radius(axes, half, outward) + rounding * np.sqrt(dot(outward, outward))
        if dot(minus(center, corners[edge]), outward) > slack:
            return False
    return True


@helper
def _radius(axes: Any, half: Triple, direction: Triple) -> float:
    """How far a box reaches from its centre in a direction."""
    radius = 0.0
    for axis in range(3):
        radius += half[axis] * abs(dot(direction, axes[axis]))
    return radius


@helper
def _may_hide(body: Any, face: int, corners: Any, normal: Triple, other: int) -> bool:
    other_normal = point_at(body.normals, other)
    is_own_skin, cosine = body.components[other] == body.components[face], dot(normal, other_normal)
    is_own_layer = is_own_skin and cosine >= _FLAT
    if other == face or (is_own_layer and not body.is_ragged[face]):
        return False
    if is_own_skin and not is_own_layer and _share_a_corner(body.faces, face, other):
        return False
    other_corners = corners_of(body.vertices, body.faces, other)
    heights = _along(other_corners, corners[0], normal)
    if min(heights) > body.gap or max(heights) < -body.gap:
        return False
    if is_own_layer:
        is_beside = _is_beyond_an_edge(corners, normal, other_corners, -body.rounding)
        return not (is_beside or _is_beyond_an_edge(other_corners, other_normal, corners, -body.rounding))
    if is_own_skin:
        own_heights = _along(corners, other_corners[0], other_normal)
        is_facing = cosine < -PARALLEL and max(heights) > body.rounding
        is_crossing = min(-min(heights), max(heights), -min(own_heights), max(own_heights)) > body.rounding
        if not (is_facing or is_crossing):
            return False
    return not _is_beyond_an_edge(corners, normal, other_corners, body.rounding)


@helper
def _is_beyond_an_edge(corners: Any, normal: Triple, points: Any, distance: float) -> bool:
    """Whether three points all lie farther out than that from one of a triangle's edges."""
    for edge in range(3):
        outward = cross(minus(corners[(edge + 1) % 3], corners[edge]), normal)
        if min(_along(points, corners[edge], outward)) > distance * np.sqrt(dot(outward, outward)):
            return True
    return False


@helper
def _share_a_corner(faces: Any, face: int, other: int) -> bool:
    for corner in range(3):
        vertex = faces[face, corner]
        if vertex == faces[other, 0] or vertex == faces[other, 1] or vertex == faces[other, 2]:
            return True
    return False


@kernel
def _cover(body: Any, tree: Any, points: Any, faces: Any, is_covered: Any, start: int, stop: int) -> None:
    stack = np.empty(STACK_SIZE, np.int32)
    for row in range(start, stop):
        face, normal = faces[row], point_at(body.normals, faces[row])
        origin = plus(point_at(points, row), times(normal, -body.gap))
        stack[0], waiting = 0, int(dot(normal, normal) > 0)
        while waiting:
            waiting -= 1
            node = stack[waiting]
            if node < len(tree.children):
                waiting = push_boxes_on_ray(tree, node, origin, normal, 2 * body.gap, stack, waiting)
                continue
            leaf = node - len(tree.children)
            for lane in range(min(LANES, len(tree.faces) - leaf * LANES)):
                other = tree.faces[leaf * LANES + lane]
                cosine = dot(normal, point_at(body.normals, other))
                height = distance_to_triangle(tree, leaf, lane, origin, normal) - body.gap
                if other == face or abs(cosine) < PARALLEL or height > body.gap:
                    continue
                if abs(height) > body.rounding:
                    is_covered[row, int(height < 0)] = True
                elif cosine < 0:  # the two sides of a sheet, back to back
                    is_covered[row, 1] = True
                elif _comes_first(body, other, face):  # of two equal layers, the first counts
                    is_covered[row, 0] = is_covered[row, 1] = True


@helper
def _comes_first(body: Any, face: int, other: int) -> bool:
    if body.components[face] != body.components[other]:
        return body.components[face] < body.components[other]
    return body.is_ragged[face] and face < other
