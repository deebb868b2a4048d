"""Measures the slots in a skin: gaps that are too wide to count as closed, and too narrow for a model's grid."""

import numpy as np

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.skin.contacts import size_of
from domino_pipe.geometry.skin.rays import first_hits
from domino_pipe.kernels.cpu.mesh_tree import build_mesh_tree

_WIDEST_SLOT = 6e-3  # of `size_of` the body
_PROBES, _FACING = 1024, 0.995


def widest_slot(vertices: np.ndarray) -> float:
    return _WIDEST_SLOT * size_of(vertices)


def slot_share(vertices: np.ndarray, faces: np.ndarray) -> float:
    """The share of a skin's area that faces a parallel wall across a slot."""
    centers, vectors = Polygons.of_faces(vertices, faces).measure()
    areas = np.linalg.norm(vectors, axis=1)
    normals, ends = vectors / np.maximum(areas, 1e-300)[:, None], np.cumsum(areas)
    probed = np.searchsorted(ends, (np.arange(_PROBES) + 0.5) / _PROBES * ends[-1])
    reach = widest_slot(vertices)
    origins = centers[probed] + 0.01 * reach * normals[probed]  # clear of the other side of a sheet
    hits = first_hits(build_mesh_tree(vertices, faces), origins, normals[probed], probed, reach)
    return float(((hits >= 0) & ((normals[hits] * normals[probed]).sum(1) < -_FACING)).mean())
