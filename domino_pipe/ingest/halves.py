"""Completes half models by mirroring them in a coordinate plane through the origin."""

import numpy as np

from domino_pipe.geometry.polygons import Polygons, joined_polygons
from domino_pipe.geometry.repair import Triangles
from domino_pipe.ingest.parts import Surface, Volume


def is_half(points: np.ndarray, axis: int) -> bool:
    low, high = np.nanmin(points[:, axis]), np.nanmax(points[:, axis])
    return bool(min(-low, high) < 1e-3 * (high - low))


def _mirrored(vectors: np.ndarray, axis: int) -> np.ndarray:
    return vectors * np.where(np.arange(3) == axis, -1, 1).astype(vectors.dtype)


def _doubled(fields: list[np.ndarray], odd_column: int) -> list[np.ndarray]:
    """Each field followed by its image. The column that changes sign is counted over all fields."""
    doubled, first = [], 0
    for values in fields:
        columns = first + np.arange(values.shape[1])
        doubled.append(np.concatenate([values, values * np.where(columns == odd_column, -1, 1).astype(values.dtype)]))
        first += values.shape[1]
    return doubled


def _doubled_extras(extras: list[np.ndarray], axis: int) -> list[np.ndarray]:
    return [np.concatenate([values, _mirrored(values, axis) if values.shape[1] == 3 else values]) for values in extras]


def _whole_polygons(mesh: Polygons, axis: int) -> tuple[Polygons, np.ndarray]:
    """Both halves without the cap in the plane, and the mask of the polygons that were kept."""
    points = mesh.points.copy()
    on_plane = np.abs(points[:, axis]) <= 1e-5 * np.nanmax(np.abs(points[:, axis]))
    points[on_plane, axis] = 0  # so that the seam welds
    keep = ~np.logical_and.reduceat(on_plane[mesh.corners], mesh.offsets[:-1])
    half = mesh._replace(points=points).subset(keep)
    image = half._replace(points=_mirrored(points, axis)).reversed_where(np.ones(keep.sum(), bool))
    return joined_polygons([half, image]), keep


def whole_triangles(triangles: Triangles, axis: int) -> Triangles:
    if not len(triangles.faces) or not is_half(triangles.vertices[triangles.faces.reshape(-1)], axis):
        return triangles
    half = Polygons.of_triangles(triangles.vertices.astype(np.float32), triangles.faces.astype(np.int32))
    mesh, keep = _whole_polygons(half, axis)
    patch_ids = None if triangles.patch_ids is None else np.tile(triangles.patch_ids[keep], 2)
    return Triangles(mesh.points, mesh.corners.reshape(-1, 3), patch_ids, triangles.patch_names)


def whole_surface(surface: Surface, axis: int) -> Surface:
    if not is_half(surface.polygons.points[surface.polygons.corners], axis):
        return surface
    mesh, keep = _whole_polygons(surface.polygons, axis)
    fields = _doubled([values[keep] for values in surface.fields], 1 + axis)
    extras = _doubled_extras([values[keep] for values in surface.extras], axis)
    return Surface(mesh, fields, extras, np.tile(surface.patch_ids[keep], 2), surface.patch_names)


def whole_volume(volume: Volume, axis: int) -> Volume:
    if not is_half(volume.centers, axis):
        return volume
    keep = np.ones(len(volume.centers), bool) if volume.keep is None else volume.keep
    return Volume(
        np.concatenate([volume.centers, _mirrored(volume.centers, axis)]),
        _doubled(volume.fields, axis),
        _doubled_extras(volume.extras, axis),
        np.concatenate([keep, keep & (volume.centers[:, axis] != 0)]),
    )
