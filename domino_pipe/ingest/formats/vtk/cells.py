"""The reader of all that VTK opens: takes polygons, cell centres and named arrays out of its meshes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyvista as pv
from vtkmodules.util.numpy_support import vtk_to_numpy

from domino_pipe.errors import DataError
from domino_pipe.geometry.outlines import flat_axis
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.ingest.checks.arrays import checked_cells, checked_columns
from domino_pipe.ingest.formats import openfoam
from domino_pipe.ingest.formats.vtk.files import NamedMesh, cannot_read, read_mesh_file
from domino_pipe.ingest.formats.vtk.rules import (
    DUPLICATE_POINT,
    FLAT_TYPES,
    GHOST_CELL,
    HIDDEN_POINT,
    MARKS,
    choose_volume_rows,
    unmarked,
)
from domino_pipe.ingest.patches import matching_blocks, short_name
from domino_pipe.ingest.source import Block, Patch, Request, Rows, Source


def read(path: Path, request: Request) -> Source:
    try:
        return _read(path, request)
    except (DataError, OSError, MemoryError):
        raise
    except Exception as error:  # VTK opens some eighty formats, and its readers may hand back any kind of object
        raise cannot_read(path, f"{type(error).__name__}: {error}") from None


def _read(path: Path, request: Request) -> Source:
    case = openfoam.case_folder(path)
    patches = openfoam.patches(case) if case else {}
    requested = [name for names in request.arrays.values() for name in names]
    file = read_mesh_file(path, None if request.lists_arrays else requested)
    source = Source(time=file.time, units=openfoam.field_units(case) if case else {})
    source.inflow = openfoam.inflow(case) if case and request.lists_arrays else {}
    by_dimension: dict[int, list[NamedMesh]] = {0: [], 1: [], 2: [], 3: []}
    for named in file.blocks:
        by_dimension[_dimension(named.mesh)].append(named)
    source.dimensions = {dimension for dimension, meshes in by_dimension.items() if meshes}
    walls, flows = _walls_and_flows(by_dimension, request.is_planar)
    has_choice = bool(request.patches) or len({name for name, _ in walls}) > 1
    source.names_patches = file.is_multiblock and has_choice
    if "surface" in request.arrays:
        if not walls:
            source.dimensions |= {mesh.GetMinSpatialDimension() for _, mesh in by_dimension[3]}
        for name, mesh in walls:
            block = Block("surface", name=name, widths=_widths(mesh, file.unread))
            block.patch = patches.get(short_name(name), Patch())
            block.winding = "inward" if case else None  # OpenFOAM's faces point out of the fluid
            source.blocks.append(block)
        chooses = file.is_multiblock and request.patches
        wanted = {block.name for block in matching_blocks(source.blocks, request.patches if chooses else ["*"])}
        for block, (name, mesh) in zip(source.blocks, walls, strict=True):
            if name in wanted:
                _fill_surface(block, _as_polygon_mesh(mesh), request.arrays["surface"], str(path))
        if case:
            still = {short_name(name) for name in wanted if patches.get(short_name(name), Patch()).type == "wall"}
            for name in request.arrays["surface"]:
                openfoam.check_wall_values(case, name, still)
    if "volume" in request.arrays:
        for name, mesh in flows:
            block = Block("volume", name=name, widths=_widths(mesh, file.unread))
            _fill_volume(block, _as_volume_grid(mesh), request, str(path))
            source.blocks.append(block)
    return source


def _walls_and_flows(
    by_dimension: dict[int, list[NamedMesh]], is_planar: bool
) -> tuple[list[NamedMesh], list[NamedMesh]]:
    """In one plane, lines are the walls and polygons are the flow. A flow may also be a bare cloud of points."""
    clouds, lines, polygons, solids = by_dimension.values()
    if solids:
        return polygons, solids
    bounds = np.reshape([mesh.bounds for _, mesh in (*lines, *polygons)], (-1, 3, 2)).swapaxes(1, 2).reshape(-1, 3)
    if polygons and not ((lines or is_planar) and flat_axis(bounds) is not None):
        return polygons, clouds
    return lines, polygons or clouds


def _take_arrays(block: Block, mesh: Any, names: Sequence[str]) -> None:
    block.arrays = {name: np.asarray(mesh.cell_data[name]) for name in names if name in mesh.cell_data}
    block.point_arrays = {name: np.asarray(mesh.point_data[name]) for name in names if name in mesh.point_data}


def _fill_surface(block: Block, mesh: Any, names: Sequence[str], origin: str) -> None:
    _take_arrays(block, mesh, names)
    block.polygons = polygons_of(mesh)
    block.valid = _valid_cells(mesh, origin)


def _fill_volume(block: Block, grid: Any, request: Request, origin: str) -> None:
    def cell_means(values: Rows, name: str) -> np.ndarray:
        return checked_cells(polygons_of(grid), origin).means(checked_columns(values, grid.n_points, name, origin))

    _take_arrays(block, grid, request.arrays["volume"])
    choose_volume_rows(block, np.asarray(grid.points), cell_means, request.location, _dimension(grid) > 0)
    if block.rows_are_points:
        block.valid = _unmarked(grid.GetPointData(), DUPLICATE_POINT | HIDDEN_POINT)
    else:
        block.valid = _valid_cells(grid, origin)
    block.mesh = grid if request.keeps_meshes else None


def _dimension(mesh: Any) -> int:
    return int(mesh.GetMaxSpatialDimension()) if mesh.n_cells else 0


def _widths(mesh: Any, unread: Sequence[str]) -> dict[str, int]:
    arrays = {name: data.GetAbstractArray(name) for data in (mesh.point_data, mesh.cell_data) for name in data}
    return dict.fromkeys(unread, 0) | {name: array.GetNumberOfComponents() for name, array in arrays.items()}


def _unmarked(data: Any, flags: int) -> np.ndarray | None:
    return unmarked({name: vtk_to_numpy(data.GetArray(name)) for name in MARKS if data.GetArray(name)}, flags)


def _valid_cells(mesh: Any, origin: str) -> np.ndarray | None:
    """A cell does not count if it is marked itself, or if one of its points has no values."""
    cells, points = _unmarked(mesh.GetCellData(), GHOST_CELL), _unmarked(mesh.GetPointData(), HIDDEN_POINT)
    if points is not None and not points.all():
        whole = checked_cells(polygons_of(mesh), origin).means((~points[:, None]).astype(np.float32))[:, 0] == 0
        return whole if cells is None else whole & cells
    return cells


def _as_polygon_mesh(mesh: Any) -> Any:
    """A PolyData or UnstructuredGrid whose cells are all plain polygons, or all lines of two points."""
    if _dimension(mesh) == 1:
        lines = mesh.extract_surface(algorithm="dataset_surface").triangulate(pass_lines=True)
        return lines.extract_cells(np.arange(lines.GetNumberOfVerts(), lines.n_cells))
    if isinstance(mesh, pv.PolyData) and mesh.GetNumberOfPolys() == mesh.n_cells:
        return mesh
    grid = mesh.cast_to_unstructured_grid()
    if np.isin(grid.celltypes, FLAT_TYPES).all():
        return grid
    skin = grid.extract_surface(algorithm="dataset_surface")
    skin = skin.triangulate() if skin.GetNumberOfStrips() else skin
    return skin.extract_cells(np.arange(skin.GetNumberOfVerts() + skin.GetNumberOfLines(), skin.n_cells))


def _as_volume_grid(mesh: Any) -> Any:
    """An UnstructuredGrid without the boundary's cells, which some exports put among those of the flow."""
    grid = mesh if isinstance(mesh, pv.UnstructuredGrid) else mesh.cast_to_unstructured_grid()
    if not grid.n_cells or grid.GetMinSpatialDimension() == grid.GetMaxSpatialDimension():
        return grid
    kinds, firsts = np.unique(grid.celltypes, return_index=True)
    is_flow = [grid.GetCell(first).GetCellDimension() == _dimension(grid) for first in firsts]
    return grid.extract_cells(np.flatnonzero(np.isin(grid.celltypes, kinds[is_flow])))


def polygons_of(mesh: Any) -> Polygons:
    """The points and the connectivity, without a copy."""
    cells = mesh.GetPolys() if isinstance(mesh, pv.PolyData) else mesh.GetCells()
    offsets, corners = vtk_to_numpy(cells.GetOffsetsArray()), vtk_to_numpy(cells.GetConnectivityArray())
    return Polygons(np.asarray(mesh.points), offsets, corners)
