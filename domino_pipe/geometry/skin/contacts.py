"""Finds the triangles that cross each other, or that lie against each other across a narrow gap."""

from typing import Any, NamedTuple

import numpy as np

from domino_pipe.geometry.polygons import Polygons, point_at
from domino_pipe.geometry.skin.rays import RAYS_AT_ONCE, distance_to_triangle, lane_triple, push_boxes_on_ray
from domino_pipe.geometry.winding import components_of
from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.search.mesh_tree import LEAF_ROWS, MeshTree
from domino_pipe.kernels.cpu.search.ordering import STACK_SIZE
from domino_pipe.kernels.cpu.simd import LANES, at_most, bits, greater, lesser, lowest_bit, splat
from domino_pipe.kernels.cpu.triples import Triple, cross, dot, load_triple, minus, plus, times
from domino_pipe.runtime.threads import parallel_ranges

LEAVES_AT_ONCE = 512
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


def size_of(points: np.ndarray) -> float:
    """The square root of the area of their bounding box."""
    sides = np.array([np.ptp(column) for column in points.T], float)
    return float(np.sqrt(2 * sides @ np.roll(sides, 1)))


def contacts_in(body: Body, tree: MeshTree) -> np.ndarray:
    """(K, 2): each face, with each other face that may hide a part of it."""
    ranges, found = _ranges(body, tree), {}

    def search(start: int, stop: int) -> None:
        found[start] = _contacts(body, tree, ranges, start, stop)

    parallel_ranges(search, len(tree.leaves), LEAVES_AT_ONCE)
    return np.concatenate([found[start] for start in sorted(found)]).reshape(-1, 2)


def covered_sides(body: Body, tree: MeshTree, points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(N, 2): whether another layer lies on the front, and on the back, of points (N, 3) on those faces."""
    is_covered = np.zeros((len(points), 2), bool)
    parallel_ranges(lambda a, b: _cover(body, tree, points, faces, is_covered, a, b), len(points), RAYS_AT_ONCE)
    return is_covered


@kernel
def _ranges(body: Any, tree: Any) -> np.ndarray:
    """(nodes and leaves, 2, 5): the lowest and the highest normal, component and raggedness below each."""
    ranges = np.empty((len(tree.children) + len(tree.leaves), 2, 5))
    ranges[:, 0], ranges[:, 1] = np.inf, -np.inf
    for place, face in enumerate(tree.faces):
        leaf, normal = len(tree.children) + place // LANES, point_at(body.normals, face)
        for column, value in enumerate((*normal, np.float64(body.components[face]), np.float64(body.is_ragged[face]))):
            ranges[leaf, 0, column] = min(ranges[leaf, 0, column], value)
            ranges[leaf, 1, column] = max(ranges[leaf, 1, column], value)
    for node in range(len(tree.children) - 1, -1, -1):
        for lane in range(LANES):
            for column in range(5 * (tree.boxes[node, 12, lane] >= 0)):
                child = tree.children[node] + lane
                ranges[node, 0, column] = min(ranges[node, 0, column], ranges[child, 0, column])
                ranges[node, 1, column] = max(ranges[node, 1, column], ranges[child, 1, column])
    return ranges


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
    """Each leaf searches the tree once, for all its faces."""
    stack, found, inner = np.empty(STACK_SIZE, np.int32), [0], len(tree.children)
    for leaf in range(start, stop):
        own = _box(tree, inner - (len(tree.leaves) + LANES - 1) // LANES + leaf // LANES, leaf % LANES)
        stack[0], waiting = 0, 1
        while waiting:
            waiting -= 1
            node = stack[waiting]
            for lane in range(LANES):
                child = tree.children[node] + lane
                reach = _reach(body, ranges, inner + leaf, child) if tree.boxes[node, 12, lane] >= 0 else 0.0
                box = _box(tree, node, lane)
                if reach == 0 or _are_apart(box, own, reach) or _are_apart(own, box, reach):
                    continue
                if child < inner:
                    stack[waiting] = child
                    waiting += 1
                    continue
                for place in range(leaf * LANES, min((leaf + 1) * LANES, len(tree.faces))):
                    face = tree.faces[place]
                    corners, normal = corners_of(body.vertices, body.faces, face), point_at(body.normals, face)
                    if dot(normal, normal) == 0:
                        continue
                    # Most neighbours in a solid's own skin lie wholly below the face's plane, or wholly above it.
                    if reach == body.rounding and not body.is_ragged[face]:
                        slots = _crossing_the_plane(tree, child - inner, corners[0], normal, body.rounding / 2)
                    else:
                        slots = 0 if _misses(corners, box, reach) else (1 << LANES) - 1
                    while slots:
                        other = (child - inner) * LANES + lowest_bit(slots)
                        slots &= slots - 1
                        if other < len(tree.faces) and _may_hide(body, face, corners, normal, tree.faces[other]):
                            found.append(face)
                            found.append(tree.faces[other])
    return np.array(found)[1:]


@helper
def _reach(body: Any, ranges: Any, leaf: int, node: int) -> float:
    """How near a node's triangles must come to a leaf's to matter. Those that continue its own skin never do."""
    if min(ranges[node, 0, 3], ranges[leaf, 0, 3]) != max(ranges[node, 1, 3], ranges[leaf, 1, 3]):
        return body.gap
    spread = 0.0  # the most that the square of the difference of two normals can be
    for axis in range(3):
        spread += max(ranges[node, 1, axis] - ranges[leaf, 0, axis], ranges[leaf, 1, axis] - ranges[node, 0, axis]) ** 2
    if 1 - spread / 2 < -PARALLEL:
        return body.gap
    return body.rounding if 1 - spread / 2 < _FLAT or ranges[leaf, 1, 4] else 0.0


@helper
def _crossing_the_plane(tree: Any, leaf: int, origin: Triple, normal: Triple, depth: float) -> int:
    """A bit for each of the leaf's triangles that reaches that deep into both sides of the plane."""
    a = dot(minus(load_triple(tree.leaves, leaf * LEAF_ROWS * LANES), origin), normal)
    b = dot(minus(load_triple(tree.leaves, (leaf * LEAF_ROWS + 3) * LANES), origin), normal)
    c = dot(minus(load_triple(tree.leaves, (leaf * LEAF_ROWS + 6) * LANES), origin), normal)
    return bits(at_most(splat(depth), lesser(greater(greater(a, b), c), 0.0 - lesser(lesser(a, b), c))))


@helper
def _box(tree: Any, node: int, lane: int) -> Any:
    """A child's centre, three axes and half sides."""
    boxes = tree.boxes
    axes = lane_triple(boxes, node, 3, lane), lane_triple(boxes, node, 6, lane), lane_triple(boxes, node, 9, lane)
    return lane_triple(boxes, node, 0, lane), axes, lane_triple(boxes, node, 12, lane)


@helper
def _are_apart(box: Any, other: Any, reach: float) -> bool:
    """Whether one of the first box's axes shows them to be farther apart than that."""
    center, axes, half = box
    for axis in range(3):
        if abs(dot(minus(other[0], center), axes[axis])) > half[axis] + reach + _radius(other[1], other[2], axes[axis]):
            return True
    return False


@helper
def _misses(corners: Any, box: Any, reach: float) -> bool:
    """The same for a triangle."""
    center, axes, half = box
    for axis in range(3):
        places = _along(corners, center, axes[axis])
        if min(places) > half[axis] + reach or max(places) < -half[axis] - reach:
            return True
    return False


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
