"""Reads ASCII and binary STL. VTK's reader takes a truncated file with a warning and drops the solids' names."""

import re
from pathlib import Path

import numpy as np

from domino_pipe.config.limits import MAX_TRIANGLES
from domino_pipe.errors import DataError
from domino_pipe.geometry.repair import Triangles
from domino_pipe.ingest.source import Request, Source
from domino_pipe.runtime.memory import require_memory

RECORD = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_HEADER_BYTES = 84
_SOLID = re.compile(rb"(?:^|[\r\n])[ \t]*solid")
_FILLER = b" \t\r\n\0\x1a"


def read(path: Path, request: Request) -> Source:
    return Source(triangles=read_stl(path))


def read_stl(path: Path) -> Triangles:
    require_memory(5 * path.stat().st_size, f"{path}: reading it", "Use a coarser STL, or a machine with more memory.")
    data = path.read_bytes()
    count = int.from_bytes(data[80:_HEADER_BYTES], "little")
    expected = _HEADER_BYTES + count * RECORD.itemsize
    text = data.removeprefix(b"\xef\xbb\xbf")
    # A binary header may begin with "solid" too, but its triangle count holds bytes that text does not.
    if len(data) != expected and _SOLID.search(text[:4096].lower()) and b"\0" not in text[:4096].rstrip(_FILLER):
        return _read_ascii(text, path)
    held, rest = divmod(max(len(data) - _HEADER_BYTES, 0), RECORD.itemsize)
    count = held if count < held and not rest else count  # some writers never go back to fill in the count
    if count > MAX_TRIANGLES or len(data) < _HEADER_BYTES or count != held:
        raise DataError(
            f"{path}: its header claims {count:,} triangles (the limit is {MAX_TRIANGLES:,}), but it holds "
            f"{held:,}: it is truncated, or no STL. Copy or export it again."
        )
    corners = np.frombuffer(data, RECORD, count, _HEADER_BYTES)["corners"]
    return Triangles(np.array(corners).reshape(-1, 3), np.arange(3 * count, dtype=np.int32).reshape(-1, 3))


def _read_ascii(original: bytes, path: Path) -> Triangles:
    original = original.replace(b"\r", b"\n")
    text, position = original.lower(), 0
    names: dict[str, int] = {}
    corners, patch_ids = [], []
    while heading := _SOLID.search(text, position):
        body = text.find(b"\n", heading.end())
        end = text.find(b"endsolid", body)
        if body < 0 or end < 0 or b"facet" in text[position : heading.start()]:
            raise DataError(
                f"{path}: a solid lacks its `solid` or its `endsolid`: the file is truncated. Copy or export it again."
            )
        lines = re.findall(rb"vertex([^\n]*)", text[body:end])
        try:
            values = np.loadtxt(lines, np.float64, comments=None, ndmin=2) if lines else np.empty((0, 3))
        except ValueError as error:
            raise DataError(
                f"{path}: a vertex is not three numbers ({error}). Export it again, with decimal points."
            ) from None
        if values.shape != (3 * text.count(b"endfacet", body, end), 3):
            raise DataError(
                f"{path}: a facet does not have three vertices of three numbers. Export it again, as triangles."
            )
        name = original[heading.end() : body].strip().decode(errors="replace") or "body"
        corners.append(values)
        patch_ids.append(np.full(len(values) // 3, names.setdefault(name, len(names)), np.int32))
        position = text.find(b"\n", end) % (len(text) + 1)
    tail = text[position:].strip(_FILLER)
    if not corners or b"facet" in tail or (tail and b"solid".startswith(tail)):
        raise DataError(
            f"{path}: a solid is begun after the last `endsolid`: it is truncated. Copy or export it again."
        )
    vertices = np.concatenate(corners)
    faces = np.arange(len(vertices), dtype=np.int32).reshape(-1, 3)
    return Triangles(vertices, faces, np.concatenate(patch_ids), tuple(names))
