"""Chooses a file's reader by its suffix, and runs it where a crash does no harm."""

import contextlib
import dataclasses
import pkgutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.ingest.formats import stl
from domino_pipe.ingest.formats.headers import check_is_mesh
from domino_pipe.ingest.formats.isolation import isolated, kept_readers
from domino_pipe.ingest.source import Contents, Request, Source

# Readers are named as "module:function", so that a library is imported only when one of its files is met.
READERS = {
    ".stl": "domino_pipe.ingest.formats.stl:read",
}
# For every other suffix, and for OpenFOAM's case folders.
_VTK_MODULE = "domino_pipe.ingest.formats.vtk_cells"


def read_source(path: Path, request: Request) -> Source:
    check_is_mesh(path)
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
    check_is_mesh(path)
    contents: Contents = isolated(pkgutil.resolve_name(f"{_VTK_MODULE}:contents"), path)
    return contents


@contextlib.contextmanager
def readers_for(threads: int) -> Iterator[None]:
    """For many reads. Enter it before the threads start."""
    if threads:  # what is loaded before the fork is loaded once
        pkgutil.resolve_name(_VTK_MODULE)
        points = np.zeros((3, 3), np.float32)
        Polygons.of_faces(points, np.arange(3)).means(points)
    with kept_readers(threads):
        yield
