"""Cuts large triangles into tiles, on which a surface's fields are written, or into a mesh that can bend."""

import numpy as np

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.repair import Triangles
from domino_pipe.geometry.welding import weld

_USUAL_TILES = 20_000
_MOST_STRIPS = 30_000  # over all slivers, which are cut more coarsely if they are many
_GOLDEN = 0.6180339887

Tiles = tuple[np.ndarray, np.ndarray]  # corners (T, 3, 3), and the face (T,) that each lies in


def usual_tile_size(area: float) -> float:
    """For a surface of that whole area."""
    return np.sqrt(4 * area / _USUAL_TILES)


def tiles_of_size(vertices: np.ndarray, faces: np.ndarray, size: float) -> Tiles:
    """Small triangles that cover the given ones, with edges of at most about `size`."""
    corners, owners = vertices[faces].astype(np.float64), np.arange(len(faces))
    a, b, c = _longest_edge_first(corners)
    length = np.linalg.norm(b - a, axis=1)
    height = np.linalg.norm(np.cross(b - a, c - a), axis=1) / np.maximum(length, 1e-300)
    # Halving a sliver leaves long edges behind, so its tiles would grow with the square of its length.
    is_sliver = (length > 4 * size) & (height < length / 16)
    halved = _halved(corners[~is_sliver], owners[~is_sliver], size)
    strips = _in_strips(a[is_sliver], b[is_sliver], c[is_sliver], owners[is_sliver], size)
    tiles, faces_of_tiles = zip(*halved, *strips, strict=True)
    return np.concatenate(tiles).astype(np.float32), np.concatenate(faces_of_tiles)


def _squared_edges(corners: np.ndarray) -> np.ndarray:
    edges = corners[:, [1, 2, 0]] - corners
    return np.einsum("ijk,ijk->ij", edges, edges)


def _longest_edge_first(corners: np.ndarray) -> np.ndarray:
    """(3, F, 3): the corners, turned so that the longest edge joins the first two."""
    turn = (_squared_edges(corners).argmax(axis=1)[:, None] + np.arange(3)) % 3
    return np.take_along_axis(corners, turn[..., None], axis=1).transpose(1, 0, 2)


def _halved(corners: np.ndarray, owners: np.ndarray, size: float) -> list[Tiles]:
    """Long edges are halved in turn."""
    finished = []
    while len(corners):
        is_long = _squared_edges(corners).max(axis=1) > size**2
        finished.append((corners[~is_long], owners[~is_long]))
        a, b, c = _longest_edge_first(corners[is_long])
        middle = (a + b) / 2
        corners = np.concatenate([np.stack([a, middle, c], axis=1), np.stack([middle, b, c], axis=1)])
        owners = np.tile(owners[is_long], 2)
    return finished


def _in_strips(a: np.ndarray, b: np.ndarray, c: np.ndarray, owners: np.ndarray, size: float) -> list[Tiles]:
    """Each sliver is two needles, which meet under `c` on the longest edge. Needles are cut across."""
    along = np.einsum("ij,ij->i", c - a, b - a) / np.einsum("ij,ij->i", b - a, b - a)
    foot = a + along[:, None] * (b - a)
    tips, lefts, rights = np.concatenate([a, b]), np.concatenate([foot, c]), np.concatenate([c, foot])
    lengths = np.linalg.norm(np.tile(foot, (2, 1)) - tips, axis=1)
    step = max(size, lengths.sum() / _MOST_STRIPS)
    steps = lengths / step
    phases = 1 - np.arange(len(tips)) * _GOLDEN % 1  # so that neighbours' cuts do not line up
    counts = np.where(lengths > 0, np.ceil(steps - phases).astype(int) + 1, 0)
    needle = np.repeat(np.arange(len(tips)), counts)
    strip = np.arange(len(needle)) - (np.cumsum(counts) - counts)[needle]

    def cut(number: np.ndarray, ends: np.ndarray) -> np.ndarray:
        share = np.clip((number - 1 + phases[needle]) / steps[needle], 0, 1) * (number > 0)
        return tips[needle] + share[:, None] * (ends - tips)[needle]

    near_left, far_left = cut(strip, lefts), cut(strip + 1, lefts)
    near_right, far_right = cut(strip, rights), cut(strip + 1, rights)
    faces, has_width = np.tile(owners, 2)[needle], strip > 0
    second_halves = np.stack([near_left, far_right, near_right], axis=1)[has_width]
    halves = np.concatenate([np.stack([near_left, far_left, far_right], axis=1), second_halves])
    return _halved(halves, np.concatenate([faces, faces[has_width]]), 1.5 * step)  # a wide strip is cut further


def with_short_edges(triangles: Triangles) -> Triangles:
    """The same surface, with its long edges halved in both of their triangles, so that no crack opens as it bends."""
    points, numbers = weld(triangles.vertices.astype(np.float32))
    faces, owners = numbers[triangles.faces].astype(np.int64), np.arange(len(triangles.faces))
    size = 2 * usual_tile_size(np.linalg.norm(Polygons.of_faces(points, faces).measure()[1], axis=1).sum())
    while (longest := _squared_edges(points[faces]).max()) > size**2:
        # Each round halves a set of edges, in every triangle that has them, one edge of a triangle after another.
        keys = _edge_keys(faces)
        halved = np.unique(keys[_squared_edges(points[faces]) > max(longest / 2, size**2)])
        first_new = len(points)
        points = np.vstack([points, (points[halved >> 32] + points[halved & 0xFFFFFFFF]) / 2])
        for _ in range(3):
            keys = _edge_keys(faces)
            is_halved = np.isin(keys, halved)
            rows, edges = np.flatnonzero(is_halved.any(1)), is_halved[is_halved.any(1)].argmax(1)
            a, b, c = (faces[rows, (edges + turn) % 3] for turn in range(3))
            middles = first_new + np.searchsorted(halved, keys[rows, edges])
            faces[rows] = np.column_stack([a, middles, c])
            faces, owners = np.vstack([faces, np.column_stack([middles, b, c])]), np.append(owners, owners[rows])
    patch_ids = None if triangles.patch_ids is None else triangles.patch_ids[owners]
    return triangles._replace(vertices=points, faces=faces.astype(np.int32), patch_ids=patch_ids)


def _edge_keys(faces: np.ndarray) -> np.ndarray:
    """(F, 3), the same for both triangles of an edge."""
    ends = np.roll(faces, -1, axis=1)
    return np.minimum(faces, ends) << 32 | np.maximum(faces, ends)
