"""The reader of all that VTK opens: takes polygons, cell centres and named arrays out of its meshes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv
from vtkmodules.util.numpy_support import vtk_to_numpy

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.ingest.checks import checked_cells, checked_columns
from domino_pipe.ingest.formats.vtk_files import GHOSTS, read_mesh_file
from domino_pipe.ingest.patches import matches_patch, short_name
from domino_pipe.ingest.source import Block, Request, Source

_FLAT_TYPES = (pv.CellType.TRIANGLE, pv.CellType.POLYGON, pv.CellType.QUAD)
_GHOST_CELL = 1 | 8 | 32  # VTK's flags for duplicate, refined and hidden cells
_GHOST_POINT = 1 | 2


def read(path: Path, request: Request) -> Source:
    file = read_mesh_file(path, [name for names in request.arrays.values() for name in names])
    source = Source(names_patches=file.is_multiblock, time=file.time)
    by_dimension: dict[int, list[Any]] = {0: [], 1: [], 2: [], 3: []}
    for name, mesh in file.blocks:
        by_dimension[_dimension(mesh)].append((name, mesh))
    if "surface" in request.arrays:
        for name, mesh in by_dimension[2]:
            block = Block("surface", name=name, unread=_array_names(mesh) + file.unread)
            if not file.is_multiblock or not request.patches or matches_patch(name, request.patches):
                _fill_surface(block, _as_polygon_mesh(mesh), request.arrays["surface"])
            source.blocks.append(block)
    if "volume" in request.arrays:
        for name, mesh in by_dimension[3] or by_dimension[0]:  # solid cells, or else a bare cloud of points
            block = Block("volume", name=name, unread=_array_names(mesh) + file.unread)
            _fill_volume(block, _as_volume_grid(mesh), request, str(path))
            source.blocks.append(block)
    return source


def contents(path: Path) -> tuple[dict[str, dict[str, int]], list[str]]:
    """For each part, its arrays with their numbers of components; and the names of the patches."""
    file = read_mesh_file(path, None)
    widths: dict[str, dict[str, int]] = {}
    patches = []
    for name, mesh in file.blocks:
        part = "surface" if _dimension(mesh) == 2 else "volume"
        arrays = dict(mesh.point_data) | dict(mesh.cell_data)
        widths.setdefault(part, {}).update({key: array.size // max(len(array), 1) for key, array in arrays.items()})
        if part == "surface" and file.is_multiblock:
            patches.append(short_name(name))
    return widths, patches


def _fill_surface(block: Block, mesh: Any, names: Sequence[str]) -> None:
    block.polygons = _cells(mesh)
    block.arrays = {name: np.asarray(mesh.cell_data[name]) for name in names if name in mesh.cell_data}
    block.point_arrays = {name: np.asarray(mesh.point_data[name]) for name in names if name in mesh.point_data}
    block.valid = _without_flags(mesh.GetCellData(), _GHOST_CELL)


def _fill_volume(block: Block, grid: Any, request: Request, origin: str) -> None:
    """Rows are cells, or the mesh's points if every array lies on them."""
    names = [name for name in request.arrays["volume"] if name in _array_names(grid)]
    on_cells = [name for name in names if name in grid.cell_data]
    if request.location == "points":
        on_cells = [name for name in on_cells if name not in grid.point_data]
    rows_are_cells = bool(on_cells) if names else _dimension(grid) == 3
    cells = checked_cells(_cells(grid), origin) if rows_are_cells else None

    def at_rows(point_values: Any, name: str) -> np.ndarray:
        values = checked_columns(np.asarray(point_values), grid.n_points, name, origin)
        return values if cells is None else cells.means(values)

    block.centers = at_rows(grid.points, "Points")
    block.arrays = {name: np.asarray(grid.cell_data[name]) for name in on_cells}
    block.arrays |= {name: at_rows(grid.point_data[name], name) for name in names if name not in on_cells}
    if rows_are_cells:
        block.valid = _without_flags(grid.GetCellData(), _GHOST_CELL)
    else:
        block.valid = _without_flags(grid.GetPointData(), _GHOST_POINT)
    block.mesh = grid if request.keeps_meshes else None


def _dimension(mesh: Any) -> int:
    return int(mesh.GetMaxSpatialDimension()) if mesh.n_cells else 0


def _array_names(mesh: Any) -> list[str]:
    return [*mesh.cell_data, *mesh.point_data]


def _without_flags(data: Any, flags: int) -> np.ndarray | None:
    """A mask of the rows that are not another rank's ghosts. None if there are no ghosts."""
    ghosts = data.GetArray(GHOSTS)
    return None if ghosts is None else vtk_to_numpy(ghosts).astype(np.uint8) & flags == 0


def _as_polygon_mesh(mesh: Any) -> Any:
    """A PolyData or UnstructuredGrid whose cells are all plain polygons."""
    if isinstance(mesh, pv.PolyData) and mesh.GetNumberOfPolys() == mesh.n_cells:
        return mesh
    grid = mesh.cast_to_unstructured_grid()
    if np.isin(grid.celltypes, _FLAT_TYPES).all():
        return grid
    skin = grid.extract_surface(algorithm="dataset_surface")
    skin = skin.triangulate() if skin.GetNumberOfStrips() else skin
    return skin.extract_cells(np.arange(skin.GetNumberOfVerts() + skin.GetNumberOfLines(), skin.n_cells))


def _as_volume_grid(mesh: Any) -> Any:
    """An UnstructuredGrid without the boundary's polygons and lines, which some exports put among the solid cells."""
    grid = mesh if isinstance(mesh, pv.UnstructuredGrid) else mesh.cast_to_unstructured_grid()
    if not grid.n_cells or grid.GetMinSpatialDimension() == grid.GetMaxSpatialDimension():
        return grid
    kinds, firsts = np.unique(grid.celltypes, return_index=True)
    solid = [kind for kind, first in zip(kinds, firsts, strict=True) if grid.GetCell(first).GetCellDimension() == 3]
    return grid.extract_cells(np.flatnonzero(np.isin(grid.celltypes, solid)))


def _cells(mesh: Any) -> Polygons:
    """The points and the connectivity, without a copy."""
    cells = mesh.GetPolys() if isinstance(mesh, pv.PolyData) else mesh.GetCells()
    offsets, corners = vtk_to_numpy(cells.GetOffsetsArray()), vtk_to_numpy(cells.GetConnectivityArray())
    return Polygons(np.asarray(mesh.points), offsets, corners)
