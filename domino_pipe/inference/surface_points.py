"""The points at which a surface's fields are predicted and integrated, and the way from those to written polygons."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.cases.case import Case
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.geometry.refinement import tiles_of_size
from domino_pipe.geometry.winding import oriented_surface
from domino_pipe.kernels.search import nearest

SURFACE_KEYS = ("surface_mesh_centers", "surface_normals", "surface_areas")
_NEIGHBORS = 4


class SurfacePoints(NamedTuple):
    centers: Tensor  # (P, 3)
    normals: Tensor  # (P, 3), outward
    areas: Tensor  # (P,)
    faces: np.ndarray  # (P,) the triangle that each lies in. A solver's cells are their own faces.
    polygons: Polygons | None = None  # those of which the points are the centroids, if there are such

    @classmethod
    def of_quadrature(cls, points: QuadraturePoints) -> "SurfacePoints":
        areas, normals = points.areas_and_normals()
        return cls(points.centers, normals, areas, points.faces)

    @classmethod
    def of_outline(cls, points: QuadraturePoints, span_axis: int) -> "SurfacePoints":
        """With the lines of which they are the middles."""
        halves = np.cross(np.eye(3, dtype=np.float32)[span_axis], points.vectors.numpy()) / 2
        starts, rows = points.centers.numpy() - halves, np.arange(len(halves), dtype=np.int32)
        assert points.loops is not None
        ends = np.concatenate([np.roll(rows[points.loops == loop], -1) for loop in np.unique(points.loops)])
        return cls.of_quadrature(points)._replace(polygons=Polygons.of_faces(starts, np.column_stack([rows, ends])))

    @classmethod
    def of_cells(cls, arrays: dict[str, np.ndarray], faces: np.ndarray) -> "SurfacePoints":
        """Of the arrays of a case's surface."""
        centers, normals, areas = (torch.tensor(arrays[key], device="cpu") for key in SURFACE_KEYS)
        polygons = Polygons(*(arrays[f"surface_polygon_{name}"] for name in Polygons._fields))
        return cls(centers, normals, areas, faces, polygons)

    @classmethod
    def of_tiles(cls, case: Case, size: float) -> "SurfacePoints":
        """The centroids of small triangles that tile the case's. Those of countless slivers are longer than `size`."""
        corners, faces = tiles_of_size(*case.triangles(), size)
        numbers = np.arange(corners.size // 3, dtype=np.int32)
        return cls.of_cells(oriented_surface(Polygons.of_faces(corners.reshape(-1, 3), numbers), "outward"), faces)

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.centers.detach().numpy(), self.normals.detach().numpy(), self.areas.detach().numpy()


def means_by(owners: np.ndarray, weights: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    """(count, ...): the weighted mean of the rows (N, ...) of each owner, or NaN for one that has none."""
    weights = weights.astype(np.float64) + 1e-300
    columns = values.reshape(len(values), -1).T
    sums = np.stack([np.bincount(owners, column * weights, count) for column in columns], axis=1)
    with np.errstate(invalid="ignore"):
        means = sums / np.bincount(owners, weights, count)[:, None]
    return means.astype(np.float32).reshape(count, *values.shape[1:])


def remapped(values: np.ndarray, points: SurfacePoints, tiles: SurfacePoints) -> np.ndarray:
    """From values (P, C) at the points to values (T, C) on the tiles, with the same integral over every face.

    A tile interpolates the nearest points of its own face by inverse squared distance, which gives g. A constant on
    each face then restores the integral: f_tile = g_tile + mean_face(f) - mean_face(g), with means weighted by area.
    """
    if tiles is points:
        return values
    count, side = points.faces.max() + 1, np.ptp(tiles.centers.numpy(), axis=0).max()
    facing = np.zeros(count, int)
    facing[points.faces] = np.abs(points.normals.numpy()).argmax(1)

    def stacked(own: SurfacePoints) -> np.ndarray:
        """(N, 3): two coordinates within the face, and a third that sets the faces far apart."""
        within = np.take_along_axis(own.centers.numpy(), (facing[own.faces, None] + [1, 2]) % 3, axis=1)
        return np.column_stack([within / side, 2 * own.faces]).astype(np.float32)

    rows, distances = nearest(stacked(points), stacked(tiles), _NEIGHBORS)
    weights = (points.faces[rows] == tiles.faces[:, None]) / (distances**2 + 1e-12)
    interpolated = np.einsum("tk,tkc->tc", weights / weights.sum(1, keepdims=True), values[rows])
    wanted = means_by(points.faces, points.areas.numpy(), count, values)
    found = means_by(tiles.faces, tiles.areas.numpy(), count, interpolated)
    return interpolated + (wanted - found)[tiles.faces]
