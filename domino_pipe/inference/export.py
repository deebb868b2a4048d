"""Writes fields and forces in the names and units of the training data."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.runtime.files import atomic_path, write_text


def polygon_mesh(polygons: Polygons) -> Any:
    import pyvista as pv

    return pv.PolyData(
        polygons.points, pv.CellArray.from_arrays(polygons.offsets, polygons.corners.astype(np.int64), deep=True)
    )


def point_cloud(points: np.ndarray, as_grid: bool) -> Any:
    import pyvista as pv

    cloud = pv.PolyData(points)
    return cloud.cast_to_unstructured_grid() if as_grid else cloud


def save_mesh(mesh: Any, arrays: dict[str, np.ndarray], path: Path) -> None:
    for name, values in arrays.items():
        (mesh.cell_data if len(values) == mesh.n_cells else mesh.point_data)[name] = values
    with atomic_path(path) as temporary:
        mesh.save(temporary)
        with temporary.open("rb") as file:  # VTK only logs a failed write
            file.seek(max(temporary.stat().st_size - 64, 0))
            if b"</VTKFile>" not in file.read():
                raise OSError("the file came out short, so the disk may be full")


def write_csv(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def cell(value: Any) -> Any:
        if isinstance(value, str):
            return (
                f"'{value}"
                if value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r"))
                else value
            )
        return "" if value is None else f"{value:.7g}"

    text, names = io.StringIO(), list(dict.fromkeys(name for row in rows for name in row))
    csv.writer(text).writerows([map(cell, names), *([cell(row.get(name)) for name in names] for row in rows)])
    write_text(path, text.getvalue())
