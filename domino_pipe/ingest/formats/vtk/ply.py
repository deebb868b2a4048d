"""Finds a cut in a PLY file. VTK makes up the faces that are missing, and says nothing."""

import re
from pathlib import Path

from domino_pipe.errors import DataError

_BYTES = {b"char": 1, b"short": 2, b"int": 4, b"float": 4, b"double": 8}


def check_ply(path: Path, corner_count: int) -> None:
    """The file must have room for all that its header lists, and for the corners of the faces that VTK gave."""
    header, _, body = path.read_bytes().partition(b"end_header")
    is_text = re.search(rb"format\s+ascii", header) is not None

    def size(kind: bytes) -> int:
        bits = re.sub(rb"\D", b"", kind)
        return 1 if is_text else int(bits) // 8 if bits else _BYTES.get(kind.removeprefix(b"u"), 1)

    needed = rows = 0
    for words in map(bytes.split, header.splitlines()):
        match words:
            case [b"element", _, count]:
                rows = int(count)
            case [b"property", b"list", count_kind, kind, name]:
                needed += rows * size(count_kind) + (corner_count * size(kind) if name.startswith(b"vertex_ind") else 0)
            case [b"property", kind, _]:
                needed += rows * size(kind)
    if needed > (len(body.split()) if is_text else len(body) - 1):
        raise DataError(f"{path}: it holds less than its header lists: it is truncated. Copy or export it again.")
