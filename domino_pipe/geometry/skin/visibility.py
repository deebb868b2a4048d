"""Tells which sides of a surface's regions the outside air reaches, whichever way they are wound.

Rays leave each side at random, and bounce from the side that they land on. A side is wetted if enough of its rays soon
escape, or reach a side that is plainly in the open. A small hole lets too few escape to wet the inside of a body, and
the walls of a duct wet whatever stands in it.
"""

import numpy as np

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.skin.rays import first_hits
from domino_pipe.kernels.cpu.search.mesh_tree import build_mesh_tree

_FIRST_RAYS, _FURTHER_RAYS, _RAYS_BY_AREA = 8, 40, 4096  # from each side; from undecided sides; over all regions
_PLAINLY_OPEN = 3 / 8  # of a side's rays escape at once
_BOUNCES, _LEAST_ESCAPING = 16, 0.4  # so a cavity is wetted if its openings have 1/32 of its walls' area
SIDES_AT_ONCE = 1 << 15


def wetted_sides(
    mesh: Polygons, normals: np.ndarray, regions: np.ndarray, is_covered: np.ndarray, lift: float
) -> np.ndarray:
    """(R, 2): whether the front, and the back, of each region is wetted.

    Args:
        mesh: Triangles, none of which runs through another.
        normals: (F, 3).
        regions: (F,) numbers from 0. A region's triangles are wound one way, and face the same air.
        is_covered: (R, 2) the sides on which another layer lies.
        lift: How far above a triangle its rays start.
    """
    scene, outside = _Scene(mesh, normals, regions, lift), is_covered.size  # a side's number is 2 region + is_back
    counts = (_FIRST_RAYS + _RAYS_BY_AREA * scene.areas / scene.areas.sum()).astype(int).repeat(2)
    counts *= ~is_covered.ravel() & (scene.areas > 0).repeat(2)
    sources, targets = scene.trace(counts)
    escapes = np.bincount(sources[targets == outside], minlength=outside)
    is_open = escapes > _PLAINLY_OPEN * counts
    is_undecided = (counts > 0) & ~is_open.reshape(-1, 2).any(1).repeat(2)
    sources, targets = np.concatenate([(sources, targets), scene.trace(_FURTHER_RAYS * is_undecided)], axis=1)
    is_informative = ~np.append(is_covered, False)[targets]  # of two layers in one place, a ray may meet the hidden one
    sources, targets = sources[is_informative], targets[is_informative]
    counts = np.maximum(np.bincount(sources, minlength=outside), 1)

    def mean_seen(values: np.ndarray) -> np.ndarray:
        """For each side, the mean of the values (2 R,) that its rays meet. Outside, the value is 1."""
        return np.bincount(sources, np.append(values, 1)[targets], outside) / counts

    escaping = is_open.astype(float)
    for _ in range(_BOUNCES):
        escaping = np.maximum(mean_seen(escaping), is_open)
    is_wetted = escaping > _LEAST_ESCAPING
    while (is_joining := ~is_wetted & (mean_seen(is_wetted) > 0.5)).any():  # walls that face each other fare alike
        is_wetted |= is_joining
    return is_wetted.reshape(-1, 2)


class _Scene:
    def __init__(self, mesh: Polygons, normals: np.ndarray, regions: np.ndarray, lift: float) -> None:
        self._vertices, self._faces = mesh.points, mesh.corners.reshape(-1, 3)
        self._normals, self._regions, self._lift = normals, regions, lift
        self._tree, self._generator = build_mesh_tree(self._vertices, self._faces), np.random.default_rng(0)
        areas = np.linalg.norm(mesh.measure()[1], axis=1) * normals.any(axis=1)
        self.areas = np.bincount(regions, areas)
        self._order = np.argsort(regions, kind="stable")
        # Region r spans r to r + 1, and each of its triangles a share of that.
        weights = areas + 1e-100
        shares = weights / np.bincount(regions, weights)[regions]
        self._ends = np.cumsum(shares[self._order])

    def trace(self, counts: np.ndarray) -> np.ndarray:
        """(2, N): for that many rays (2 R,) from each side, the side that it left and the side that it met."""
        found = []
        for start in range(0, len(counts), SIDES_AT_ONCE):
            own = counts[start : start + SIDES_AT_ONCE]
            sources = start + np.arange(len(own)).repeat(own)
            found.append((sources, self._targets(sources)))
        return np.concatenate(found, axis=1)

    def _targets(self, sources: np.ndarray) -> np.ndarray:
        count, generator = len(sources), self._generator
        faces = self._order[np.searchsorted(self._ends, sources // 2 + generator.uniform(1e-6, 1 - 1e-6, count))]
        normals = self._normals[faces] * (1 - 2 * (sources % 2))[:, None]
        weights = generator.dirichlet((2, 2, 2), count)
        origins = np.einsum("nc,ncx->nx", weights, self._vertices[self._faces[faces]]) + self._lift * normals
        scatter = generator.normal(size=(count, 3))
        directions = normals + 0.999 * scatter / np.linalg.norm(scatter, axis=1, keepdims=True)  # Lambert's law
        hits = first_hits(self._tree, origins, directions, faces)
        is_back = np.einsum("nx,nx->n", directions, self._normals[hits]) > 0
        return np.where(hits < 0, 2 * len(self.areas), 2 * self._regions[hits] + is_back)
