"""Closes the seams of a body that was exported patch by patch, and winds all its patches one way.

The two sides of a seam need not have the same vertices. Each moves halfway to the other, and keeps its triangles.
"""

from typing import NamedTuple

import numpy as np

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.repair import Triangles, checked_triangles
from domino_pipe.geometry.welding import weld
from domino_pipe.geometry.winding import connected

_MOST_SAMPLES, _NEIGHBOURS = 1 << 21, 32
_ROUNDING = 0.01  # of the widest seam
_MOSTLY = 0.5  # of a patch's rim. Two solids that are open at the ground may touch there, and are no patches.


class _Rims(NamedTuple):
    """The open edges of all patches, each running as its patch is wound."""

    starts: np.ndarray  # (E, 3)
    steps: np.ndarray  # (E, 3)
    patches: np.ndarray  # (E,)

    def opposite(self, points: np.ndarray, patches: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
        """For points (N, 3) on those patches: another patch's nearest edge within `width`, or -1; and the way to it."""
        from scipy.spatial import KDTree

        lengths = np.linalg.norm(self.steps, axis=1)
        spacing = max(width / 2, lengths.sum() / _MOST_SAMPLES)
        counts = np.ceil(lengths / spacing).astype(int)
        edges = np.arange(len(counts)).repeat(counts)
        shares = (np.arange(len(edges)) - (np.cumsum(counts) - counts)[edges] + 0.5) / counts[edges]
        tree, found = KDTree(self.starts[edges] + shares[:, None] * self.steps[edges]), np.full(len(points), -1)
        edges, owners = np.append(edges, -1), np.append(self.patches[edges], -1)  # for a neighbour that is missing
        for rows in np.array_split(np.arange(len(points)), len(points) // 20_000 + 1):
            near = tree.query(points[rows], _NEIGHBOURS, distance_upper_bound=width + spacing)[1]
            is_other = owners[near] != patches[rows, None]
            found[rows] = np.where(is_other.any(1), edges[near[np.arange(len(rows)), is_other.argmax(1)]], -1)
        offsets, steps = points - self.starts[found], self.steps[found]
        ways = ((offsets * steps).sum(1) / lengths[found] ** 2).clip(0, 1)[:, None] * steps - offsets
        return np.where(np.linalg.norm(ways, axis=1) <= width, found, -1), ways


def sewn(triangles: Triangles, width: float, origin: str) -> Triangles:
    """With the same vertices and faces in the same order. Seams up to `width` are closed."""
    vertices, faces = checked_triangles(triangles, origin)
    points, numbers = weld(vertices)
    patches, flips, open_edges, _ = connected(Polygons.of_faces(points, numbers[faces]))
    owners = patches[open_edges[:, 0]]
    if not len(owners) or (owners == owners[0]).all():
        return triangles
    ends = np.where(flips[open_edges[:, :1]], open_edges[:, :0:-1], open_edges[:, 1:])
    starts = points[ends[:, 0]].astype(float)
    rims = _Rims(starts, points[ends[:, 1]] - starts, owners)
    found, ways = rims.opposite(np.vstack([starts, starts + rims.steps / 2]), np.tile(owners, 2), width)
    lengths, of_middles = np.linalg.norm(rims.steps, axis=1), found[len(starts) :]
    is_patch = np.bincount(owners, lengths * (of_middles >= 0)) > _MOSTLY * np.bincount(owners, lengths)
    of_starts, of_middles = (np.where(is_patch[owners] | is_patch[owners[own]], own, -1) for own in np.split(found, 2))
    if (of_middles < 0).all():
        return triangles

    moves, ways = np.zeros(points.shape, np.float32), ways[: len(starts)]
    is_apart = (of_starts >= 0) & (np.linalg.norm(ways, axis=1) > _ROUNDING * width)
    moves[ends[is_apart, 0]] = ways[is_apart] / 2
    flips ^= _turned(rims, of_middles, int(patches.max()) + 1)[patches]
    return triangles._replace(vertices=vertices + moves[numbers], faces=np.where(flips[:, None], faces[:, ::-1], faces))


def _turned(rims: _Rims, opposite: np.ndarray, count: int) -> np.ndarray:
    """(count,): the patches to turn over, so that the two sides of each seam run against each other.

    Longer seams decide first.
    """
    rows = np.flatnonzero(opposite >= 0)
    others = rims.steps[opposite[rows]]
    alongside = (rims.steps[rows] * others).sum(1) / np.linalg.norm(others, axis=1)
    pairs, seams = np.unique(np.sort(rims.patches[[rows, opposite[rows]]], axis=0), axis=1, return_inverse=True)
    votes = np.bincount(seams.ravel(), alongside)
    groups, members, is_turned = list(range(count)), [[patch] for patch in range(count)], np.zeros(count, bool)
    for seam in np.argsort(-np.abs(votes)):
        first, second = pairs[:, seam]
        small, large = sorted((groups[first], groups[second]), key=lambda group: len(members[group]))
        if small != large:
            is_turned[members[small]] ^= (votes[seam] > 0) ^ is_turned[first] ^ is_turned[second]
            for patch in members[small]:
                groups[patch] = large
            members[large] += members[small]
    return is_turned
