"""The lines where one solid's skin enters another. As the solids move, skin comes out of hiding there, or goes in."""

from typing import NamedTuple

import numpy as np

from domino_pipe.geometry.skin.contacts import Body
from domino_pipe.geometry.skin.rays import first_hits
from domino_pipe.geometry.skin.wetted import Skin
from domino_pipe.kernels.cpu.search.mesh_tree import build_mesh_tree

_LEAST_SINE = 0.05  # of the angle at which two solids meet
_LIFT, _REACH = 2, 60  # in roundings: a probe runs just above the skin, and this far to either side of an edge


class Seams(NamedTuple):
    """Short lengths of the skin's edges, each with the face of the body that ends the skin there."""

    faces: np.ndarray  # (N,) of the skin
    ends: np.ndarray  # (N, 2) the edge's vertices in the skin
    shares: np.ndarray  # (N,) how far along that edge the length's middle lies
    normals: np.ndarray  # (N, 3) of the skin
    walls: np.ndarray  # (N,) faces of the body
    rates: np.ndarray  # (N,) the area that the skin gains as the middle moves by 1 along the wall's normal


def seams_of(vertices: np.ndarray, faces: np.ndarray, skin: Skin, size: float) -> Seams:
    """Of a body and its skin, in lengths of at most `size`."""
    body, points = Body.of(vertices, faces), skin.vertices(vertices).astype(float)
    owners = np.flatnonzero(skin.is_in_contact).repeat(3)
    met = skin.faces[skin.is_in_contact]
    ends = np.stack([met.ravel(), np.roll(met, -1, axis=1).ravel()], 1)
    a, b, c = points[met].transpose(1, 0, 2)
    normals = body.normals[skin.sources[skin.is_in_contact]]
    normals = (normals * np.sign((np.cross(b - a, c - a) * normals).sum(1, keepdims=True))).repeat(3, axis=0)
    steps = points[ends[:, 1]] - points[ends[:, 0]]
    lengths = np.linalg.norm(steps, axis=1) * normals.any(axis=1)

    counts = np.ceil(lengths / size).astype(int)
    edges = np.arange(len(ends)).repeat(counts)
    shares = (np.arange(len(edges)) - (np.cumsum(counts) - counts)[edges] + 0.5) / counts[edges]
    outward = np.cross(steps[edges], normals[edges]) / lengths[edges, None]
    middles = points[ends[edges, 0]] + shares[:, None] * steps[edges]
    origins = middles + body.rounding * (_LIFT * normals[edges] - _REACH * outward)
    walls = first_hits(
        build_mesh_tree(vertices, faces), origins, outward, skin.sources[owners[edges]], 2 * _REACH * body.rounding
    )
    sines = (body.normals[walls] * outward).sum(1)
    is_seam = (walls >= 0) & (np.abs(sines) > _LEAST_SINE)
    edges = edges[is_seam]
    rates = -lengths[edges] / counts[edges] / sines[is_seam]
    return Seams(owners[edges], ends[edges], shares[is_seam], normals[edges], walls[is_seam], rates)
