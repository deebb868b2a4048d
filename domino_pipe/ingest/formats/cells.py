"""Takes polygons, cell centres and named fields out of VTK meshes."""

import fnmatch
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyvista as pv
from vtkmodules.util.numpy_support import vtk_to_numpy

from domino_pipe.config.schema import as_tuple
from domino_pipe.errors import DataError, listing, suggest
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.ingest.formats.vtk_files import GHOSTS, Block, MeshFile
from domino_pipe.kernels.cpu.jit import kernel
from domino_pipe.runtime.threads import parallel_ranges

_FLAT_TYPES = (pv.CellType.TRIANGLE, pv.CellType.POLYGON, pv.CellType.QUAD)
_NOT_OWNED = 1 | 8 | 32  # VTK's flags for duplicate, refined and hidden cells


def dimension(mesh: Any) -> int:
    return int(mesh.GetMaxSpatialDimension()) if mesh.n_cells else 0


def matches_patch(name: str, patterns: Any) -> bool:
    return any(
        fnmatch.fnmatch(text.lower(), pattern.lower())
        for pattern in as_tuple(patterns)
        for text in (name, name.rpartition("/")[2])
    )


def body_patches(file: MeshFile, patterns: Any, origin: str) -> list[Block]:
    """The surface blocks that `patterns` choose. An export often holds the floor and the tunnel's walls too."""
    patches = [block for block in file.blocks if dimension(block.mesh) == 2]
    if not patches:
        raise DataError(
            f"{origin}: it holds no surface polygons. Point raw.surface at the wall's export, or set it to null."
        )
    if not file.is_multiblock or (patterns is None and len(patches) == 1):
        return patches
    chosen = [block for block in patches if matches_patch(block.name, patterns)]
    unmatched = [
        pattern for pattern in as_tuple(patterns) if not any(matches_patch(block.name, pattern) for block in patches)
    ]
    if not chosen or any("*" not in pattern for pattern in unmatched):
        cause = f"no patch matches {listing(unmatched)}" if unmatched else "it has several patches"
        names = listing((block.name.rpartition("/")[2] for block in patches), 60)
        raise DataError(f"{origin}: {cause}. Name the body's in raw.patches, from: {names}.")
    return chosen


def owned(mesh: Any, on_points: bool = False) -> np.ndarray | None:
    """A mask of the rows that are not another rank's ghosts. None if there are no ghosts."""
    flags = (mesh.GetPointData() if on_points else mesh.GetCellData()).GetArray(GHOSTS)
    return None if flags is None else vtk_to_numpy(flags).astype(np.uint8) & (3 if on_points else _NOT_OWNED) == 0


def as_polygon_mesh(mesh: Any) -> Any:
    """A PolyData or UnstructuredGrid whose cells are all plain polygons."""
    if isinstance(mesh, pv.PolyData) and mesh.GetNumberOfPolys() == mesh.n_cells:
        return mesh
    grid = mesh.cast_to_unstructured_grid()
    if np.isin(grid.celltypes, _FLAT_TYPES).all():
        return grid
    skin = grid.extract_surface(algorithm="dataset_surface")
    skin = skin.triangulate() if skin.GetNumberOfStrips() else skin
    return skin.extract_cells(np.arange(skin.GetNumberOfVerts() + skin.GetNumberOfLines(), skin.n_cells))


def solid_cells(grid: Any) -> Any:
    """Without the boundary's polygons and lines, which some exports put in the same grid."""
    if grid.GetMinSpatialDimension() == 3:
        return grid
    kinds, firsts = np.unique(grid.celltypes, return_index=True)
    solid = [kind for kind, first in zip(kinds, firsts, strict=True) if grid.GetCell(first).GetCellDimension() == 3]
    return grid.extract_cells(np.flatnonzero(np.isin(grid.celltypes, solid)))


def connectivity(mesh: Any, origin: str) -> tuple[np.ndarray, np.ndarray]:
    """Offsets (cells + 1,) and point numbers, without a copy."""
    cells = mesh.GetPolys() if isinstance(mesh, pv.PolyData) else mesh.GetCells()
    offsets, corners = vtk_to_numpy(cells.GetOffsetsArray()), vtk_to_numpy(cells.GetConnectivityArray())
    ordered = offsets[0] == 0 and offsets[-1] <= len(corners) and (offsets[1:] >= offsets[:-1]).all()
    if not ordered or not len(corners) or corners.min() < 0 or corners.max() >= mesh.n_points:
        raise DataError(f"{origin}: its cells name points out of range, so it is corrupt. Export it again.")
    return offsets, corners


def polygons_of(mesh: Any, scale: float, origin: str) -> Polygons:
    offsets, corners = connectivity(mesh, origin)
    points = np.ascontiguousarray(np.asarray(mesh.points) * scale, np.float32)
    return Polygons(points, offsets.astype(np.int64), corners[: offsets[-1]].astype(np.int32))


def cell_means(mesh: Any, values: np.ndarray, origin: str) -> np.ndarray:
    """The mean of point values (P, C) over each cell's points. Unlike VTK's centre, it cannot leave a polyhedron's
    bounds."""
    offsets, corners = connectivity(mesh, origin)
    values = np.ascontiguousarray(values, values.dtype if values.dtype == np.float32 else np.float64)
    means = np.empty((len(offsets) - 1, values.shape[1]), values.dtype)
    parallel_ranges(lambda a, b: _cell_means(values, offsets, corners, means, a, b), len(means), 1 << 16)
    return means


@kernel
def _cell_means(values: Any, offsets: Any, corners: Any, means: Any, start: int, stop: int) -> None:
    for cell in range(start, stop):
        low, high = np.uint64(offsets[cell]), np.uint64(offsets[cell + 1])
        for column in range(values.shape[1]):
            total = 0.0
            for at in range(low, high):
                total += values[np.uint64(corners[at]), column]
            means[cell, column] = total / (high - low)


def lies_on_points(mesh: Any, name: str, location: str) -> bool:
    return name in mesh.point_data and (location == "points" or name not in mesh.cell_data)


def field(mesh: Any, name: str, location: str, on_points: bool, origin: str, unread: Sequence[str]) -> np.ndarray:
    """One array as (rows, components), on the mesh's points or else on its cells."""
    if name not in mesh.cell_data and name not in mesh.point_data:
        known = dict.fromkeys([*mesh.cell_data, *mesh.point_data, *unread])
        raise DataError(
            f"{origin}: it has no field '{name}'. Correct the name under `raw` in the config. {suggest(name, known)}"
        )
    from_points = lies_on_points(mesh, name, location)
    values = np.asarray((mesh.point_data if from_points else mesh.cell_data)[name])
    rows = mesh.n_points if from_points else mesh.n_cells
    if len(values) != rows or values.dtype.kind not in "fiub":
        raise DataError(
            f"{origin}: '{name}' has {len(values)} rows of {values.dtype} for {rows} cells or points. Export it again."
        )
    values = values.reshape(rows, -1)
    return cell_means(mesh, values, origin) if from_points and not on_points else values
