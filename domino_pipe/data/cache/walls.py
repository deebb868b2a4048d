"""Signed distances to a case's wall: on a grid, and from any points.

They are measured in the coordinates x' = (x - centre) / half-size of a box, which stretch each axis to [-1, 1]. With
`data.coordinates=physical`, they are in metres.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.data.cache.entries import Entry, EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.skin import geometry_key
from domino_pipe.data.normalization import Normalization
from domino_pipe.kernels.cpu.search.mesh_tree import MeshTree, build_mesh_tree
from domino_pipe.runtime.profiling import profile

BODY_GRID_SPAN = 1.5  # times the body's bounding box
MeshQuery = Callable[[MeshTree, np.ndarray], np.ndarray]


def grid_nodes(shape: tuple[int, ...], corners: Any = ((-1, -1, -1), (1, 1, 1))) -> np.ndarray:
    """(nx, ny, nz, 3): coordinates from one corner to the other, ends included."""
    lines = zip(shape, *corners, strict=True)
    axes = [((high - low) * np.arange(count) / (count - 1) + low).astype(np.float32) for count, low, high in lines]
    return np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1)


class Wall:
    """A case's triangles as one of the two boxes stretches them."""

    def __init__(
        self, case: Case, cache: Cache, normalization: Normalization, part: str, query: MeshQuery, keeps_tree: bool
    ) -> None:
        self._case, self._cache, self._query, self._keeps_tree = case, cache, query, keeps_tree
        self.settings = [getattr(normalization, f"{part}_box"), geometry_key(case), normalization.coordinates]
        self._corners = normalization.box_of(f"{part}_mesh_centers")
        self._shift, self._scale = normalization.terms(f"{part}_mesh_centers")
        self._tree_entry: Entry | None = None

    @profile
    def grids(self, shapes: dict[str, tuple[int, int, int]]) -> dict[str, Any]:
        """Signed distances (nx, ny, nz), on disk or in memory: "box" over the box, and "body" around the body."""
        # Only a tree that is searched again is worth its place on disk.
        tree = functools.cache(self._kept_tree if self._keeps_tree else self._new_tree)

        def build(kind: str, writer: EntryWriter) -> dict[str, Any]:
            if kind == "box":
                nodes = grid_nodes(shapes[kind], self._corners).reshape(-1, 3)
            else:
                body = (np.array(self._case.info.geometry["bounds"], np.float32) - self._shift) * self._scale
                nodes = body.mean(0) + grid_nodes(shapes[kind]).reshape(-1, 3) * (
                    BODY_GRID_SPAN * (body[1] - body[0]) / 2
                )
            distances = self._query(tree(), nodes)[:, 0].reshape(shapes[kind])
            writer.add("distances", distances, chunk_rows=1)
            return {}

        grids = {}
        for kind, shape in shapes.items():
            settings = [*self.settings, kind, shape]
            entry = self._cache.entry(self._case.fingerprint, "grid", settings, functools.partial(build, kind))
            grids[kind] = entry.arrays["distances"]
        tree.cache_clear()  # the entries keep `build`, which would keep the tree
        return grids

    @profile
    def offsets(self, points: np.ndarray) -> np.ndarray:
        """(N, 4) for physical points (N, 3): the signed distance, then the point minus its closest point."""
        stretched = (points - self._shift) * self._scale
        result = self._query(self._kept_tree(), stretched)
        np.subtract(stretched, result[:, 1:], out=result[:, 1:])
        return result

    def _new_tree(self) -> MeshTree:
        vertices, faces = self._case.triangles()
        return build_mesh_tree((vertices - self._shift) * self._scale, faces)

    def _kept_tree(self) -> MeshTree:
        def build(writer: EntryWriter) -> dict[str, Any]:
            for name, array in self._new_tree()._asdict().items():
                writer.add(name, array)
            return {}

        if self._tree_entry is None:
            self._tree_entry = self._cache.entry(self._case.fingerprint, "tree", self.settings, build)
        return MeshTree(*map(self._tree_entry.whole, MeshTree._fields))
