"""Finds where a deformed body cuts through itself."""

import numpy as np

from domino_pipe.geometry.skin.contacts import Body, contacts_in
from domino_pipe.kernels.cpu.search.mesh_tree import build_mesh_tree


class Crossings:
    """Of welded triangles that are wound outward. Solids that meet already may go on meeting there."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self._faces = faces
        is_met = np.zeros(len(vertices), bool)
        is_met[faces[self._near_pairs(vertices)]] = True
        self._may_cross = is_met[faces].any(1)

    def new_ones(self, vertices: np.ndarray) -> np.ndarray:
        """The corners of those faces that cross, with these float32 vertices (V, 3), and that did not before."""
        pairs = self._near_pairs(vertices)
        corners = self._faces[pairs[~self._may_cross[pairs].all(1)].T]
        first, second = vertices[corners].astype(float)
        return np.unique(corners[:, _pierces(first, second) | _pierces(second, first)])

    def _near_pairs(self, vertices: np.ndarray) -> np.ndarray:
        return contacts_in(Body.of(vertices, self._faces), build_mesh_tree(vertices, self._faces))


def _pierces(triangles: np.ndarray, others: np.ndarray) -> np.ndarray:
    """(N,): whether an edge of each triangle (N, 3, 3) passes through the other, by the signs of five volumes."""

    def volume(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
        return np.sign((np.cross(b - a, c - a) * (d - a)).sum(-1))

    starts, ends, (a, b, c) = triangles, np.roll(triangles, 1, axis=1), others[:, None].transpose(2, 0, 1, 3)
    around = volume(starts, ends, a, b) + volume(starts, ends, b, c) + volume(starts, ends, c, a)
    return ((volume(a, b, c, starts) * volume(a, b, c, ends) < 0) & (np.abs(around) == 3)).any(1)
