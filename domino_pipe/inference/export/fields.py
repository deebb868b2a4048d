"""Writes fields and forces in the names and units of the training data."""

import contextlib
import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.errors import printable
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.inference.export.vtu_writer import MARK, Facts, in_section, write_vtk
from domino_pipe.runtime.files import write_text, writing

_FORMULA = re.compile(r"'*(\s*[-=+@]|[\t\r])")
_HEXAHEDRON = 12  # VTK's type of cell


def save_polygons(
    polygons: Polygons, arrays: dict[str, np.ndarray], path: Path, section: str = "CellData", facts: Facts | None = None
) -> None:
    """A VTP file. Polygons of one corner each are a cloud of points, and those of two are lines."""
    is_cloud = len(polygons.corners) == len(polygons.offsets) - 1
    kind = "Verts" if is_cloud else "Lines" if polygons.are_lines else "Polys"
    cells = in_section(kind, {"connectivity": polygons.corners, "offsets": polygons.offsets[1:]})
    write_vtk(path, in_section(section, arrays) | cells | {("Points", "Points"): polygons.points}, facts=facts)


def save_grid(path: Path, axes: Sequence[np.ndarray], arrays: dict[str, np.ndarray], in_fluid: np.ndarray) -> None:
    """The cells of a rectilinear grid that lie in the fluid, with their arrays. x runs fastest."""
    nodes = np.stack(np.meshgrid(*axes[::-1], indexing="ij")[::-1], -1).astype(np.float32)
    numbers = np.arange(nodes.size // 3).reshape(nodes.shape[:3])
    square = numbers[0, [0, 0, 1, 1], [0, 1, 1, 0]]
    corners = numbers[:-1, :-1, :-1].reshape(-1, 1)[in_fluid] + [*square, *(square + numbers[1, 0, 0])]
    used, connectivity = np.unique(corners.ravel(), return_inverse=True)
    offsets, types = 8 * np.arange(1, len(corners) + 1, dtype=np.int32), np.full(len(corners), _HEXAHEDRON, np.uint8)
    cells = in_section("Cells", {"connectivity": connectivity.astype(np.int32), "offsets": offsets, "types": types})
    kept = in_section("CellData", {name: values[in_fluid] for name, values in arrays.items()})
    write_vtk(path, kept | cells | {("Points", "Points"): nodes.reshape(-1, 3)[used]})


def mesh_name(name: str, part: str) -> str:
    return f"{name}_{part}.{'vtu' if part == 'volume' else 'vtp'}"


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
