"""The table of file formats, which every command asks, and the functions that read a file through it."""

import contextlib
import dataclasses
import gzip
import math
import pkgutil
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from domino_pipe.cases.case import PARTS
from domino_pipe.errors import DataError
from domino_pipe.geometry.outlines import flat_axis
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.ingest.discovery.patterns import GZIPPED, format_suffix, joined_suffix
from domino_pipe.ingest.formats import airfoil, openfoam
from domino_pipe.ingest.formats.isolation import isolated, kept_readers
from domino_pipe.ingest.formats.physicsnemo import pmsh, pmsh_folders
from domino_pipe.ingest.formats.vtk import headers
from domino_pipe.ingest.formats.vtk import xml as vtk_xml
from domino_pipe.ingest.formats.vtk.rules import MARKS
from domino_pipe.ingest.formats.vtk.segments import JoinedFile
from domino_pipe.ingest.formats.vtk.xml_arrays import NotStreamable
from domino_pipe.ingest.patches import short_name
from domino_pipe.ingest.source import Contents, Request, Source
from domino_pipe.runtime.files import temporary_beside, writing
from domino_pipe.runtime.memory import require_memory
from domino_pipe.runtime.scratch import private_folder

WHOLE_BYTES_PER_CELL = 200  # of a volume that VTK reads
STEP_SUFFIXES = (".step", ".stp")


class Format(NamedTuple):
    """All that the commands know of a format. The defaults suit a solver's result in one file.

    Attributes:
        reader: "module:function", so that a library is imported only when one of its files is met. See `source.py`.
        holds: Which of "geometry", "surface" and "volume" its files may hold. The starter config looks for those in
            them, and `predict` takes a file that may hold a geometry as a bare shape.
        is_folder: For a format that is a folder, tells whether a path is such a folder, whatever its suffix.
        data_files: Lists the files that hold a path's data. A stored case is stale once one of them changes.
        cell_count: Estimates the cells in a file's segments, for planning memory and disk space.
        streams: Tells whether the volume in a file's segments will stay on disk until its rows are sliced.
        is_isolated: Whether it is read in another process, because the reader's library may crash.
        may_be_flat: Whether the starter config may take a folder of such files for the surfaces of many cases.
    """

    reader: str
    holds: tuple[str, ...] = PARTS
    is_folder: Callable[[Path], bool] | None = None
    data_files: Callable[[Path], list[Path]] = lambda path: [path, *headers.linked_files(path)]
    cell_count: Callable[[Sequence[Path]], int] = headers.estimate_cells
    streams: Callable[[Sequence[Path]], bool] = vtk_xml.streams
    is_isolated: bool = True
    may_be_flat: bool = True


_VTK_READER = "domino_pipe.ingest.formats.vtk.cells:read"
_VTK = Format(_VTK_READER, may_be_flat=False)
OPENFOAM = _VTK._replace(
    is_folder=openfoam.is_openfoam_case, data_files=openfoam.solution_files, cell_count=openfoam.estimate_cells
)
_AIRFOIL = Format("domino_pipe.ingest.formats.airfoil:read", holds=("geometry",), is_isolated=False)
_PHYSICSNEMO = Format(
    "domino_pipe.ingest.formats.physicsnemo.pmsh:read",
    is_folder=pmsh_folders.is_mesh_folder,
    cell_count=pmsh.largest_count,
    streams=lambda segments: True,
    is_isolated=False,
    may_be_flat=False,
)

# By suffix. "module:function" is short for `Format("module:function")`. The starter config prefers earlier entries,
# so a format that lists other files comes before the formats that it may list.
READERS: dict[str, Format | str] = {
    ".stl": Format("domino_pipe.ingest.formats.stl:read", holds=("geometry",), is_isolated=False),
    ".obj": Format("domino_pipe.ingest.formats.obj:read", holds=("geometry",)),
    **dict.fromkeys(STEP_SUFFIXES, Format("domino_pipe.ingest.formats.cad:read_step", holds=("geometry",))),
    ".3mf": Format("domino_pipe.ingest.formats.cad:read_3mf", holds=("geometry",), is_isolated=False),
    ".glb": Format("domino_pipe.ingest.formats.cad:read_glb", holds=("geometry",), is_isolated=False),
    **dict.fromkeys((*headers.LINKING_SUFFIXES, *headers.SERIES_SUFFIXES, ".pvtk"), _VTK),
    ".vtp": _VTK_READER,
    **dict.fromkeys((".vtu", ".vts", ".vtr", ".vti"), _VTK),
    **dict.fromkeys((".vtk", *headers.ENSIGHT_SUFFIXES, ".cgns", ".vtkhdf"), _VTK_READER),
    **dict.fromkeys((".xdmf", ".xmf", ".hdf", ".e", ".exo", ".ex2", ".exii", ".cas", ".h5", ".p3d", ".nek5000"), _VTK),
    **dict.fromkeys((".tec", ".dat"), _VTK),
    **dict.fromkeys((".pdmsh", ".pmsh", ".zarr"), _PHYSICSNEMO),
    ".ply": _VTK._replace(holds=("geometry", *PARTS)),
    ".foam": OPENFOAM,
}


def formats() -> dict[str, Format]:
    """`READERS`, with its short entries spelt out."""
    return {suffix: Format(entry) if isinstance(entry, str) else entry for suffix, entry in READERS.items()}


def folder_format(path: Path) -> Format | None:
    """None for a file, or for a folder that is not one mesh or one solver's case."""
    return next((known for known in formats().values() if known.is_folder and known.is_folder(path)), None)


def format_of(path: Path) -> Format:
    """An unknown file is left to VTK, and an unknown folder to the OpenFOAM reader, which says what it lacks."""
    if path.suffix.lower() == ".dat" and not _is_tecplot(path):
        return _AIRFOIL
    return folder_format(path) or (OPENFOAM if path.is_dir() else formats().get(format_suffix(path), _VTK))


def suffixes_for(*roles: str) -> list[str]:
    """Of the formats that may hold any of these, out of "geometry", "surface" and "volume"."""
    return [suffix for suffix, known in formats().items() if set(roles).intersection(known.holds)]


def may_hold(path: Path, *roles: str) -> bool:
    """By its suffix. A `.dat` is more often a table, so it counts only as a Tecplot file or as an airfoil."""
    if path.suffix.lower() == ".dat" and not _is_tecplot(path):
        return "geometry" in roles and airfoil.is_airfoil(path)
    return format_suffix(path) in suffixes_for(*roles)


def _is_tecplot(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return bool(re.search(rb"(?im)^\s*zone\b", file.read(1 << 14)))
    return False


def read_source(path: Path, request: Request) -> Source:
    return read_segments([path], request)


def read_segments(segments: Sequence[Path], request: Request, scratch: Path | None = None) -> Source:
    """Reads one file, which may be gzipped or cut into segments.

    Where segments must be joined, the copy lies beside `scratch`, or else in the temporary folder.
    """
    first, found = segments[0], format_of(segments[0])
    is_cut = first.suffix.lower() == ".part"
    if not is_cut or first.stat().st_size:
        headers.check_is_mesh(first)
    if found.reader == _VTK_READER:
        with contextlib.suppress(NotStreamable):
            return vtk_xml.read(segments, request)
    if not is_cut and not GZIPPED.search(first.name):
        return _read_whole(found, first, request)
    with _joined(segments, scratch) if is_cut else _unpacked(first) as plain:
        try:
            headers.check_is_mesh(plain)
            return _read_whole(found, plain, request)
        except DataError as error:  # the user knows the original, not the copy
            raise DataError(str(error).replace(str(plain), JoinedFile(segments).name)) from None


def _read_whole(found: Format, path: Path, request: Request) -> Source:
    if path.suffix.lower() == ".vtu":
        remedy = "Only a binary VTU of one piece and linear solid cells is read in chunks. Export it so."
        require_memory(WHOLE_BYTES_PER_CELL * found.cell_count([path]), f"{path}: reading it whole", remedy)
    read = pkgutil.resolve_name(found.reader)
    if found.is_isolated:
        source: Source = isolated(read, path, dataclasses.replace(request, keeps_meshes=False))
        if not (request.keeps_meshes and source.blocks_of("volume")):
            return source
        del source  # VTK's meshes cannot be sent between processes, but the file has proved harmless
    return read(path, request)


@contextlib.contextmanager
def _joined(segments: Sequence[Path], scratch: Path | None) -> Iterator[Path]:
    beside = scratch or Path(private_folder("joined"), segments[0].name)
    with temporary_beside(beside.with_suffix(joined_suffix(segments[0]))) as joined:
        with writing(joined), joined.open("wb") as target:
            for segment in segments:
                with segment.open("rb") as file:
                    shutil.copyfileobj(file, target, 1 << 22)
        yield joined


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, gzip.open(path) as packed:
        plain = Path(folder, path.stem)
        with writing(plain, "Set TMPDIR."), plain.open("wb") as target:
            try:
                while chunk := packed.read(1 << 24):
                    target.write(chunk)
                    require_memory(2 * target.tell(), f"{path}: reading it whole", "Unpack it, and name that file.")
            except (EOFError, zlib.error) as error:
                raise DataError(f"{path}: it is truncated or corrupt ({error}). Copy it again.") from None
            except gzip.BadGzipFile as error:
                raise DataError(f"{path}: it cannot be unpacked ({error}). Copy it again.") from None
        yield plain


def read_contents(*segments: Path, is_planar: bool = False) -> Contents:
    """What a mesh file or an OpenFOAM case holds and states."""
    request = Request(dict.fromkeys(PARTS, ()), patches=["*"], lists_arrays=True, is_planar=is_planar)
    source = read_segments(segments, request)
    points = [block.polygons.points for block in source.blocks if block.polygons is not None]
    is_flat = bool(points) and flat_axis(np.concatenate(points)) is not None
    found = Contents({}, {}, source.units, source.inflow, source.dimensions, is_flat)
    for block in source.blocks:
        given = {name: math.prod(rows.shape[1:]) for name, rows in (block.point_arrays | block.arrays).items()}
        widths = {name: width for name, width in (block.widths | given).items() if name not in MARKS}
        found.arrays.setdefault(block.part, {}).update(widths)
        if source.names_patches and block.part == "surface":
            found.patches[short_name(block.name)] = block.patch
    return found


@contextlib.contextmanager
def readers_for(threads: int) -> Iterator[None]:
    """Keeps processes ready for many reads. Enter it before the threads start."""
    if threads:  # what is loaded before the fork is loaded once
        pkgutil.resolve_name(_VTK_READER)
        points = np.zeros((3, 3), np.float32)
        Polygons.of_faces(points, np.arange(3)).means(points)
    with kept_readers(threads):
        yield
