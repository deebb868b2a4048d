"""What a model that couples its points needs of a shape: context points, and an order that is not its file's."""

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.data.normalization import Normalization
from domino_pipe.geometry.outlines import flattened
from domino_pipe.inference.coupled_chunks import hashes
from domino_pipe.kernels.search import signed_distance
from domino_pipe.runs.description import VolumeCells

_FACE_ARRAYS = {"stl_centers", "stl_areas", "stl_part_ids"}  # of which a curated case may have none
_SPREAD = 0.01  # of the volume box's half sides; it separates the copies of one training cell


def vertex_order(vertices: np.ndarray) -> np.ndarray:
    """(V,): a shuffle that follows from the vertices' values alone."""
    return np.argsort(hashes(vertices))


def sorted_geometry(case: Case) -> dict[str, np.ndarray]:
    """The case's `stl_*` arrays, with vertices, triangles and corners in an order that follows from their values."""
    vertices, faces = case.triangles()
    order = vertex_order(vertices)
    faces = np.argsort(order).astype(np.int32)[faces]
    faces = np.take_along_axis(faces, (faces.argmin(axis=1)[:, None] + np.arange(3)) % 3, axis=1)
    rows = np.lexsort(faces.T)
    by_face = {name: case.arrays[name][rows] for name in _FACE_ARRAYS & case.arrays.keys()}
    return by_face | {"stl_coordinates": vertices[order], "stl_faces": faces[rows].ravel()}


def likely_cells(case: Case, cells: VolumeCells, normalization: Normalization) -> np.ndarray:
    """Context points (count, 3): where a solver's cells might lie around a shape that has none.

    Each is a cell of a training case, which keeps its offset from the wall while its foot moves onto this shape.
    """
    key, (vertices, faces) = "volume_mesh_centers", case.triangles()
    feet, offsets = (
        np.resize(np.array(own, np.float32), (cells["count"], 3)) for own in (cells["feet"], cells["offsets"])
    )
    low, high = normalization.box_of(key)
    middle, half = np.array([low + high, high - low], np.float32) / 2
    feet += np.random.default_rng(0).normal(0, _SPREAD, feet.shape) * half
    on_the_wall = signed_distance(normalization.scale(key, vertices), faces, feet)[1]
    places = normalization.unscale(key, np.clip(on_the_wall + offsets, middle - 0.9999 * half, middle + 0.9999 * half))
    return places if case.span_axis is None else flattened(places, case.span_axis)
