"""Makes a whole body of a half that ends at its plane of symmetry, or reaches through it."""

from typing import NamedTuple

import numpy as np

from domino_pipe.geometry.polygons import Polygons

ON_THE_PLANE = 1e-5  # of the half's width
_PLAINLY_HALF, _NEARLY_WHOLE = 0.5, 0.9  # how far a shape reaches beyond the plane, over how far it does before it

_LOPSIDED = 0.2  # the same for its area


class Mirrored(NamedTuple):
    """Each vertex is one of the half's, or the point where an edge meets the plane, or the image of either."""

    axis: int
    ends: np.ndarray  # (N, 2) that edge's vertices in the half; the same twice for a vertex of its own
    signs: np.ndarray  # (N,) 1 for the half, -1 for its image, and 0 on the plane
    faces: np.ndarray  # (2 S, 3): those of the half, and then their images
    sources: np.ndarray  # (2 S,) the face of the half that each lies in, or is the image of

    def vertices(self, half: np.ndarray) -> np.ndarray:
        """(N, 3) float32."""
        start, step, shares = self._edges(half)
        whole = start + shares * step
        whole[:, self.axis] *= self.signs
        return whole.astype(np.float32)

    def pulled_back(self, half: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """(V, 3): a derivative (N, 3) by the whole's vertices, as one by the half's."""
        _, step, shares = self._edges(half)
        gradient = gradient.astype(float)
        gradient[:, self.axis] *= self.signs
        rise = step[:, self.axis]  # a point of the plane slides along its edge as that moves through the plane
        gradient[:, self.axis] -= (gradient * step).sum(1) / np.where(rise, rise, 1)
        found = np.zeros(half.shape)
        np.add.at(found, self.ends[:, 0], (1 - shares) * gradient)
        np.add.at(found, self.ends[:, 1], shares * gradient)
        return found

    def _edges(self, half: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their starts (N, 3), their steps (N, 3), and the share (N, 1) of each step that leads to the plane."""
        start, stop = half[self.ends.T].astype(float)
        rise = (stop - start)[:, [self.axis]]
        return start, stop - start, np.where(rise, -start[:, [self.axis]], 0) / np.where(rise, rise, 1)


def mirrored(vertices: np.ndarray, faces: np.ndarray, axis: int) -> Mirrored | None:
    """Both halves without what lies in or beyond the plane through the origin. None if the shape is whole."""
    side = half_side(vertices, faces, axis)
    if not side:
        return None
    heights = side * vertices[:, axis].astype(float)
    heights[np.abs(heights) <= ON_THE_PLANE * heights[faces].max()] = 0
    ends, triangles, sources = _clipped(faces, heights)
    is_off_plane = ((ends[:, 0] == ends[:, 1]) & (heights[ends[:, 0]] > 0)).astype(int)
    both = np.concatenate([triangles, len(ends) + triangles[:, ::-1]]).astype(np.int32)
    return Mirrored(axis, np.tile(ends, (2, 1)), np.r_[is_off_plane, -is_off_plane], both, np.tile(sources, 2))


def half_side(vertices: np.ndarray, faces: np.ndarray, axis: int) -> int:
    """The side of the plane on which a half lies, 1 or -1. For a whole shape it is 0."""
    coordinates = vertices[faces, axis]
    low, high = float(coordinates.min()), float(coordinates.max())
    side, beyond, before = (1, -low, high) if high >= -low else (-1, high, -low)
    if beyond < 1e-3 * (high - low):
        return side
    centers, vectors = Polygons.of_faces(vertices, faces).measure()
    heights = side * centers[:, axis]
    areas = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    projected = np.abs(vectors[:, axis])
    if beyond >= _PLAINLY_HALF * before:  # a half may carry a part of the full width, such as a wing
        is_clear = np.abs(heights) > 1e-3 * (high - low)
        behind, ahead = areas[is_clear & (heights < 0)].sum(), areas[is_clear & (heights > 0)].sum()
        if min(behind, ahead) < _LOPSIDED * max(behind, ahead):
            return side if ahead > behind else -side
    if beyond >= _NEARLY_WHOLE * before:
        return 0
    cap, far_cap = (projected[np.abs(heights - end) < 1e-4 * (high - low)].sum() for end in (-beyond, before))
    is_cut = cap > 0.1 * projected.sum()
    if beyond >= _PLAINLY_HALF * before:
        return side * int(is_cut and cap > 2 * far_cap)
    # A whole body that merely stands to one side is its own mirror image about its own middle.
    is_symmetric = abs(np.average(heights, weights=areas) - (before - beyond) / 2) < 2e-3 * (high - low)
    return side * int(is_cut or not is_symmetric)


def _clipped(faces: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What lies at heights above 0: its vertices as the ends of edges (N, 2), its triangles, and their sources."""
    sources = np.flatnonzero((heights[faces] > 0).any(axis=1))
    starts, stops = faces[sources], np.roll(faces[sources], -1, axis=1)
    is_kept, is_crossing = heights[starts] >= 0, heights[starts] * heights[stops] < 0
    # Around each triangle: a corner if it is kept, and then a point where the next edge crosses the plane.
    count, slots = len(heights), np.stack([is_kept, is_crossing], -1).reshape(-1, 6)
    low, high = np.minimum(starts, stops).astype(np.int64), np.maximum(starts, stops)
    keys = np.stack([starts.astype(np.int64) * (count + 1), low * count + high], -1).reshape(-1, 6)[slots]
    distinct, corners = np.unique(keys, return_inverse=True)
    sizes = slots.sum(axis=1)
    firsts = np.cumsum(sizes) - sizes
    places = np.concatenate([firsts[:, None] + [0, 1, 2], firsts[sizes == 4, None] + [0, 2, 3]])
    return np.stack(np.divmod(distinct, count), 1), corners[places], np.concatenate([sources, sources[sizes == 4]])
