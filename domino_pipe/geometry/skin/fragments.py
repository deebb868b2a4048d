"""Cuts triangles along the lines where others meet them, so that each fragment is wholly wetted or wholly hidden."""

from typing import Any, NamedTuple

import numpy as np

from domino_pipe.geometry.polygons import point_at
from domino_pipe.geometry.skin.contacts import PARALLEL, Body, corners_of
from domino_pipe.geometry.welding import number_rows
from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.triples import cross, dot, minus, times

_SMOOTH = 0.98  # the cosine above which a layer merely goes on across an edge


class Fragments(NamedTuple):
    """Convex polygons, each as one or more triangles in a row."""

    numbers: np.ndarray  # (T,) the fragment that each triangle belongs to, rising from 0
    faces: np.ndarray  # (T,) the face of the body that it lies in
    weights: np.ndarray  # (T, 3, 3) for each of its corners, those of that face's corners


def fragments_of(body: Body, contacts: np.ndarray) -> Fragments:
    """Of the faces in the first column of `contacts` (K, 2)."""
    # Cuts in a scrambled order divide the others evenly, however the file lists its triangles.
    scrambled = contacts[np.lexsort((contacts[:, 1] * 0.6180339887 % 1, contacts[:, 0]))]
    table = _fragments(body, scrambled, _creases(body, contacts[:, 1]))
    u, v = table[:, 2::2], table[:, 3::2]
    return Fragments(table[:, 0].astype(np.int64), table[:, 1].astype(np.int64), np.stack([1 - u - v, u, v], -1))


def _creases(body: Body, wanted: np.ndarray) -> np.ndarray:
    """(F, 3): for the wanted faces, whether the edge that starts at each corner is sharp, open or shared by several."""
    near = np.flatnonzero(np.isin(body.faces, body.faces[wanted], kind="table").any(axis=1))
    starts, ends = body.faces[near].ravel(), np.roll(body.faces[near], -1, axis=1).ravel()
    edges, _ = number_rows(np.stack([np.minimum(starts, ends), np.maximum(starts, ends), 0 * ends], 1))
    sums = np.stack([np.bincount(edges, column.repeat(3)) for column in body.normals[near].T], 1)
    is_smooth = (np.bincount(edges) == 2) & ((sums**2).sum(1) > 2 + 2 * _SMOOTH)
    creases = np.zeros(body.faces.shape, bool)
    creases[near] = ~is_smooth[edges].reshape(-1, 3)
    return creases


@kernel
def _fragments(body: Any, contacts: Any, creases: Any) -> np.ndarray:
    """(T, 8): the fragment, the face, and for three corners the weights of the face's second and third corner."""
    rows, count, start = [0.0], 0, 0
    while start < len(contacts):
        face, stop = contacts[start, 0], start
        while stop < len(contacts) and contacts[stop, 0] == face:
            stop += 1
        # In the face's own frame, its corners are (0, 0), (length, 0) and (foot, height).
        a, b, c = corners_of(body.vertices, body.faces, face)
        normal, length = point_at(body.normals, face), np.sqrt(dot(minus(b, a), minus(b, a)))
        along = times(minus(b, a), 1 / length)
        across = cross(normal, along)
        foot, height = dot(minus(c, a), along), dot(minus(c, a), across)
        outline = np.zeros((3, 2))
        outline[1, 0], outline[2, 0], outline[2, 1] = length, foot, height
        cuts, cut_count, local = np.empty((7 * (stop - start), 4)), 0, np.empty((3, 3))
        for other in contacts[start:stop, 1]:
            for corner in range(3):
                offset = minus(point_at(body.vertices, body.faces[other, corner]), a)
                local[corner, 0], local[corner, 1] = dot(offset, along), dot(offset, across)
                local[corner, 2] = dot(offset, normal)
            is_layer = abs(dot(normal, point_at(body.normals, other))) >= PARALLEL
            is_own = is_layer and body.components[other] == body.components[face]  # then no edge merely goes on
            edges = (is_own or creases[other, 0], is_own or creases[other, 1], is_own or creases[other, 2])
            cut_count = _add_cuts(body, local, is_layer, edges, outline, cuts, cut_count)
        for polygon in _partitioned(outline, cuts[:cut_count].copy(), body.rounding):
            for second in range(1, len(polygon) - 1):
                rows.append(float(count))
                rows.append(float(face))
                for corner in (0, second, second + 1):
                    rows.append((polygon[corner, 0] - foot * polygon[corner, 1] / height) / length)
                    rows.append(polygon[corner, 1] / height)
            count += 1
        start = stop
    return np.array(rows)[1:].copy().reshape(-1, 8)


@helper
def _add_cuts(body: Any, local: Any, is_layer: bool, creases: Any, outline: Any, cuts: Any, count: int) -> int:
    """Adds the segments at which another triangle, with corners `local` (3, 3), may begin to hide the face."""
    for level in range(4 if is_layer else 1):
        height = (-body.gap, -body.rounding, body.rounding, body.gap)[level] if is_layer else 0.0
        ends = 0
        for i in range(3):
            j = (i + 1) % 3
            if (local[i, 2] >= height) != (local[j, 2] >= height):
                share = (height - local[i, 2]) / (local[j, 2] - local[i, 2])
                cuts[count, 2 * ends] = local[i, 0] + share * (local[j, 0] - local[i, 0])
                cuts[count, 2 * ends + 1] = local[i, 1] + share * (local[j, 1] - local[i, 1])
                ends += 1
        count += ends == 2 and _is_left_after_clipping(outline, body.rounding, cuts, count)
    for i in range(3):
        j = (i + 1) % 3
        cuts[count, 0], cuts[count, 1], cuts[count, 2], cuts[count, 3] = (
            local[i, 0],
            local[i, 1],
            local[j, 0],
            local[j, 1],
        )
        first, last = _within(0.0, 1.0, local[i, 2] - body.gap, local[j, 2] - body.gap)
        first, last = _within(first, last, -local[i, 2] - body.gap, -local[j, 2] - body.gap)
        if creases[i] and first < last and (is_layer or last - first > 0.5):
            _shorten(cuts, count, first, last)
            count += _is_left_after_clipping(outline, body.rounding, cuts, count)
    return count


@helper
def _within(first: float, last: float, at_start: float, at_end: float) -> tuple[float, float]:
    """Narrows a range of a segment to where a linear function is at most 0."""
    if at_start > 0 and at_end > 0:
        return 1.0, 0.0
    if at_start > 0:
        return max(first, at_start / (at_start - at_end)), last
    if at_end > 0:
        return first, min(last, at_start / (at_start - at_end))
    return first, last


@helper
def _shorten(cuts: Any, row: int, first: float, last: float) -> None:
    for axis in range(2):
        start, step = cuts[row, axis], cuts[row, 2 + axis] - cuts[row, axis]
        cuts[row, axis], cuts[row, 2 + axis] = start + first * step, start + last * step


@helper
def _right_of(x0: float, y0: float, x1: float, y1: float, x: float, y: float) -> float:
    """The signed distance of (x, y) from the line through two points."""
    return ((x - x0) * (y1 - y0) - (y - y0) * (x1 - x0)) / np.hypot(x1 - x0, y1 - y0)


@helper
def _is_left_after_clipping(outline: Any, rounding: float, cuts: Any, row: int) -> bool:
    first, last = 0.0, 1.0
    for i in range(3):
        edge = outline[i, 0], outline[i, 1], outline[(i + 1) % 3, 0], outline[(i + 1) % 3, 1]
        at_start, at_end = _right_of(*edge, cuts[row, 0], cuts[row, 1]), _right_of(*edge, cuts[row, 2], cuts[row, 3])
        first, last = _within(first, last, at_start - rounding, at_end - rounding)
    _shorten(cuts, row, first, last)
    return first < last and np.hypot(cuts[row, 2] - cuts[row, 0], cuts[row, 3] - cuts[row, 1]) > 1e-3 * rounding


@kernel
def _partitioned(outline: np.ndarray, cuts: np.ndarray, rounding: float) -> list[np.ndarray]:
    """Convex polygons (N, 2) that tile the outline, and through which no segment (K, 4) runs."""
    finished, waiting = [outline], [(outline, cuts)]
    finished.pop()
    while waiting:
        polygon, cuts = waiting.pop()
        distances, row, line = np.empty(len(polygon)), 0, (0.0, 0.0, 0.0, 0.0)
        while row < len(cuts):
            line, left, right = (cuts[row, 0], cuts[row, 1], cuts[row, 2], cuts[row, 3]), 0.0, 0.0
            for corner in range(len(polygon)):
                distances[corner] = _right_of(*line, polygon[corner, 0], polygon[corner, 1])
                left, right = min(left, distances[corner]), max(right, distances[corner])
            if min(-left, right) > rounding:
                break
            row += 1
        if row == len(cuts):
            finished.append(polygon)
            continue
        for side in (1.0, -1.0):
            half, size = np.empty((len(polygon) + 2, 2)), 0
            for i in range(len(polygon)):
                j = (i + 1) % len(polygon)
                if side * distances[i] <= 0:
                    half[size, 0], half[size, 1] = polygon[i, 0], polygon[i, 1]
                    size += 1
                if distances[i] * distances[j] < 0 and size < len(half):
                    share = distances[i] / (distances[i] - distances[j])
                    for axis in range(2):
                        half[size, axis] = polygon[i, axis] + share * (polygon[j, axis] - polygon[i, axis])
                    size += 1
            rest, count = np.empty((len(cuts) - row, 4)), 0
            for later in range(row + 1, len(cuts)):
                at_start = side * _right_of(*line, cuts[later, 0], cuts[later, 1])
                at_end = side * _right_of(*line, cuts[later, 2], cuts[later, 3])
                if min(at_start, at_end) < -rounding:
                    for column in range(4):
                        rest[count, column] = cuts[later, column]
                    _shorten(rest, count, *_within(0.0, 1.0, at_start, at_end))
                    count += 1
            waiting.append((half[:size].copy(), rest[:count].copy()))
    return finished
