"""Reads OBJ, whose groups and objects are patches as an STL's solids are.

VTK parses the vertices and faces. It is given nothing else, since it drops the groups' names, and fails on materials,
textures and normals that do not bear on the shape.
"""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.repair import Triangles
from domino_pipe.ingest.checks.arrays import checked_cells
from domino_pipe.ingest.formats.vtk.cells import polygons_of
from domino_pipe.ingest.formats.vtk.files import read_mesh_file
from domino_pipe.ingest.patches import matches_patch
from domino_pipe.ingest.source import Request, Source
from domino_pipe.runtime.memory import require_memory

_HEADING = re.compile(rb"\n[ \t]*([go])(?![^\s])(.*)")
_VERTEX_OR_FACE = re.compile(rb"\n[ \t]*(v(?:[ \t]+[^\s#]+){0,3}|f(?:[ \t][^\n#]*)?)(?![^\s#])")


def read(path: Path, request: Request) -> Source:
    require_memory(8 * path.stat().st_size, f"{path}: reading it", "Use a coarser OBJ, or a machine with more memory.")
    text = b"\n" + path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    first, *rest = _HEADING.split(text.replace(b"\\\n", b" "))
    owners, face_counts, bare = [], [], []
    owner = group = ""
    for kind, name, section in [(b"o", b"", first), *zip(rest[::3], rest[1::3], rest[2::3], strict=True)]:
        label = name.partition(b"#")[0].strip().decode(errors="replace")
        owner, group = (label, "") if kind == b"o" else (owner, label)
        bare.append(re.sub(rb"/\S*", b"", b"\n".join([b"", *_VERTEX_OR_FACE.findall(section)])))
        if count := bare[-1].count(b"\nf"):
            owners.append((owner, group))
            face_counts.append(count)
    if not owners:
        return Source()
    polygons = _parsed(b"".join(bare) + b"\n", path)
    faces, polygon_of_face = polygons.triangulated()
    labels = _patch_names(owners, request.patches)
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    patch_ids = np.repeat(np.array([numbers[label] for label in labels], np.int32), face_counts)
    return Source(triangles=Triangles(polygons.points, faces, patch_ids[polygon_of_face], tuple(numbers)))


def _parsed(text: bytes, origin: Path) -> Polygons:
    with tempfile.NamedTemporaryFile(suffix=".obj") as file:
        file.write(text)
        file.flush()
        try:
            ((_, mesh),) = read_mesh_file(Path(file.name), ()).blocks
        except DataError:  # its line numbers are not those of the user's file
            raise DataError(
                f"{origin}: a vertex is not three numbers, or a face does not name three vertices, so it is truncated "
                "or no OBJ. Copy or export it again."
            ) from None
    points, offsets, corners = checked_cells(polygons_of(mesh), str(origin))
    return Polygons(points, offsets.astype(np.int64), corners.astype(np.int32))


def _patch_names(owners: Sequence[tuple[str, str]], patterns: Sequence[str]) -> list[str]:
    """A name for the faces of each object and group: whichever of their names the patterns ask for.

    Otherwise the group names them, unless it is its object's only one.
    """
    groups_of: dict[str, set[str]] = {}
    for owner, group in owners:
        groups_of.setdefault(owner, set()).add(group)
    labels = []
    for owner, group in owners:
        order = (owner, group) if len(groups_of[owner]) == 1 else (group, owner)
        names = [name for name in (*order, *group.split()) if name] or ["body"]
        labels.append(next((name for name in names if matches_patch(name, patterns)), names[0]))
    return labels
