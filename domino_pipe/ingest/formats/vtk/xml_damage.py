"""Finds the damage in a VTK XML file that VTK would pass over, or would spend gigabytes on."""

import math
import mmap
import re
from pathlib import Path

import numpy as np
import pybase64

from domino_pipe.errors import DataError
from domino_pipe.ingest.formats.vtk.segments import JoinedFile

_TAG = re.compile(rb"<(VTKFile|Piece|DataArray|Array|AppendedData)\s([^>]*)>\s*")
_ATTRIBUTE = re.compile(rb"""(\w+)\s*=\s*["']\s*([^"']*?)\s*["']""")
_TAIL_BYTES = 1 << 12
_SMALL_BYTES = 1 << 24
_MOST_NUMBERS_PER_ROW = 64  # the faces of polyhedra, which need the most, take about 15


def check_closed(file: JoinedFile) -> None:
    """VTK reads a file whose tail is cut off, if the arrays that were asked for come before the cut."""
    if b"</VTKFile>" not in file.read(max(file.size - _TAIL_BYTES, 0), _TAIL_BYTES):
        raise DataError(
            f"{file.name}: it is truncated (no closing tag), or its last segment is missing. Copy or export it again."
        )


def most_bytes(rows: int, width: int = 1) -> int:
    """That an array can fill in a mesh whose cells and points add up to `rows`."""
    return _SMALL_BYTES + 8 * rows * max(width, _MOST_NUMBERS_PER_ROW)


def check_expansion(path: Path) -> None:
    """Refuses a compressed array that would expand to far more than its mesh can hold."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        root, rows, arrays, appended = {}, 0, [], None
        for tag in _TAG.finditer(text):
            attributes = dict(_ATTRIBUTE.findall(tag[2]))
            if tag[1] == b"VTKFile":
                root = attributes
                if b"compressor" not in root:
                    return
            elif tag[1] == b"Piece":
                rows += _rows_of(attributes)
            elif tag[1] == b"AppendedData":
                appended = tag.end() + 1, attributes.get(b"encoding") == b"base64"
                break
            else:
                arrays.append((attributes, tag.end()))
        order = ">" if root.get(b"byte_order") == b"BigEndian" else "<"
        word = np.dtype(order + ("u8" if root.get(b"header_type") == b"UInt64" else "u4"))
        for attributes, start in arrays:
            if attributes.get(b"format") == b"appended" and appended:
                start, is_base64 = appended[0] + _number(attributes.get(b"offset", b"")), appended[1]
            elif attributes.get(b"format") == b"binary":
                is_base64 = True
            else:
                continue
            size = _expanded_size(text[start : start + 4 * word.itemsize], is_base64, word)
            if size > most_bytes(rows, _number(attributes.get(b"NumberOfComponents", b""))):
                name = attributes.get(b"Name", b"Points").decode(errors="replace")
                raise DataError(
                    f"{path}: '{name}' would expand to {size:,} bytes, over the limit for {rows:,} cells and points, "
                    "so it is corrupt. Copy or export it again."
                )


def _number(text: bytes) -> int:
    return int(text) if re.fullmatch(rb"-?[0-9]{1,18}", text) else 0


def _rows_of(piece: dict[bytes, bytes]) -> int:
    ends = list(map(_number, piece.get(b"Extent", b"").split()))
    nodes = math.prod(high - low + 1 for low, high in zip(ends[::2], ends[1::2], strict=False))
    return nodes + sum(_number(value) for key, value in piece.items() if key.startswith(b"NumberOf"))


def _expanded_size(header: bytes, is_base64: bool, word: np.dtype) -> int:
    """The header begins with the number of blocks, their size, and the size of a shorter last one."""
    try:
        count, size, last = np.frombuffer(pybase64.b64decode(header, validate=True) if is_base64 else header, word, 3)
    except ValueError:  # VTK will judge it
        return 0
    return (int(count) - 1) * int(size) + int(last or size) if count else 0
