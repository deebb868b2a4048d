"""Which suffixes name meshes, for every command that looks for them."""

import re
from pathlib import Path

from domino_pipe.ingest.discovery.patterns import joined_name

ENSIGHT_SUFFIXES, SERIES_SUFFIXES = (".case", ".encas"), (".pvd", ".series")
# VTK's XML files that list other files, and those that hold data.
LINKING_SUFFIXES = (".pvtp", ".pvtu", ".pvts", ".pvtr", ".pvti", ".vtm", ".vtmb", ".vtpc", ".vtpd")
XML_SUFFIXES = (".vtp", ".vtu", ".vts", ".vtr", ".vti")
TECPLOT_SUFFIXES = (".tec", ".dat")

SHAPE_SUFFIXES = (".stl", ".obj", ".ply")
# Files that may hold a solution. One that lists others comes before those that it may list.
SOLUTION_SUFFIXES = (
    *LINKING_SUFFIXES,
    *SERIES_SUFFIXES,
    ".pvtk",
    *XML_SUFFIXES,
    ".vtk",
    *ENSIGHT_SUFFIXES,
    *(".cgns", ".vtkhdf", ".xdmf", ".xmf", ".hdf", ".e", ".exo", ".ex2", ".exii", ".cas", ".h5", ".p3d", ".nek5000"),
    *TECPLOT_SUFFIXES,
    *(".pdmsh", ".pmsh", ".zarr", ".ply"),
)
PACKED = re.compile(r"(\.tar)?\.(gz|bz2|xz|zst|zip|tgz|7z|tar)$", re.IGNORECASE)
GZIPPED = re.compile(r"(?<!\.tar)\.gz$", re.IGNORECASE)


def format_suffix(path: Path) -> str:
    """That of the file once its segments are joined, or once it is unpacked."""
    return Path(GZIPPED.sub("", joined_name(path.name))).suffix.lower()


def is_mesh_name(path: Path) -> bool:
    """A `.dat` is more often a table, so it counts only if it begins as Tecplot's files do."""
    if path.suffix.lower() != ".dat":
        return format_suffix(path) in (*SOLUTION_SUFFIXES, *SHAPE_SUFFIXES)
    try:
        with path.open("rb") as file:
            return re.search(rb"(?im)^\s*zone\b", file.read(1 << 14)) is not None
    except OSError:
        return False
