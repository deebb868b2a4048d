"""Polygon meshes, and their measures."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.triples import cross, dot, minus, plus, times
from domino_pipe.runtime.threads import parallel_ranges


class Polygons(NamedTuple):
    points: np.ndarray  # (P, 3) float32
    offsets: np.ndarray  # (S + 1,) int64
    corners: np.ndarray  # (offsets[-1],) int32

    @classmethod
    def of_faces(cls, points: np.ndarray, faces: np.ndarray) -> "Polygons":
        """Of faces (S, K) that have K corners each. Flat faces are triangles."""
        size = faces.shape[1] if faces.ndim == 2 else 3
        return cls(points, np.arange(0, faces.size + 1, size), faces.reshape(-1))

    @property
    def are_lines(self) -> bool:
        """Whether every cell has two corners, as on the wall of a 2-D flow."""
        return len(self.corners) == 2 * (len(self.offsets) - 1) > 0 and bool((np.diff(self.offsets) == 2).all())

    def means(self, values: np.ndarray) -> np.ndarray:
        """(S, C): the mean of point values (P, C) over each cell's corners. It serves solid cells too, and unlike
        VTK's centre, the mean of their points cannot leave their bounds."""
        values = np.ascontiguousarray(values, values.dtype if values.dtype == np.float32 else np.float64)
        means = np.empty((len(self.offsets) - 1, values.shape[1]), values.dtype)
        parallel_ranges(lambda a, b: _cell_means(values, self.offsets, self.corners, means, a, b), len(means), 1 << 16)
        return means

    def measure(self) -> tuple[np.ndarray, np.ndarray]:
        """Centroids (S, 3) and area vectors (S, 3), in float64."""
        centers, vectors = np.empty((2, len(self.offsets) - 1, 3))
        parallel_ranges(lambda a, b: _measure(*self, centers, vectors, a, b), len(centers), 1 << 16)
        return centers, vectors

    def reversed_where(self, flips: np.ndarray) -> "Polygons":
        return self._replace(corners=_reversed(self.offsets, self.corners, flips)) if flips.any() else self

    def subset(self, keep: np.ndarray) -> "Polygons":
        sizes = np.diff(self.offsets)
        offsets = np.concatenate([[0], np.cumsum(sizes[keep])])
        return Polygons(self.points, offsets, self.corners[np.repeat(keep, sizes)])

    def triangulated(self) -> tuple[np.ndarray, np.ndarray]:
        """Triangles (F, 3) that keep within their polygons' outlines, and the polygon (F,) that each came from."""
        counts = np.maximum(np.diff(self.offsets) - 2, 0)
        owners = np.repeat(np.arange(len(counts)), counts)
        first = self.offsets[owners]
        second = first + 1 + np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        faces = self.corners[np.stack([first, second, second + 1], axis=1)]
        if counts.max(initial=0) > 1:
            _clip_ears(*self, faces)
        return faces, owners


@helper
def point_at(points: Any, index: int) -> Any:
    return np.float64(points[index, 0]), np.float64(points[index, 1]), np.float64(points[index, 2])


@helper
def _turn(a: Any, b: Any, c: Any, normal: Any) -> Any:
    """Positive if the triangle is wound about the normal."""
    return dot(cross(minus(b, a), minus(c, a)), normal)


@kernel
def _clip_ears(points: Any, offsets: Any, corners: Any, faces: Any) -> None:
    """Where a polygon's fan folds over, it is replaced by cutting off ears: corners with no other in their triangle."""
    stop = 0
    for polygon in range(len(offsets) - 1):
        low, size = offsets[polygon], offsets[polygon + 1] - offsets[polygon]
        start, stop = stop, stop + max(size - 2, 0)
        normal, folds = (0.0, 0.0, 0.0), False
        for face in range(start, stop):
            a = point_at(points, faces[face, 0])
            own = cross(minus(point_at(points, faces[face, 1]), a), minus(point_at(points, faces[face, 2]), a))
            normal, folds = plus(normal, own), folds or dot(own, normal) < 0
        if not folds:
            continue
        ring, at = corners[low : low + size].copy(), 0
        for face in range(start, stop):
            for _ in range(size):  # a polygon that crosses itself may have no ear, and then any corner goes
                at = (at + 1) % size
                faces[face, 0], faces[face, 1], faces[face, 2] = ring[(at - 1) % size], ring[at], ring[(at + 1) % size]
                if _is_ear(points, faces, face, ring, size, normal):
                    break
            size -= 1
            for later in range(at, size):
                ring[later] = ring[later + 1]


@helper
def _is_ear(points: Any, faces: Any, face: int, ring: Any, size: int, normal: Any) -> bool:
    a, b, c = point_at(points, faces[face, 0]), point_at(points, faces[face, 1]), point_at(points, faces[face, 2])
    if _turn(a, b, c, normal) <= 0:
        return False
    slack = -1e-6 * _turn(a, b, c, normal)  # a corner on the cut blocks it, however it was rounded
    for at in range(size):
        other = point_at(points, ring[at])
        is_within = min(_turn(a, b, other, normal), _turn(b, c, other, normal), _turn(c, a, other, normal)) >= slack
        if is_within and other != a and other != b and other != c:
            return False
    return True


@kernel
def _measure(points: Any, offsets: Any, corners: Any, centers: Any, vectors: Any, start: int, stop: int) -> None:
    """A fan about the mean corner, which also serves warped polygons, and keeps the centroid within their bounds."""
    for polygon in range(start, stop):
        low, high = offsets[polygon], offsets[polygon + 1]
        mean = vector = (0.0, 0.0, 0.0)
        for at in range(low, high):
            mean = plus(mean, point_at(points, corners[at]))
        mean = center = times(mean, 1 / max(high - low, 1))
        for is_signed in (False, True):  # where the fan of a concave polygon folds over, that triangle counts against
            whole, vector, moment, total, folds = vector, (0.0, 0.0, 0.0), (0.0, 0.0, 0.0), 0.0, False
            for at in range(low, high):
                a = minus(point_at(points, corners[at]), mean)
                b = minus(point_at(points, corners[at + 1 if at + 1 < high else low]), mean)
                normal = cross(a, b)
                size = np.sqrt(dot(normal, normal)) * (-1.0 if is_signed and dot(normal, whole) < 0 else 1.0)
                folds = folds or dot(normal, vector) < 0
                vector, moment, total = plus(vector, normal), plus(moment, times(plus(a, b), size)), total + size
            shifted = plus(mean, times(moment, 1 / max(3 * total, 1e-300)))
            if not is_signed or _is_within_bounds(shifted, points, corners, low, high):
                center = shifted
            if not folds:
                break
        centers[polygon, 0], centers[polygon, 1], centers[polygon, 2] = center
        vectors[polygon, 0], vectors[polygon, 1], vectors[polygon, 2] = times(vector, 0.5)


@helper
def _is_within_bounds(point: Any, points: Any, corners: Any, low: int, high: int) -> bool:
    for axis in range(3):
        has_below = has_above = False
        for at in range(low, high):
            gap, rounding = points[corners[at], axis] - point[axis], 1e-12 * abs(point[axis])
            has_below, has_above = has_below or gap <= rounding, has_above or gap >= -rounding
        if not (has_below and has_above):
            return False
    return True


@kernel
def _reversed(offsets: np.ndarray, corners: np.ndarray, flips: np.ndarray) -> np.ndarray:
    result = corners.copy()
    for polygon in range(len(flips)):
        if flips[polygon]:
            for at in range(offsets[polygon] + 1, offsets[polygon + 1]):
                result[at] = corners[offsets[polygon] + offsets[polygon + 1] - at]
    return result


@kernel
def _cell_means(values: Any, offsets: Any, corners: Any, means: Any, start: int, stop: int) -> None:
    for cell in range(start, stop):
        low, high = np.uint64(offsets[cell]), np.uint64(offsets[cell + 1])
        for column in range(values.shape[1]):
            total = 0.0
            for at in range(low, high):
                total += values[np.uint64(corners[at]), column]
            means[cell, column] = total / (high - low)


def evenly_by_area(areas: np.ndarray, count: int) -> np.ndarray:
    """(count,) rows at even steps of the summed areas (S,), so that each stands for the same share of the surface."""
    ends = np.cumsum(areas, dtype=float)
    return np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1])


def joined_polygons(meshes: Sequence[Polygons]) -> Polygons:
    if len(meshes) == 1:
        return meshes[0]
    first_points = np.cumsum([0, *(len(mesh.points) for mesh in meshes)]).tolist()
    return Polygons(
        np.concatenate([mesh.points for mesh in meshes]),
        np.cumsum(np.concatenate([[0], *(np.diff(mesh.offsets) for mesh in meshes)])),
        np.concatenate([mesh.corners + first for mesh, first in zip(meshes, first_points, strict=False)]),
    )
