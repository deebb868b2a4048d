"""Volumes of any size as VTU files: on a source's own cells, or as points. Fields come a piece at a time."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from domino_pipe.inference.export import fields as export
from domino_pipe.inference.export.vtu_writer import Layout, streamed_vtu
from domino_pipe.ingest.formats.vtk.xml_layout import XmlPiece
from domino_pipe.ingest.lazy_rows import pieces_of
from domino_pipe.ingest.source import Block

Fields = dict[str, np.ndarray]
_VERTEX = 1  # VTK's type of cell


def save_cloud(path: Path, count: int, pieces: Iterable[tuple[np.ndarray, Fields]], section: str) -> None:
    """Of pieces of points (N, 3) with their fields, which go into "CellData" or "PointData". Each point is a cell."""
    rest = iter(pieces)
    first = next(rest)
    layout: Layout = {(section, name): (count, values) for name, values in first[1].items()}
    layout["Points", "Points"] = count, first[0]
    for name, dtype in (("connectivity", np.int32), ("offsets", np.int32), ("types", np.uint8)):
        layout["Cells", name] = count, np.empty(0, dtype)
    with streamed_vtu(path, count, count, layout) as file:
        done = 0
        for points, fields in itertools.chain([first], rest):
            numbers, done = done + np.arange(len(points)), done + len(points)
            file.append("Points", "Points", points)
            file.append("Cells", "connectivity", numbers)
            file.append("Cells", "offsets", numbers + 1)
            file.append("Cells", "types", np.full(len(points), _VERTEX))
            for name, values in fields.items():
                file.append(section, name, values)


def save_on_cells(path: Path, blocks: list[Block], scale: float, pieces: Iterable[tuple[np.ndarray, Fields]]) -> None:
    """The blocks' cells as one scaled mesh, or their points if the reader kept no cells, with just these fields."""
    mesh, count = blocks[0].mesh, sum(len(block.centers) for block in blocks if block.centers is not None)
    if mesh is None:
        save_cloud(path, count, pieces, "PointData")
    elif isinstance(mesh, XmlPiece):
        section = "PointData" if blocks[0].rows_are_points else "CellData"
        _save_copy(path, mesh, scale, section, count, (fields for _, fields in pieces))
    else:
        whole = [fields for _, fields in pieces]
        arrays = {name: np.concatenate([fields[name] for fields in whole]) for name in whole[0]}
        export.save_mesh(export.volume_mesh(blocks, scale, arrays), path)


def _save_copy(path: Path, mesh: XmlPiece, scale: float, section: str, count: int, pieces: Iterable[Fields]) -> None:
    rest = iter(pieces)
    first = next(rest)
    copied = {("Points", "Points"): mesh.array("Points")}
    copied |= {("Cells", name): mesh.array("Cells", name) for name in mesh.names("Cells")}
    layout: Layout = {(section, name): (count, values) for name, values in first.items()}
    layout |= {key: (len(array), array) for key, array in copied.items()}
    if mesh.count("Points") < 1 << 31:  # the largest array by far
        layout["Cells", "connectivity"] = len(copied["Cells", "connectivity"]), np.empty(0, np.int32)
    with streamed_vtu(path, mesh.count("Points"), mesh.count("Cells"), layout, mesh.version) as file:
        for fields in itertools.chain([first], rest):
            for name, values in fields.items():
                file.append(section, name, values)
        for key, array in copied.items():
            for rows in pieces_of(array):
                file.append(*key, rows * scale if key[0] == "Points" else rows)
