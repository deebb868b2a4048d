"""Writes a VTU or VTP file a block of rows at a time, which VTK cannot, and without the wait for its import."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np

from domino_pipe.errors import printable
from domino_pipe.ingest.formats.vtk.xml_layout import NUMBER_TYPES
from domino_pipe.ingest.lazy_rows import blocks_of
from domino_pipe.runtime.files import atomic_path

MARK = b"<!-- Written by domino_pipe. -->\n"
Key = tuple[str, str]  # an array's section and name
Layout = dict[Key, tuple[int, Any]]  # each array's number of rows, and some rows like them
Arrays = dict[Key, Any]
Facts = Mapping[str, Sequence[float] | Sequence[str]]
_CELL_SECTIONS = {"Cells", "Polys", "Lines", "Verts"}  # all but the first make a VTP file
_TYPE_NAMES = {dtype: name for name, dtype in NUMBER_TYPES.items()}
_SIZE = np.dtype("<u8")


def write_vtk(
    path: Path,
    whole: Arrays,
    count: int = 0,
    blocks: Iterable[Arrays] = (),
    version: str = "1.0",
    facts: Facts | None = None,
) -> None:
    """The arrays of `whole`, which may be lazy, and those that come in `blocks` and have `count` rows in all.

    The arrays are raw and appended, so each one's place is known before any is written. `version` says how polyhedra
    are laid out. `facts` become the file's field data.
    """
    rest = iter(blocks)
    first = next(rest, {})
    layout: Layout = {key: (count, rows) for key, rows in first.items()}
    layout |= {key: (len(array), array) for key, array in whole.items()}
    sizes = {key: rows * math.prod(like.shape[1:]) * like.dtype.itemsize for key, (rows, like) in layout.items()}
    ends = list(itertools.accumulate(_SIZE.itemsize + size for size in sizes.values()))
    offsets = dict(zip(layout, [0, *ends], strict=False))
    copies = ({key: rows} for key, array in whole.items() for rows in blocks_of(array))
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        origin = file.write(_header(layout, offsets, version, facts or {}))

        def append(key: Key, values: np.ndarray) -> None:
            file.seek(origin + offsets[key])
            offsets[key] += file.write(values.reshape(-1).view(np.uint8).data)

        for key, size in sizes.items():
            append(key, np.array(size, _SIZE))
        for block in itertools.chain([first], rest, copies):
            for key, rows in block.items():
                append(key, np.ascontiguousarray(rows, layout[key][1].dtype.newbyteorder("<")))
        assert list(offsets.values()) == ends, "an array is not as long as was declared"
        file.seek(origin + ends[-1])
        file.write(b"\n</AppendedData>\n</VTKFile>\n" + MARK)


def _header(layout: Layout, offsets: dict[Key, int], version: str, facts: Facts) -> bytes:
    tags: dict[str, str] = {}
    for (section, name), (rows, like) in layout.items():
        tags[section] = tags.get(section, "") + (
            f'<DataArray type="{_TYPE_NAMES[like.dtype]}" Name={quoteattr(name)} NumberOfTuples="{rows}" '
            f'NumberOfComponents="{math.prod(like.shape[1:])}" format="appended" offset="{offsets[section, name]}"/>\n'
        )
    body = "".join(f"<{section}>\n{own}</{section}>\n" for section, own in tags.items())
    (counted,) = tags.keys() & _CELL_SECTIONS
    points, cells = layout["Points", "Points"][0], layout[counted, "offsets"][0]
    kind = "UnstructuredGrid" if counted == "Cells" else "PolyData"
    return (
        f'<?xml version="1.0"?>\n<VTKFile type="{kind}" version="{version}" byte_order="LittleEndian" '
        f'header_type="UInt64">\n<{kind}>\n{_field_data(facts)}'
        f'<Piece NumberOfPoints="{points}" NumberOf{counted}="{cells}">\n'
        f'{body}</Piece>\n</{kind}>\n<AppendedData encoding="raw">\n_'
    ).encode()


def _field_data(facts: Facts) -> str:
    """VTK writes a text as the numbers of its bytes, and a 0."""
    tags = ""
    for name, values in facts.items():
        texts = [printable(own).encode() + b"\0" for own in values if isinstance(own, str)]
        kind, numbers = ("String", np.frombuffer(b"".join(texts), np.int8).tolist()) if texts else ("Float64", values)
        tags += f'<Array type="{kind}" Name={quoteattr(name)} NumberOfTuples="{len(values)}" format="ascii">'
        tags += f"{' '.join(map(str, numbers))}</Array>\n"
    return f"<FieldData>\n{tags}</FieldData>\n" if tags else ""


def in_section(section: str, arrays: dict[str, Any]) -> Arrays:
    return {(section, name): array for name, array in arrays.items()}
