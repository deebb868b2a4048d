"""What a mesh file's first and last bytes tell, before VTK reads it: its size, and whether it is whole."""

import re
from pathlib import Path

from domino_pipe.errors import DataError
from domino_pipe.io.checks import check_cell_count

_XML_SUFFIXES = (".vtp", ".vtu", ".vts", ".vtr", ".vti", ".pvtp", ".pvtu", ".vtm")
_HEADER_BYTES = 1 << 16


def check_complete(path: Path, origin: Path) -> None:
    """VTK reads a file whose tail is cut off, if the arrays that were asked for come before the cut."""
    if path.suffix.lower() not in _XML_SUFFIXES:
        return
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 256, 0))
        if b"</VTKFile>" not in file.read():
            raise DataError(
                f"{origin}: it is truncated (no closing tag), or its last part is missing. Copy or export it again."
            )
    for piece in linked_files(path):
        if not piece.is_file():
            raise DataError(f"{origin}: its piece {piece} is missing. Copy the pieces along with it.")
        check_complete(piece, piece)


def linked_files(path: Path) -> list[Path]:
    """The pieces that a `.pvtu`, `.pvtp` or `.vtm` file names."""
    if path.suffix.lower() not in (".pvtp", ".pvtu", ".vtm"):
        return []
    names = re.findall(r"""\b(?:Source|file)=["']([^"']+)["']""", path.read_text(errors="replace"))
    return [path.parent / name for name in names if path.parent / name != path]


def estimate_cells(files: list[Path]) -> int:
    """The larger of the cell and point counts: from an XML header, or else guessed from the size on disk."""
    if not files:
        return 0
    first = files[0]
    if first.is_dir():
        return sum(path.stat().st_size for path in first.glob("**/polyMesh/owner*")) // 12
    if pieces := [piece for piece in linked_files(first) if piece.is_file()]:
        return sum(estimate_cells([piece]) for piece in pieces)
    with first.open("rb") as file:
        counts = re.findall(rb"""NumberOf(?:Cells|Polys|Points)=["']\s*([0-9]+)""", file.read(_HEADER_BYTES))
    count = max(map(int, counts)) if counts else sum(path.stat().st_size for path in files) // 60
    check_cell_count(count, str(first))
    return count


def array_widths(path: Path) -> dict[str, int]:
    """The fields of an XML file too large to read, with their components, found by a scan for their tags."""
    widths: dict[str, int] = {}
    with path.open("rb") as file:
        carried = b""
        while block := file.read(1 << 24):
            text, carried = carried + block, block[-512:]
            for tag in re.findall(rb"<DataArray[^>]{0,400}Float[^>]{0,400}>", text):
                name, width = (re.search(rb"%s=[\"']([^\"']+)" % key, tag) for key in (b"Name", b"NumberOfComponents"))
                if name and name[1] not in (b"Points", b"TimeValue"):
                    widths[name[1].decode(errors="replace")] = int(width[1]) if width else 1
            if b"<AppendedData" in text:
                break
    return widths
