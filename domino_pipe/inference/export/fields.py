"""Writes fields and forces in the names and units of the training data."""

import contextlib
import csv
import html
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.errors import printable
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.inference.export.vtu_writer import MARK, save_whole
from domino_pipe.ingest.source import Block
from domino_pipe.runtime.files import atomic_path, write_text, writing

_FORMULA = re.compile(r"'*(\s*[-=+@]|[\t\r])")
_HEXAHEDRON = 12  # VTK's type of cell


def save_polygons(path: Path, polygons: Polygons, arrays: dict[str, np.ndarray], section: str = "CellData") -> None:
    cells = {"connectivity": polygons.corners, "offsets": polygons.offsets[1:]}
    save_whole(path, polygons.points, len(polygons.offsets) - 1, {section: arrays, "Polys": cells})


def point_cloud(points: np.ndarray) -> Any:
    import pyvista as pv

    return pv.PolyData(points)


def save_grid(path: Path, axes: Sequence[np.ndarray], arrays: dict[str, np.ndarray], in_fluid: np.ndarray) -> None:
    """The cells of a rectilinear grid that lie in the fluid, with their arrays. x runs fastest."""
    nodes = np.stack(np.meshgrid(*axes[::-1], indexing="ij")[::-1], -1).astype(np.float32)
    numbers = np.arange(nodes.size // 3).reshape(nodes.shape[:3])
    square = numbers[0, [0, 0, 1, 1], [0, 1, 1, 0]]
    corners = numbers[:-1, :-1, :-1].reshape(-1, 1)[in_fluid] + [*square, *(square + numbers[1, 0, 0])]
    used, connectivity = np.unique(corners.ravel(), return_inverse=True)
    cells = {
        "connectivity": connectivity.astype(np.int32),
        "offsets": 8 * np.arange(1, len(corners) + 1, dtype=np.int32),
    }
    cells["types"] = np.full(len(corners), _HEXAHEDRON, np.uint8)
    kept = {name: values[in_fluid] for name, values in arrays.items()}
    save_whole(path, nodes.reshape(-1, 3)[used], len(corners), {"CellData": kept, "Cells": cells})


def volume_mesh(blocks: Sequence[Block], scale: float, arrays: dict[str, np.ndarray]) -> Any:
    """The meshes that VTK has read, as one scaled mesh with just these arrays."""
    import pyvista as pv

    meshes = [block.mesh for block in blocks]
    mesh = meshes[0].copy() if len(meshes) == 1 else pv.merge(meshes, merge_points=False)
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
    return f"{name}_{part}.{'vtu' if part == 'volume' else 'vtp'}"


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


def add_label(path: Path, label: dict[str, str]) -> None:
    """Appends text to a mesh that we have just written, in a comment that readers pass over."""
    with writing(path), path.open("ab") as file:
        file.write(b"<!-- Label: %s -->\n%s" % (json.dumps(label).encode().hex().encode(), MARK))


def label_of(path: Path) -> dict[str, str] | None:
    with contextlib.suppress(OSError, ValueError):
        if found := re.search(rb"<!-- Label: (\w+) -->\n%s\Z" % re.escape(MARK), _tail(path, 1 << 15)):
            return json.loads(bytes.fromhex(found[1].decode()))
    return None


def _tail(path: Path, size: int = 64) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - size, 0))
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
    """Text that a spreadsheet would run as a formula gets a leading apostrophe, and so does text that looks as if it
    had been given one."""
    if not isinstance(value, str):
        return "" if value is None else f"{value:.7g}"
    return printable(f"'{value}" if _FORMULA.match(value) else value)


def cell_text(cell: str) -> str:
    """The reverse of `csv_cell`."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
