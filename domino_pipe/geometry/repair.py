"""Repairs triangles on reading, and turns them into a case's geometry arrays."""

from typing import NamedTuple

import numpy as np
import xxhash

from domino_pipe.errors import DataError
from domino_pipe.geometry.outlines import flattened, is_outline, loops_of, prism_of, span_axis_of
from domino_pipe.geometry.placing import Placing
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
    faces: np.ndarray  # (F, 3), or flat; or the segments (F, 2) of a 2-D outline
    patch_ids: np.ndarray | None = None  # (F,)
    patch_names: tuple[str, ...] = ("body",)
    left_out: tuple[str, ...] = ()  # the file's other patches, which `raw.patches` did not choose
    placing: Placing | None = None  # what was done to the vertices of a shape's file


def checked_triangles(triangles: Triangles, origin: str) -> tuple[np.ndarray, np.ndarray]:
    """float32 vertices (V, 3), and int32 faces (F, 3) that are safe to follow."""
    vertices = checked_points(np.asarray(triangles.vertices), f"{origin}: stl_coordinates")
    return vertices, checked_faces(np.asarray(triangles.faces), len(vertices), f"{origin}: stl_faces")


@profile
def repaired_geometry(triangles: Triangles, origin: str) -> tuple[dict[str, np.ndarray], GeometrySummary]:
    """The `stl_*` arrays and their summary: welded, with no doubled or collapsed triangle, wound outward, and with
    the vertices shuffled so that any run of them is a fair sample."""
    if is_outline(triangles.faces):
        return _outline_geometry(triangles, origin)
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


def _outline_geometry(outline: Triangles, origin: str) -> tuple[dict[str, np.ndarray], GeometrySummary]:
    """The triangles are those of its prism, and all measures are of one unit of that prism's span."""
    points = checked_points(np.asarray(outline.vertices), f"{origin}: its points")
    loops, axis = loops_of(points, outline.faces, origin), span_axis_of(points[outline.faces.ravel()], origin)
    ends = loops.points[loops.segments].astype(float)
    centers, vectors = ends.mean(1), np.cross(ends[:, 1] - ends[:, 0], np.eye(3)[axis]) / 2
    patch_ids = 0 * loops.sources if outline.patch_ids is None else outline.patch_ids[loops.sources]
    arrays, summary = geometry_of(
        prism_of(loops, axis), *(np.concatenate([own, own]) for own in (centers, vectors, patch_ids))
    )
    summary["bounds"] = flattened(np.array(summary["bounds"]), axis).tolist()
    summary["volume"] *= 3 / 2  # in a plane, the divergence of the position is 2
    defects = {"rewound_triangles": 0, "open_edges": 0}
    return arrays, summary | {"connected_parts": loops.bodies, "defects": defects, "span_axis": axis}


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
