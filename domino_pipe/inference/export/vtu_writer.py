"""Writes a VTU or VTP file a block of rows at a time, which VTK cannot, and without the wait for its import."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO
from xml.sax.saxutils import quoteattr

import numpy as np

from domino_pipe.ingest.formats.vtk.xml_layout import NUMBER_TYPES
from domino_pipe.ingest.lazy_rows import pieces_of
from domino_pipe.runtime.files import atomic_path

MARK = b"<!-- Written by domino_pipe. -->\n"
Layout = dict[tuple[str, str], tuple[int, Any]]  # by section and name: an array's rows, and some rows like them
Arrays = dict[tuple[str, str], Any]  # by section and name
_CELL_SECTIONS = {"Cells", "Polys", "Verts"}  # the last two make a VTP file
_TYPE_NAMES = {dtype: name for name, dtype in NUMBER_TYPES.items()}
_SIZE = np.dtype("<u8")


class VtuWriter:
    """The arrays are raw and appended, so each one's place is known before any is written."""

    def __init__(self, file: BinaryIO, points: int, cells: int, layout: Layout, version: str) -> None:
        self._file, self._types = file, {key: like.dtype for key, (_, like) in layout.items()}
        sizes = {key: rows * math.prod(like.shape[1:]) * like.dtype.itemsize for key, (rows, like) in layout.items()}
        tags: dict[str, str] = {}
        offsets, end = {}, 0
        for (section, name), (rows, like) in layout.items():
            tags[section] = tags.get(section, "") + (
                f'<DataArray type="{_TYPE_NAMES[like.dtype]}" Name={quoteattr(name)} NumberOfTuples="{rows}" '
                f'NumberOfComponents="{math.prod(like.shape[1:])}" format="appended" offset="{end}"/>\n'
            )
            offsets[section, name], end = end, end + _SIZE.itemsize + sizes[section, name]
        body = "".join(f"<{section}>\n{own}</{section}>\n" for section, own in tags.items())
        (counted,) = tags.keys() & _CELL_SECTIONS
        kind = "UnstructuredGrid" if counted == "Cells" else "PolyData"
        origin = file.write(
            f'<?xml version="1.0"?>\n<VTKFile type="{kind}" version="{version}" byte_order="LittleEndian" '
            f'header_type="UInt64">\n<{kind}>\n<Piece NumberOfPoints="{points}" NumberOf{counted}="{cells}">\n'
            f'{body}</Piece>\n</{kind}>\n<AppendedData encoding="raw">\n_'.encode()
        )
        self._places = {key: origin + offset for key, offset in offsets.items()}
        self._ends = {key: place + _SIZE.itemsize + sizes[key] for key, place in self._places.items()}
        for key, size in sizes.items():
            self._put(key, np.array(size, _SIZE))
        self._end = origin + end

    def append(self, section: str, name: str, rows: np.ndarray) -> None:
        self._put((section, name), np.ascontiguousarray(rows, self._types[section, name].newbyteorder("<")))

    def finish(self) -> None:
        assert self._places == self._ends, "an array is not as long as was declared"
        self._file.seek(self._end)
        self._file.write(b"\n</AppendedData>\n</VTKFile>\n" + MARK)

    def _put(self, key: tuple[str, str], values: np.ndarray) -> None:
        self._file.seek(self._places[key])
        self._places[key] += self._file.write(values.reshape(-1).view(np.uint8).data)


@contextlib.contextmanager
def streamed_vtu(path: Path, points: int, cells: int, layout: Layout, version: str = "1.0") -> Iterator[VtuWriter]:
    """The file appears if the block succeeds. `version` says how polyhedra are laid out."""
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        writer = VtuWriter(file, points, cells, layout, version)
        yield writer
        writer.finish()


def write_vtk(path: Path, whole: Arrays, count: int = 0, blocks: Iterable[Arrays] = (), version: str = "1.0") -> None:
    """The arrays of `whole`, which may be lazy, and those that come in `blocks` and have `count` rows in all."""
    rest = iter(blocks)
    first = next(rest, {})
    layout: Layout = {key: (count, rows) for key, rows in first.items()}
    layout |= {key: (len(array), array) for key, array in whole.items()}
    cells = next(
        rows for (section, name), (rows, _) in layout.items() if section in _CELL_SECTIONS and name == "offsets"
    )
    copies = ({key: rows} for key, array in whole.items() for rows in pieces_of(array))
    with streamed_vtu(path, layout["Points", "Points"][0], cells, layout, version) as file:
        for block in itertools.chain([first], rest, copies):
            for key, rows in block.items():
                file.append(*key, rows)


def in_section(section: str, arrays: dict[str, Any]) -> Arrays:
    return {(section, name): array for name, array in arrays.items()}
