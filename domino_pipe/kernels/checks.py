"""Refuses coordinates and faces that would crash a kernel or give a wrong answer."""

import math
import numbers
from typing import Any

import numpy as np

from domino_pipe.config.limits import MAX_COORDINATE, MAX_TRIANGLES
from domino_pipe.errors import ConfigError, DataError
from domino_pipe.kernels.arrays import Home, to_host


def checked_count(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 0 <= int(value) < 2**63:
        raise ConfigError(f"{name}: {value!r} is not a count. Give a whole number, 0 or more.")
    return int(value)


def checked_points(points: Any, name: str) -> Any:
    """A NumPy or CuPy array (..., 3) as contiguous float32 (N, 3)."""
    if points.ndim == 0 or points.shape[-1] != 3 or points.dtype.kind not in "fiu":
        raise DataError(
            f"{name}: {points.dtype} of shape {points.shape} are not coordinates. Give numbers of shape (..., 3)."
        )
    xp = Home.of(points).xp
    extremes = to_host(xp.stack([points.min(), points.max()])) if points.size else np.zeros(1)
    if not np.abs(extremes.astype(float)).max() <= MAX_COORDINATE:
        raise DataError(
            f"{name}: some coordinates are NaN, infinite or over the limit of {MAX_COORDINATE:g}. "
            "Remove or mend those rows."
        )
    return xp.ascontiguousarray(points, np.float32).reshape(-1, 3)


def refuse_batch(array: np.ndarray, name: str) -> None:
    """Flattening (B, N, 3) would mix the items of a batch."""
    if math.prod(array.shape[:-2]) > 1:
        raise DataError(
            f"{name}: shape {array.shape} is a batch, whose items would be mixed. Call once for each item, or reshape "
            "to (-1, 3) if all rows belong together."
        )


def checked_mesh(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One mesh, as float32 vertices (V, 3) and int32 faces (F, 3)."""
    flat = checked_points(vertices, "vertices")
    if vertices.ndim > 2:
        refuse_batch(faces, "faces")
    triangles = checked_faces(faces, len(flat), "faces")
    # Faces that reach past the first item do mean the flattened rows, as with corners (F, 3, 3).
    if vertices.ndim > 2 and triangles.max() < vertices.shape[-2]:
        refuse_batch(vertices, "vertices")
    return flat, triangles


def checked_segments(segments: np.ndarray, point_count: int) -> np.ndarray:
    """int32 (F, 2), of a 2-D outline."""
    if segments.shape[1:] != (2,):
        raise DataError(
            f"faces: shape {segments.shape} does not hold segments, and this run is 2D. Give the outline's points "
            "(V, 2), and the two points' numbers (F, 2) of each segment."
        )
    return checked_faces(segments[:, [0, 1, 1]], point_count, "faces")[:, :2]


def checked_faces(faces: np.ndarray, vertex_count: int, name: str) -> np.ndarray:
    """int32 (F, 3) from faces that are flat or (F, 3), integer or float, or in VTK's `3,i,j,k` layout."""
    if faces.size == 0:
        raise DataError(f"{name}: there are no triangles. Export the geometry again.")
    if faces.dtype.kind not in "fiu" or faces.size > 4 * MAX_TRIANGLES:
        raise DataError(
            f"{name}: {faces.size:,} {faces.dtype} values cannot be faces. "
            f"Give at most {MAX_TRIANGLES:,} triangles of vertex numbers."
        )
    if _has_vtk_layout(faces):
        faces = faces.reshape(-1, 4)[:, 1:]
    if faces.size % 3 or (faces.ndim > 1 and faces.shape[-1] != 3):
        raise DataError(f"{name}: shape {faces.shape} does not hold triangles. Triangulate, and give (F, 3) or (3F,).")
    if not (faces.min() >= 0 and faces.max() < vertex_count):
        raise DataError(
            f"{name}: indices run from {faces.min()} to {faces.max()}, out of range for {vertex_count} vertices. "
            "Number vertices from 0, and give the vertices that belong to these faces."
        )
    whole = np.ascontiguousarray(faces, np.int32)
    if faces.dtype.kind == "f" and (vertex_count > 2 ** (np.finfo(faces.dtype).nmant + 1) or (whole != faces).any()):
        raise DataError(f"{name}: {faces.dtype} does not hold these vertex numbers exactly. Store faces as integers.")
    return whole.reshape(-1, 3)


def _has_vtk_layout(faces: np.ndarray) -> bool:
    if faces.size % 4 or (faces.ndim > 1 and faces.shape[-1] != 4):
        return False
    if faces.ndim == 1 and faces.size == 12 and (np.unique(faces, return_counts=True)[1] == 3).all():
        return False  # a tetrahedron, whose every fourth index may well be 3
    return bool(faces.flat[0] == 3 and (faces.reshape(-1, 4)[:, 0] == 3).all())
