"""The reader of PhysicsNeMo's meshes: `.pmsh` and `.pdmsh` folders, and their Zarr form. It needs no PhysicsNeMo.

Their `global_data` is not read, since the curator writes the same conditions there whatever was solved.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.ingest.checks.arrays import check_cell_count, checked_cells, checked_columns
from domino_pipe.ingest.formats.physicsnemo.pmsh_folders import Folder, open_folder
from domino_pipe.ingest.formats.vtk.rules import choose_volume_rows
from domino_pipe.ingest.lazy_rows import mapped
from domino_pipe.ingest.patches import matching_blocks
from domino_pipe.ingest.source import Block, Request, Rows, Source
from domino_pipe.runtime.memory import require_memory


def read(path: Path, request: Request) -> Source:
    source = Source(is_reordered=True)
    meshes = _meshes(open_folder(path, source.warnings))
    source.names_patches = "" not in meshes
    source.dimensions = {mesh.dimension for mesh in meshes.values()}
    for name, mesh in meshes.items():
        if mesh.part and mesh.part in request.arrays and (mesh.part == "surface" or name in ("", "interior")):
            source.blocks.append(Block(mesh.part, name=name, widths=mesh.on_points | mesh.on_cells))
    patterns = request.patches if source.names_patches and request.patches else ["*"]
    for block in matching_blocks(source.blocks_of("surface"), patterns) + source.blocks_of("volume"):
        meshes[block.name].fill(block, request)
    return source


def largest_count(paths: Sequence[Path]) -> int:
    """Of the cells or the points of any mesh in the folder."""
    return max(max(len(mesh.points), len(mesh.cells)) for mesh in _meshes(open_folder(paths[0], [])).values())


class _Mesh:
    """Its cells are simplices: none, triangles or tetrahedra."""

    def __init__(self, folder: Folder) -> None:
        self._origin = str(folder.path)
        self.points = folder.array("points")
        self.cells = folder.array("cells") if "cells" in folder.widths else np.empty((0, 1), np.int64)
        if self.points.shape[1:] != (3,):
            raise DataError(
                f"{self._origin}: its points have the shape {self.points.shape}. Export a 2D mesh as VTU or VTP."
            )
        if len(self.cells.shape) != 2 or (len(self.cells) and self.cells[:1].dtype.kind not in "iu"):
            raise DataError(f"{self._origin}: its cells are no table of point numbers. Curate it again.")
        check_cell_count(max(len(self.points), len(self.cells)), self._origin)
        self.dimension = self.cells.shape[1] - 1 if len(self.cells) else 0
        self.part = {0: "volume", 2: "surface", 3: "volume"}.get(self.dimension) if len(self.points) else None
        self._data = {kind: folder.folder(kind) for kind in ("cell_data", "point_data") if kind in folder.folder_names}
        self.on_cells = self._data["cell_data"].widths if "cell_data" in self._data else {}
        self.on_points = self._data["point_data"].widths if "point_data" in self._data else {}

    def fill(self, block: Block, request: Request) -> None:
        names = request.arrays[block.part]
        on_cells = self.on_cells if len(self.cells) else ()
        block.arrays = {name: self._data["cell_data"].array(name) for name in names if name in on_cells}
        block.point_arrays = {name: self._data["point_data"].array(name) for name in names if name in self.on_points}
        if block.part == "volume":
            choose_volume_rows(block, self.points, self._means, request.location, is_solid=self.dimension == 3)
        else:
            require_memory(400 * len(self.cells), f"{self._origin}: its surface", "Use a machine with more memory.")
            block.polygons = Polygons.of_faces(self.points[:], self.cells[:])

    def _means(self, array: Rows, name: str) -> Rows:
        require_memory(8 * int(np.prod(array.shape)), f"{self._origin}: its points", "Use a machine with more memory.")
        values = checked_columns(array[:], len(self.points), name, self._origin)
        return mapped(lambda own: checked_cells(Polygons.of_faces(values, own), self._origin).means(values), self.cells)


def _meshes(root: Folder) -> dict[str, _Mesh]:
    """A lone mesh has no name. A domain has its `interior`, and its boundaries by their names."""
    if "interior" not in root.folder_names:
        return {"": _Mesh(root)}
    meshes = {"interior": _Mesh(root.folder("interior"))}
    if "boundaries" in root.folder_names:
        boundaries = root.folder("boundaries")
        meshes |= {name: _Mesh(boundaries.folder(name)) for name in sorted(boundaries.folder_names)}
    return meshes
