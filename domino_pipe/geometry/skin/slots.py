"""Measures the slots in a skin: gaps that are too wide to count as closed, and too narrow for a model's grid."""

import numpy as np

from domino_pipe.geometry.polygons import Polygons, evenly_by_area
from domino_pipe.geometry.skin.contacts import size_of
from domino_pipe.geometry.skin.rays import first_hits
from domino_pipe.kernels.cpu.search.mesh_tree import MeshTree, build_mesh_tree

_WIDEST_SLOT = 6e-3  # of `size_of` the body
_PROBES, _FACING = 1024, 0.995


def widest_slot(vertices: np.ndarray) -> float:
    return _WIDEST_SLOT * size_of(vertices)


def slot_share(vertices: np.ndarray, faces: np.ndarray, tree: MeshTree | None = None) -> float:
    """The share of a skin's area that faces a parallel wall across a slot."""
    centers, vectors = Polygons.of_faces(vertices, faces).measure()
    areas = np.sqrt(np.einsum("ij,ij->i", vectors, vectors)) + 1e-300
    probed = evenly_by_area(areas, _PROBES)
    normals = vectors[probed] / areas[probed, None]
    reach = widest_slot(vertices)
    origins = centers[probed] + 0.01 * reach * normals  # clear of the other side of a sheet
    hits = first_hits(tree or build_mesh_tree(vertices, faces), origins, normals, probed, reach)
    return float(((hits >= 0) & ((vectors[hits] * normals).sum(1) < -_FACING * areas[hits])).mean())
