"""Writes a VTU or VTP file a piece at a time, which VTK cannot, and without the wait for its import."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO
from xml.sax.saxutils import quoteattr

import numpy as np

from domino_pipe.ingest.formats.vtk.xml_layout import NUMBER_TYPES
from domino_pipe.runtime.files import atomic_path

MARK = b"<!-- Written by domino_pipe. -->\n"
Layout = dict[tuple[str, str], tuple[int, Any]]  # by section and name: an array's rows, and some rows like them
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
        kind, counted = ("PolyData", "Polys") if "Polys" in tags else ("UnstructuredGrid", "Cells")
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


def save_whole(path: Path, points: np.ndarray, cells: int, sections: dict[str, dict[str, np.ndarray]]) -> None:
    """Of arrays by section and by name. With the section "Polys", it is a VTP file."""
    arrays = {(section, name): values for section, own in sections.items() for name, values in own.items()}
    arrays["Points", "Points"] = points
    with streamed_vtu(path, len(points), cells, {key: (len(own), own) for key, own in arrays.items()}) as file:
        for key, values in arrays.items():
            file.append(*key, values)
