"""Volumes of any size as VTU files: on a source's own cells, or as points. Fields come a block at a time."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.inference.export.vtu_writer import in_section, write_vtk
from domino_pipe.ingest.formats.vtk.xml_layout import XmlPiece
from domino_pipe.ingest.lazy_rows import LazyRows, mapped
from domino_pipe.ingest.source import Block

Predicted = Iterable[tuple[np.ndarray, dict[str, np.ndarray]]]  # blocks of points (N, 3), each with its fields
_VERSION = "2.3"  # of the file format, which lays out polyhedra as VTK now holds them
_VERTEX = 1  # VTK's type of cell


def save_cloud(path: Path, count: int, predicted: Predicted, section: str) -> None:
    """The fields go into "CellData" or "PointData". Each point is a cell."""
    numbers = LazyRows(count, lambda start, stop: np.arange(start, stop, dtype=np.int32))
    types = np.broadcast_to(np.uint8(_VERTEX), count)
    cells = in_section(
        "Cells", {"connectivity": numbers, "offsets": mapped(lambda own: own + 1, numbers), "types": types}
    )
    write_vtk(
        path, cells, count, (in_section(section, fields) | {("Points", "Points"): own} for own, fields in predicted)
    )


def save_on_cells(path: Path, blocks: list[Block], scale: float, predicted: Predicted) -> None:
    """The blocks' cells as one scaled mesh, or their points if the reader kept no cells, with just these fields."""
    mesh, count = blocks[0].mesh, sum(len(block.centers) for block in blocks if block.centers is not None)
    if mesh is None:
        return save_cloud(path, count, predicted, "PointData")
    if isinstance(mesh, XmlPiece):
        points, version = mesh.array("Points"), mesh.version
        cells: dict[str, Any] = {name: mesh.array("Cells", name) for name in mesh.names("Cells")}
    else:
        (points, cells), version = _arrays_of([block.mesh for block in blocks]), _VERSION
    if len(points) < 1 << 31 and len(cells["connectivity"]):  # the largest array by far
        cells["connectivity"] = mapped(lambda own: own.astype(np.int32), cells["connectivity"])
    copied = in_section("Cells", cells) | {("Points", "Points"): mapped(lambda own: own * scale, points)}
    section = "PointData" if blocks[0].rows_are_points else "CellData"
    write_vtk(path, copied, count, (in_section(section, fields) for _, fields in predicted), version)


def _arrays_of(grids: list[Any]) -> tuple[Any, dict[str, Any]]:
    """The points and the section "Cells" of grids that VTK has read, joined into one."""
    import pyvista as pv

    grid = grids[0] if len(grids) == 1 else pv.merge(grids, merge_points=False)
    cells, lists = {"types": grid.celltypes}, {("connectivity", "offsets"): grid.GetCells()}
    if (grid.celltypes == pv.CellType.POLYHEDRON).any():
        lists["face_connectivity", "face_offsets"] = grid.GetPolyhedronFaces()
        lists["polyhedron_to_faces", "polyhedron_offsets"] = grid.GetPolyhedronFaceLocations()
    for (members, ends), own in lists.items():
        cells[members], cells[ends] = (
            pv.convert_array(own.GetConnectivityArray()),
            pv.convert_array(own.GetOffsetsArray())[1:],
        )
    return np.asarray(grid.points), cells
