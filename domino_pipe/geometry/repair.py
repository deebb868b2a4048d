"""Repairs triangles on reading, and turns them into a case's geometry arrays."""

from typing import NamedTuple

import numpy as np
import xxhash

from domino_pipe.errors import DataError
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.summary import GeometrySummary
from domino_pipe.geometry.welding import number_rows, weld
from domino_pipe.geometry.winding import outward_winding
from domino_pipe.kernels.checks import checked_faces, checked_points
from domino_pipe.kernels.cpu.draws import permutation
from domino_pipe.kernels.sampling import random_key
from domino_pipe.runtime.profiling import profile


class Triangles(NamedTuple):
    """As read, before any check or repair."""

    vertices: np.ndarray  # (V, 3)
    faces: np.ndarray  # (F, 3), or flat
    patch_ids: np.ndarray | None = None  # (F,)
    patch_names: tuple[str, ...] = ("body",)
    left_out: tuple[str, ...] = ()  # the file's other patches, which `raw.patches` did not choose


def checked_triangles(triangles: Triangles, origin: str) -> tuple[np.ndarray, np.ndarray]:
    """float32 vertices (V, 3), and int32 faces (F, 3) that are safe to follow."""
    vertices = checked_points(np.asarray(triangles.vertices), f"{origin}: stl_coordinates")
    return vertices, checked_faces(np.asarray(triangles.faces), len(vertices), f"{origin}: stl_faces")


@profile
def repaired_geometry(triangles: Triangles, origin: str) -> tuple[dict[str, np.ndarray], GeometrySummary]:
    """The `stl_*` arrays and their summary: welded, with no doubled or collapsed triangle, wound outward, and with
    the vertices shuffled so that any run of them is a fair sample."""
    vertices, faces = checked_triangles(triangles, origin)
    vertices, numbers = weld(vertices)
    faces = numbers[faces]
    a, b, c = faces.T
    low, high = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    _, firsts = number_rows(np.stack([low, a ^ b ^ c ^ low ^ high, high], axis=1))  # the corners in rising order
    has_three_corners = (a != b) & (b != c) & (c != a)
    kept = firsts[has_three_corners[firsts]].astype(np.int64)
    defects = {"doubled_triangles": len(faces) - len(firsts), "collapsed_triangles": len(firsts) - len(kept)}

    mesh = Polygons.of_faces(vertices, faces.take(kept, axis=0))
    centers, vectors = mesh.measure()
    areas = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    if not areas.sum() > 0:
        raise DataError(
            f"{origin}: there are no triangles with any area in float32. Export the geometry again; if it lies far "
            "from the origin, move it there."
        )
    winding = outward_winding(mesh, centers, vectors)
    vectors[winding.flips] *= -1
    defects |= {
        "zero_area_triangles": int((areas == 0).sum()),
        "rewound_triangles": int(winding.flips.sum()),
        "open_edges": winding.open_edges,
        "non_manifold_edges": winding.shared_edges,
    }

    patch_ids = np.zeros(len(kept), np.int32) if triangles.patch_ids is None else triangles.patch_ids[kept]
    arrays, summary = geometry_of(mesh.reversed_where(winding.flips), centers, vectors, patch_ids)
    return arrays, summary | {"connected_parts": winding.components, "defects": defects}


def geometry_of(
    mesh: Polygons, centers: np.ndarray, vectors: np.ndarray, patch_ids: np.ndarray
) -> tuple[dict[str, np.ndarray], GeometrySummary]:
    """The `stl_*` arrays and the measures of triangles that are wound outward, given their `Polygons.measure`."""
    vertices, corners, areas = mesh.points, mesh.corners, np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    used = np.flatnonzero(np.bincount(corners))
    order = used[permutation(len(used), 0, len(used), random_key("vertices"))]
    places = np.empty(len(vertices), np.int32)
    places[order] = np.arange(len(order))
    vertices = vertices.take(order, axis=0)
    arrays = {
        "stl_coordinates": vertices,
        "stl_faces": places[corners],
        "stl_centers": centers.astype(np.float32),
        "stl_areas": areas.astype(np.float32),
        "stl_part_ids": patch_ids.astype(np.int32),
    }
    centroid = np.einsum("i,ij->j", areas, centers) / areas.sum()  # BLAS rounds by the number of threads
    bits = vertices.view(np.uint32).astype(np.uint64)
    # A sum, so that the digest ignores the order in which a file lists its vertices.
    unordered = ((bits[:, 0] << 32 | bits[:, 1]) * np.uint64(0x9E3779B97F4A7C15) >> 7 ^ bits[:, 2]) ** 3
    summary: GeometrySummary = {
        "bounds": [[float(pick(vertices[:, axis])) for axis in range(3)] for pick in (np.min, np.max)],
        "centroid": centroid.tolist(),
        "area": float(areas.sum()),
        "volume": float(np.einsum("ij,ij->", centers, vectors) - centroid @ np.einsum("ij->j", vectors)) / 3,
        "projected_areas": (np.einsum("ij->j", np.abs(vectors)) / 2).tolist(),
        "digest": xxhash.xxh3_64_hexdigest(unordered.sum().tobytes()),
    }
    return arrays, summary


def longest_side(summary: GeometrySummary) -> float:
    return float(np.ptp(summary["bounds"], axis=0).max())
