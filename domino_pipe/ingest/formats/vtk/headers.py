"""What a mesh file's first and last bytes tell, before VTK reads it: its size, and whether it is whole."""

import html
import json
import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from domino_pipe.errors import DataError
from domino_pipe.ingest.checks.arrays import check_cell_count
from domino_pipe.ingest.discovery.patterns import GZIPPED, PACKED
from domino_pipe.ingest.formats.openfoam import case_folder
from domino_pipe.ingest.formats.vtk.ensight import check_ensight, data_files
from domino_pipe.ingest.formats.vtk.segments import JoinedFile
from domino_pipe.ingest.formats.vtk.xml_damage import check_closed, check_expansion

ENSIGHT_SUFFIXES, SERIES_SUFFIXES = (".case", ".encas"), (".pvd", ".series")
# VTK's XML files that list other files, and those that hold data.
LINKING_SUFFIXES = (".pvtp", ".pvtu", ".pvts", ".pvtr", ".pvti", ".vtm", ".vtmb", ".vtpc", ".vtpd")
XML_SUFFIXES = (".vtp", ".vtu", ".vts", ".vtr", ".vti")

_HEADER_BYTES = 1 << 20
_COUNT = re.compile(rb"""NumberOf(?:Cells|Polys|Points)=["']\s*([0-9]+)""")
_ENSIGHT_BYTES_PER_CELL, _FILE_BYTES_PER_CELL = 44, 60  # of binary hexahedra


def check_is_mesh(path: Path) -> None:
    """Refuses what an unfinished download leaves in place of a mesh: an empty file, an LFS pointer or an archive."""
    if case_folder(path):
        return
    with path.open("rb") as file:
        head = file.read(64)
    if not head:
        raise DataError(f"{path}: it is empty: truncated, as by a failed download. Copy or export it again.")
    if head.startswith(b"version https://git-lfs"):
        raise DataError(f"{path}: it is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if PACKED.search(path.name) and not GZIPPED.search(path.name):
        raise DataError(f"{path}: it is compressed, and only gzip is read. Unpack it, and name the unpacked file.")


def check_complete(path: Path) -> None:
    """Refuses the damage that VTK passes over, in the file and in those that it lists."""
    if path.suffix.lower() in ENSIGHT_SUFFIXES:
        return check_ensight(path)
    if path.suffix.lower() in (*XML_SUFFIXES, *LINKING_SUFFIXES):
        check_closed(JoinedFile([path]))
    if path.suffix.lower() in XML_SUFFIXES:
        check_expansion(path)
    for piece in linked_files(path):
        if not piece.is_file():
            raise DataError(f"{path}: its piece {piece} is missing. Copy the pieces along with it.")
        check_is_mesh(piece)
        check_complete(piece)


def latest_of_series(path: Path) -> tuple[float, list[Path]]:
    """The latest time of a `.pvd` or a `.series`, wherever it is listed, and its files."""
    try:
        if path.suffix.lower() == ".series":
            entries = [(float(file["time"]), 0, file["name"]) for file in json.loads(path.read_bytes())["files"]]
        else:
            sets = [item.attrib for item in ElementTree.parse(path).iter("DataSet")]
            entries = [(float(item.get("timestep") or 0), int(item.get("part") or 0), item["file"]) for item in sets]
        latest = max(entries)[0]
        files = [path.parent / name for time, _, name in sorted(set(entries)) if time == latest]
    except (ValueError, KeyError, TypeError, ElementTree.ParseError) as error:
        raise DataError(
            f"{path}: it is no list of times and files ({error!r}), so it may be truncated. Copy or export it again."
        ) from None
    if any(file.suffix.lower() in SERIES_SUFFIXES for file in files):
        raise DataError(f"{path}: it lists another series. Name that one instead.")
    return latest, files


def linked_files(path: Path) -> list[Path]:
    """The files that hold the data of a `.pvtu`, `.pvtp`, `.vtm`, series or EnSight file."""
    if path.suffix.lower() in ENSIGHT_SUFFIXES:
        return [file for _, files in data_files(path) for file in files]
    if path.suffix.lower() in SERIES_SUFFIXES:
        return latest_of_series(path)[1]
    if path.suffix.lower() not in LINKING_SUFFIXES:
        return []
    names = re.findall(r"""\b(?:Source|file)=["']([^"']+)["']""", path.read_text(errors="replace"))
    return [path.parent / html.unescape(name) for name in names if path.parent / name != path]


def estimate_cells(files: Sequence[Path]) -> int:
    """The larger of the cell and point counts: from an XML header, or else guessed from the size on disk."""
    first = files[0]
    if first.suffix.lower() in ENSIGHT_SUFFIXES:
        geometry = [files[-1] for kind, files in data_files(first) if kind == "model" and files]
        return _total_bytes(geometry) // _ENSIGHT_BYTES_PER_CELL
    pieces = [piece for piece in linked_files(first) if piece.is_file()]
    if pieces:
        return sum(estimate_cells([piece]) for piece in pieces)
    with first.open("rb") as file:
        tags = re.findall(rb"<Piece\s[^>]*", file.read(_HEADER_BYTES))
    count = sum(max(map(int, _COUNT.findall(tag)), default=0) for tag in tags)
    count = count or _total_bytes(files) // _FILE_BYTES_PER_CELL
    check_cell_count(count, str(first))
    return count


def _total_bytes(files: Sequence[Path]) -> int:
    return sum(path.stat().st_size for path in files)
