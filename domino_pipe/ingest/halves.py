"""Completes half models by mirroring them in a coordinate plane through the origin."""

from dataclasses import replace

import numpy as np

from domino_pipe.geometry.polygons import Polygons, joined_polygons
from domino_pipe.geometry.repair import Triangles
from domino_pipe.ingest.lazy_rows import mapped, pieces_of, stacked
from domino_pipe.ingest.parts import FieldValues, Part
from domino_pipe.ingest.source import Rows


def whole_triangles(triangles: Triangles, axis: int) -> Triangles:
    if not len(triangles.faces) or not _is_half(triangles.vertices[triangles.faces.reshape(-1), axis]):
        return triangles
    half = Polygons.of_faces(triangles.vertices.astype(np.float32), triangles.faces.astype(np.int32))
    mesh, keep = _whole_polygons(half, axis)
    patch_ids = None if triangles.patch_ids is None else np.tile(triangles.patch_ids[keep], 2)
    return Triangles(mesh.points, mesh.corners.reshape(-1, 3), patch_ids, triangles.patch_names)


def whole_part(part: Part, axis: int) -> Part:
    """The rows of a half, followed by their images. A part that is already whole stays as it is."""
    if part.polygons is not None:
        if not _is_half(part.polygons.points[part.polygons.corners, axis]):
            return part
        mesh, keep = _whole_polygons(part.polygons, axis)
        whole = replace(part, polygons=mesh, arrays={name: np.tile(ids[keep], 2) for name, ids in part.arrays.items()})
        rows: np.ndarray | None = keep
    else:
        centers, ends, off_plane = part.arrays["volume_mesh_centers"], [], []
        for piece in pieces_of(centers):
            ends += [np.fmin.reduce(piece[:, axis]), np.fmax.reduce(piece[:, axis])]
            off_plane.append(piece[:, axis] != 0)  # a point in the plane is its own image
        if not _is_half(np.array(ends)):
            return part
        valid = np.ones(len(centers), bool) if part.valid is None else part.valid
        valid = np.concatenate([valid, valid & np.concatenate(off_plane)])
        whole, rows = replace(part, arrays={"volume_mesh_centers": _with_image(centers, axis)}, valid=valid), None
    return replace(whole, fields=_doubled(part.fields, rows, axis), extras=_doubled(part.extras, rows, axis))


def touches_plane(surface: Part, axis: int) -> bool:
    assert surface.polygons is not None
    distances = np.abs(surface.polygons.points[:, axis])
    return bool(np.nanmin(distances) < 1e-2 * np.nanmax(distances))


def _is_half(coordinates: np.ndarray) -> bool:
    low, high = np.nanmin(coordinates), np.nanmax(coordinates)
    return bool(min(-low, high) < 1e-3 * (high - low))


def _negated(values: np.ndarray, column: int) -> np.ndarray:
    """With the other sign in that column, if there is such a column."""
    return values * np.where(np.arange(values.shape[1]) == column, -1, 1).astype(values.dtype)


def _with_image(values: Rows, column: int) -> Rows:
    return stacked([values, mapped(lambda rows: _negated(rows, column), values)])


def _doubled(fields: FieldValues, rows: np.ndarray | None, axis: int) -> FieldValues:
    doubled: FieldValues = []
    for field, arrays in fields:
        odd_column = axis if field.is_vector else -1
        wholes = []
        for values in arrays:
            wholes.append(_with_image(values if rows is None else values[:][rows], odd_column))
            odd_column -= values.shape[1]
        doubled.append((field, wholes))
    return doubled


def _whole_polygons(mesh: Polygons, axis: int) -> tuple[Polygons, np.ndarray]:
    """Both halves without the cap in the plane, and the mask of the polygons that were kept."""
    points = mesh.points.copy()
    on_plane = np.abs(points[:, axis]) <= 1e-5 * np.nanmax(np.abs(points[:, axis]))
    points[on_plane, axis] = 0  # so that the seam welds
    keep = ~np.logical_and.reduceat(on_plane[mesh.corners], mesh.offsets[:-1])
    half = mesh._replace(points=points).subset(keep)
    image = half._replace(points=_negated(points, axis)).reversed_where(np.ones(keep.sum(), bool))
    return joined_polygons([half, image]), keep
