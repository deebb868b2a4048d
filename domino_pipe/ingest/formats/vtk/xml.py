"""Our own reader of binary VTU and VTP files. A volume stays on disk until its rows are sliced, but for its points.

It gives what VTK's reader gives, and raises NotStreamable for a file that it leaves to that one.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.ingest.checks.arrays import check_cell_count, checked_cells
from domino_pipe.ingest.discovery.patterns import joined_suffix
from domino_pipe.ingest.formats.vtk.rules import FLAT_TYPES, GHOST_CELL, MARKS, choose_volume_rows, unmarked
from domino_pipe.ingest.formats.vtk.segments import JoinedFile
from domino_pipe.ingest.formats.vtk.xml_arrays import NotStreamable, XmlArray
from domino_pipe.ingest.formats.vtk.xml_damage import check_closed, most_bytes
from domino_pipe.ingest.formats.vtk.xml_layout import XmlPiece
from domino_pipe.ingest.lazy_rows import LazyRows, blocks_of, mapped
from domino_pipe.ingest.source import Block, Request, Rows, Source
from domino_pipe.runtime.memory import require_memory

_KINDS = {".vtu": "UnstructuredGrid", ".vtp": "PolyData"}
_POLYHEDRON = 42
_TYPES_BY_DIMENSION = {0: {1, 2}, 2: set(FLAT_TYPES), 3: {*range(10, 17), _POLYHEDRON}}
_CELLS_AT_ONCE = 1 << 15


def read(segments: Sequence[Path], request: Request) -> Source:
    mesh = _Mesh(segments)
    dimension = mesh.dimension()
    source, is_wall = Source(dimensions={dimension}), dimension == 2 and not request.is_planar
    if is_wall and "surface" in request.arrays:
        source.blocks.append(mesh.surface(request.arrays["surface"]))
    if not is_wall and "volume" in request.arrays:
        source.blocks.append(mesh.volume(request, is_solid=dimension > 0))
    return source


def streams(segments: Sequence[Path]) -> bool:
    """Whether its tags say that this reader takes the file. Its cells' types may still say otherwise."""
    try:
        _Mesh(segments)
    except NotStreamable:
        return False
    return True


class _Mesh:
    def __init__(self, segments: Sequence[Path]) -> None:
        kind = _KINDS.get(joined_suffix(segments[0]))
        if kind is None:
            raise NotStreamable
        file = JoinedFile(segments)
        check_closed(file)
        self._origin, self._piece = file.name, XmlPiece(file)
        piece, self._section = self._piece, "Polys" if kind == "PolyData" else "Cells"
        self._count, self._point_count = piece.count(self._section), piece.count("Points")
        check_cell_count(max(self._count, self._point_count), self._origin)
        has_other_cells = any(map(piece.count, ("Verts", "Lines", "Strips")))
        if piece.kind != kind or has_other_cells or not self._count or piece.names("PointData").keys() & MARKS:
            raise NotStreamable
        self._points = piece.array("Points", rows=self._point_count)
        self._ends = piece.array(self._section, "offsets", self._count)
        self._corners = piece.array(self._section, "connectivity")
        are_numbers = all(own.dtype.kind in "iu" and len(own.shape) == 1 for own in (self._ends, self._corners))
        if not are_numbers or self._points.shape[1:] != (3,) or self._points.dtype.kind != "f":
            raise NotStreamable
        if len(self._corners) * self._corners.dtype.itemsize > most_bytes(self._count + self._point_count):
            raise NotStreamable

    def dimension(self) -> int:
        """The one that all its cells have."""
        if self._section == "Polys":
            return 2
        types = self._piece.array("Cells", "types", self._count)
        if types.dtype.kind not in "iu" or len(types.shape) > 1:
            raise NotStreamable
        found: set[int] = set()
        for chunk in blocks_of(types):
            low, high = int(chunk.min()), int(chunk.max())
            if low < 0 or high > _POLYHEDRON:
                raise NotStreamable
            found.update([low] if low == high else np.flatnonzero(np.bincount(chunk.astype(np.uint8))).tolist())
        for dimension, known in _TYPES_BY_DIMENSION.items():
            if found <= known:
                return dimension
        raise NotStreamable

    def surface(self, names: Sequence[str]) -> Block:
        block = self._block("surface")
        block.polygons = self._cells(self._whole(self._points), 0, self._count)
        block.arrays = {name: self._whole(own) for name, own in self._arrays("CellData", names).items()}
        block.point_arrays = {name: self._whole(own) for name, own in self._arrays("PointData", names).items()}
        return block

    def volume(self, request: Request, is_solid: bool) -> Block:
        block = self._block("volume")
        block.arrays |= self._arrays("CellData", request.arrays["volume"])
        block.point_arrays |= self._arrays("PointData", request.arrays["volume"])
        choose_volume_rows(block, self._points, self._means, request.location, is_solid)
        block.valid = None if block.rows_are_points else block.valid
        block.mesh = self._piece if request.keeps_meshes else None
        return block

    def _block(self, part: str) -> Block:
        marks = self._arrays("CellData", MARKS)
        block = Block(part, widths=self._piece.names("PointData") | self._piece.names("CellData"))
        if any(len(array.shape) > 1 for array in marks.values()):
            raise NotStreamable

        def valid(*chunks: np.ndarray) -> np.ndarray:
            return np.asarray(unmarked(dict(zip(marks, chunks, strict=True)), GHOST_CELL))

        if marks:
            block.valid = np.concatenate(list(blocks_of(mapped(valid, *marks.values()))))
        return block

    def _arrays(self, section: str, names: Sequence[str]) -> dict[str, XmlArray]:
        """Those of the named arrays that "CellData" or "PointData" has."""
        rows = self._count if section == "CellData" else self._point_count
        return {name: self._piece.array(section, name, rows) for name in names if name in self._piece.names(section)}

    def _whole(self, array: XmlArray) -> np.ndarray:
        size = int(np.prod(array.shape)) * array.dtype.itemsize
        require_memory(size, f"{self._origin}: '{array.name}'", "Use a machine with more memory.")
        return array[:]

    def _cells(self, points: np.ndarray, start: int, stop: int) -> Polygons:
        ends = self._ends[max(start - 1, 0) : stop].astype(np.int64, copy=False)
        offsets = ends if start else np.concatenate([[0], ends])
        first, end = max(int(offsets[0]), 0), max(int(offsets[-1]), 0)
        require_memory(8 * min(end - first, len(self._corners)), f"{self._origin}: its cells", "Check its offsets.")
        corners = self._corners[first:end]
        corners = corners if corners.dtype == np.int32 else corners.astype(np.int64, copy=False)
        return checked_cells(Polygons(points, offsets - first, corners), self._origin)

    def _means(self, array: Any, _name: str) -> Rows:
        """Point values (P, C) averaged over each cell. A cell may name any point, so all are held in memory."""
        values = self._whole(array).reshape(len(array), -1)
        values = values if values.dtype == np.float32 else values.astype(np.float64, copy=False)

        def read(start: int, stop: int) -> np.ndarray:
            means = np.empty((stop - start, values.shape[1]), values.dtype)
            for first in range(start, stop, _CELLS_AT_ONCE):
                end = min(first + _CELLS_AT_ONCE, stop)
                means[first - start : end - start] = self._cells(values, first, end).means(values)
            return means

        return LazyRows(self._count, read)
