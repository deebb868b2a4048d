"""Writes fields and forces in the names and units of the training data."""

import csv
import html
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.inference.vtu_writer import MARK
from domino_pipe.ingest.source import Block
from domino_pipe.runtime.files import atomic_path, write_text


def polygon_mesh(polygons: Polygons) -> Any:
    import pyvista as pv

    cells = pv.CellArray.from_arrays(polygons.offsets, polygons.corners.astype(np.int64), deep=True)
    return pv.PolyData(polygons.points, cells)


def point_cloud(points: np.ndarray) -> Any:
    import pyvista as pv

    return pv.PolyData(points)


def fluid_grid(axes: Sequence[np.ndarray], arrays: dict[str, np.ndarray], in_fluid: np.ndarray) -> Any:
    """The cells of a rectilinear grid that lie in the fluid, with their arrays."""
    import pyvista as pv

    grid = pv.RectilinearGrid(*(axis.astype(np.float32) for axis in axes))
    for name, values in arrays.items():
        grid.cell_data[name] = values
    return grid.extract_cells(np.flatnonzero(in_fluid), pass_cell_ids=False, pass_point_ids=False)


def volume_mesh(blocks: Sequence[Block], scale: float, arrays: dict[str, np.ndarray]) -> Any:
    """The meshes that VTK has read, as one scaled mesh with just these arrays."""
    import pyvista as pv

    meshes = [block.mesh for block in blocks]
    mesh = meshes[0] if len(meshes) == 1 else pv.merge(meshes, merge_points=False)
    mesh.clear_data()
    mesh.points = np.asarray(mesh.points) * scale
    data = mesh.cell_data if mesh.n_cells and mesh.GetMaxSpatialDimension() == 3 else mesh.point_data
    for name, values in arrays.items():
        data[name] = values
    return mesh


def with_arrays(mesh: Any, arrays: dict[str, np.ndarray]) -> Any:
    for name, values in arrays.items():
        (mesh.cell_data if len(values) == mesh.n_cells else mesh.point_data)[name] = values
    return mesh


def mesh_name(name: str, part: str) -> str:
    return f"{name}_{part}.{'vtp' if part == 'surface' else 'vtu'}"


def save_mesh(mesh: Any, path: Path) -> None:
    """Renames the mesh's arrays on the way, since VTK writes their names into XML as they are."""
    for data in (mesh.GetCellData(), mesh.GetPointData()):
        for array in map(data.GetAbstractArray, range(data.GetNumberOfArrays())):
            array.SetName(html.escape(array.GetName()))
    with atomic_path(path) as temporary:
        mesh.save(temporary)
        if b"</VTKFile>" not in _tail(temporary):  # VTK only logs a failed write
            raise OSError("the file came out short, so the disk may be full")
        with temporary.open("ab") as file:
            file.write(MARK)


def is_our_mesh(path: Path) -> bool:
    """A file that another program has saved again is the user's."""
    return path.is_file() and _tail(path).endswith(MARK)


def _tail(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 64, 0))
        return file.read()


def write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    write_cells(path, [{csv_cell(name): csv_cell(value) for name, value in row.items()} for row in rows])


def write_cells(path: Path, rows: Sequence[dict[str, str]]) -> None:
    """One line a row, under all the names that any row has."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def csv_cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if not isinstance(value, str):
        return "" if value is None else f"{value:.7g}"
    is_formula = value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
    return f"'{value}" if is_formula else value
