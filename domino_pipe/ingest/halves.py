"""Completes half models by mirroring them in a coordinate plane through the origin."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from domino_pipe.cases.mirroring import field_signs, polar_signs
from domino_pipe.geometry.halves import ON_THE_PLANE, Mirrored, mirrored
from domino_pipe.geometry.polygons import Polygons, joined_polygons
from domino_pipe.geometry.repair import Triangles, checked_triangles
from domino_pipe.ingest.lazy_rows import blocks_of, mapped, stacked
from domino_pipe.ingest.parts import FieldValues, Part
from domino_pipe.ingest.source import Rows


def whole_triangles(triangles: Triangles, axis: int, origin: str) -> tuple[Triangles, Mirrored | None]:
    """A shape that is already whole stays as it is."""
    vertices, faces = checked_triangles(triangles, origin)
    whole = mirrored(vertices, faces, axis)
    if whole is None:
        return triangles, None
    patch_ids = None if triangles.patch_ids is None else triangles.patch_ids[whole.sources]
    return Triangles(whole.vertices(vertices), whole.faces, patch_ids, triangles.patch_names), whole


def whole_part(part: Part, axis: int, accepted: Collection[str]) -> Part:
    """The rows of a half, followed by their images. A part that is already whole stays as it is."""
    if part.polygons is not None:
        if not _is_half(part.polygons.points[part.polygons.corners, axis]):
            return part
        mesh, keep = _whole_polygons(part.polygons, axis)
        whole = replace(part, polygons=mesh, arrays={name: np.tile(ids[keep], 2) for name, ids in part.arrays.items()})
        kept = np.ones(len(keep), bool) if part.kept_polygons is None else part.kept_polygons.copy()
        kept[kept.copy()] = keep
        whole.kept_polygons = np.tile(kept, 2)
        rows: np.ndarray | None = keep
    else:
        centers, ends, off_plane = part.arrays["volume_mesh_centers"], [], []
        for chunk in blocks_of(centers):
            ends += [np.fmin.reduce(chunk[:, axis]), np.fmax.reduce(chunk[:, axis])]
            off_plane.append(chunk[:, axis] != 0)  # a point in the plane is its own image
        if not _is_half(np.array(ends)):
            return part
        valid = np.ones(len(centers), bool) if part.valid is None else part.valid
        valid = np.concatenate([valid, valid & np.concatenate(off_plane)])
        whole = replace(part, arrays={"volume_mesh_centers": _with_image(centers, polar_signs(3, axis))}, valid=valid)
        rows = None
    fields, extras = (_doubled(own, rows, axis, accepted, part.origin) for own in (part.fields, part.extras))
    return replace(whole, fields=fields, extras=extras)


def touches_plane(points: np.ndarray, axis: int) -> bool:
    """Whether the nearest of the points (N, 3) is under 1% as far from the plane as the farthest."""
    distances = np.abs(points[:, axis])
    return bool(np.nanmin(distances) < 1e-2 * np.nanmax(distances))


def _is_half(coordinates: np.ndarray) -> bool:
    """Whether under 0.1% of the coordinates' range lies on one of the two sides of 0."""
    low, high = np.nanmin(coordinates), np.nanmax(coordinates)
    return bool(min(-low, high) < 1e-3 * (high - low))


def _image(values: np.ndarray, signs: Sequence[int]) -> np.ndarray:
    return values * np.array(signs).astype(values.dtype)


def _with_image(values: Rows, signs: Sequence[int]) -> Rows:
    return stacked([values, mapped(lambda rows: _image(rows, signs), values)])


def _doubled(
    fields: FieldValues, rows: np.ndarray | None, axis: int, accepted: Collection[str], origin: str
) -> FieldValues:
    doubled: FieldValues = []
    for field, arrays in fields:
        remedy = f"Leave it out of the extra fields of {origin}, which is a half model."
        signs, wholes = field_signs(field, axis, accepted, "raw", remedy), []
        for values in arrays:
            wholes.append(_with_image(values if rows is None else values[:][rows], signs[: values.shape[1]]))
            signs = signs[values.shape[1] :]
        doubled.append((field, wholes))
    return doubled


def _whole_polygons(mesh: Polygons, axis: int) -> tuple[Polygons, np.ndarray]:
    """Both halves without the cap in the plane, and the mask of the polygons that were kept."""
    points = mesh.points.copy()
    on_plane = np.abs(points[:, axis]) <= ON_THE_PLANE * np.nanmax(np.abs(points[:, axis]))
    points[on_plane, axis] = 0  # so that the seam welds
    keep = ~np.logical_and.reduceat(on_plane[mesh.corners], mesh.offsets[:-1])
    half = mesh._replace(points=points).subset(keep)
    image = half._replace(points=_image(points, polar_signs(3, axis))).reversed_where(np.ones(keep.sum(), bool))
    return joined_polygons([half, image]), keep
