"""Chooses a file's reader by its suffix."""

import pkgutil
from pathlib import Path

from domino_pipe.ingest.source import Request, Source

# Readers are named as "module:function", so that a library is imported only when one of its files is met.
READERS = {
    ".stl": "domino_pipe.ingest.formats.stl:read",
}
# For every other suffix, and for OpenFOAM's case folders.
_VTK_READER = "domino_pipe.ingest.formats.vtk_cells:read"


def read_source(path: Path, request: Request) -> Source:
    read = pkgutil.resolve_name(READERS.get(path.suffix.lower(), _VTK_READER))
    return read(path, request)
