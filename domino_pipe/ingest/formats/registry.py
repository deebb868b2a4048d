"""Chooses a file's reader by its suffix, and runs it where a crash does no harm."""

import contextlib
import dataclasses
import gzip
import math
import pkgutil
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.ingest.discovery.patterns import joined_suffix
from domino_pipe.ingest.formats import stl
from domino_pipe.ingest.formats.isolation import isolated, kept_readers
from domino_pipe.ingest.formats.physicsnemo import pmsh
from domino_pipe.ingest.formats.physicsnemo.pmsh_folders import is_mesh_folder
from domino_pipe.ingest.formats.suffixes import GZIPPED
from domino_pipe.ingest.formats.vtk import xml as vtk_xml
from domino_pipe.ingest.formats.vtk.headers import check_is_mesh, estimate_cells
from domino_pipe.ingest.formats.vtk.segments import JoinedFile
from domino_pipe.ingest.formats.vtk.xml_arrays import NotStreamable
from domino_pipe.ingest.patches import short_name
from domino_pipe.ingest.source import Contents, Request, Source
from domino_pipe.runtime.files import remove, temporary_name, writing
from domino_pipe.runtime.memory import require_memory

# Readers are named as "module:function", so that a library is imported only when one of its files is met.
READERS = {
    ".stl": "domino_pipe.ingest.formats.stl:read",
    ".obj": "domino_pipe.ingest.formats.obj:read",
}
# For every other suffix, and for OpenFOAM's case folders, unless `vtk_xml` takes the file.
_VTK_MODULE = "domino_pipe.ingest.formats.vtk.cells"
WHOLE_BYTES_PER_CELL = 200  # of a volume that VTK reads


def read_source(path: Path, request: Request) -> Source:
    if is_mesh_folder(path):
        return pmsh.read(path, request)
    check_is_mesh(path)
    if GZIPPED.search(path.name):
        with _unpacked(path) as plain:
            return _read_whole(plain, request)
    if path.suffix.lower() not in READERS:
        with contextlib.suppress(NotStreamable):
            return vtk_xml.read([path], request)
    return _read_whole(path, request)


def read_segments(segments: Sequence[Path], request: Request, scratch: Path) -> Source:
    """One file, which may have been cut into segments. For VTK, they are joined under a name beside `scratch`."""
    if segments[0].suffix.lower() != ".part":
        return read_source(segments[0], request)
    if segments[0].stat().st_size:
        check_is_mesh(segments[0])
    with contextlib.suppress(NotStreamable):
        return vtk_xml.read(segments, request)
    joined = temporary_name(scratch).with_suffix(joined_suffix(segments[0]))
    try:
        with writing(joined), joined.open("wb") as target:
            for segment in segments:
                with segment.open("rb") as file:
                    shutil.copyfileobj(file, target, 1 << 22)
        try:
            check_is_mesh(joined)
            return _read_whole(joined, request)
        except DataError as error:  # the user knows the segments, not the joined file
            raise DataError(str(error).replace(str(joined), JoinedFile(segments).name)) from None
    finally:
        remove(joined)


def streams(segments: Sequence[Path]) -> bool:
    """Whether the file's volume is read in pieces."""
    return is_mesh_folder(segments[0]) or vtk_xml.streams(segments)


def _read_whole(path: Path, request: Request) -> Source:
    if path.suffix.lower() == ".vtu":
        remedy = "Only a binary VTU of one piece and linear solid cells is read in pieces. Export it so."
        require_memory(WHOLE_BYTES_PER_CELL * estimate_cells([path]), f"{path}: reading it whole", remedy)
    read = pkgutil.resolve_name(READERS.get(path.suffix.lower(), f"{_VTK_MODULE}:read"))
    if read is stl.read:  # it runs no foreign code
        return read(path, request)
    source: Source = isolated(read, path, dataclasses.replace(request, keeps_meshes=False))
    if request.keeps_meshes and source.blocks_of("volume"):  # VTK's meshes cannot be sent, but the file is harmless
        del source
        source = read(path, request)
    return source


def read_contents(path: Path) -> Contents:
    """What a mesh file or an OpenFOAM case holds and states."""
    if is_mesh_folder(path):
        return pmsh.contents(path)
    check_is_mesh(path)
    if GZIPPED.search(path.name):
        with _unpacked(path) as plain:
            return read_contents(plain)
    if path.suffix.lower() in READERS:
        return _contents_of(_read_whole(path, Request(dict.fromkeys(("surface", "volume"), ()))))
    contents: Contents = isolated(pkgutil.resolve_name(f"{_VTK_MODULE}:contents"), path)
    return contents


def _contents_of(source: Source) -> Contents:
    found = Contents({}, {}, source.units, {})
    for block in source.blocks:
        widths = {name: math.prod(rows.shape[1:]) for name, rows in (block.point_arrays | block.arrays).items()}
        found.arrays.setdefault(block.part, {}).update(widths)
        if source.names_patches and block.part == "surface":
            found.patches[short_name(block.name)] = block.patch
    return found


@contextlib.contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    """A plain copy of a gzipped file. Errors name the file that the user knows."""
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, GZIPPED.sub("", path.name))
        with (
            path.open("rb") as file,
            gzip.open(file) as packed,
            writing(plain, "Set TMPDIR."),
            plain.open("wb") as target,
        ):
            try:
                while piece := packed.read(1 << 24):
                    target.write(piece)
                    require_memory(2 * target.tell(), f"{path}: reading it whole", "Unpack it, and name that file.")
            except (EOFError, zlib.error) as error:
                raise DataError(f"{path}: it is truncated or corrupt ({error}). Copy it again.") from None
            except gzip.BadGzipFile as error:
                raise DataError(f"{path}: it cannot be unpacked ({error}). Copy it again.") from None
        try:
            check_is_mesh(plain)
            yield plain
        except DataError as error:
            raise DataError(str(error).replace(str(plain), str(path))) from None


@contextlib.contextmanager
def readers_for(threads: int) -> Iterator[None]:
    """For many reads. Enter it before the threads start."""
    if threads:  # what is loaded before the fork is loaded once
        pkgutil.resolve_name(_VTK_MODULE)
        points = np.zeros((3, 3), np.float32)
        Polygons.of_faces(points, np.arange(3)).means(points)
    with kept_readers(threads):
        yield
