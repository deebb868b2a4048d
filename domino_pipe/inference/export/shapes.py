"""Writes a shape in the form that it would be read in: an STL, or for an outline, an airfoil's coordinates."""

import io
from pathlib import Path

import numpy as np

from domino_pipe.errors import printable
from domino_pipe.geometry.outlines import loops_of
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.repair import Triangles
from domino_pipe.ingest.formats.stl import RECORD
from domino_pipe.runtime.files import atomic_path, write_text

_TITLE = "Optimized by domino_pipe"
SIGNATURE = rb"(solid [^\n]*\n\t \t|%s)" % _TITLE.encode()  # a text STL has no title, so its indent marks it


def save_stl(triangles: Triangles, path: Path) -> None:
    """Only a text STL can name its patches, so a shape that has several gets one."""
    records, faces = np.zeros(len(triangles.faces), RECORD), triangles.faces
    vectors = Polygons.of_faces(triangles.vertices, faces).measure()[1]
    records["normal"] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-300)
    records["corners"] = triangles.vertices[faces]
    if len(triangles.patch_names) == 1:
        with atomic_path(path) as temporary:
            temporary.write_bytes(_TITLE.encode().ljust(80) + len(faces).to_bytes(4, "little") + records.tobytes())
        return
    text, vertex = io.StringIO(), "vertex %.9g %.9g %.9g\n"
    numbers = np.hstack([records["normal"], records["corners"].reshape(-1, 9)])
    for number, name in enumerate(" ".join(printable(own).split()) for own in triangles.patch_names):
        text.write(f"solid {name}\n")
        layout = f"\t \tfacet normal %.4g %.4g %.4g\nouter loop\n{3 * vertex}endloop\nendfacet"
        np.savetxt(text, numbers[triangles.patch_ids == number], layout)
        text.write(f"endsolid {name}\n")
    write_text(path, text.getvalue())


def save_airfoil(points: np.ndarray, segments: np.ndarray, path: Path) -> None:
    """Of points (V, 2), with x aft and y up. Each element runs as in Selig's layout, and a row of 999s parts them."""
    loops = loops_of(np.pad(points, ((0, 0), (0, 1))).astype(np.float32), segments, str(path))
    breaks = np.flatnonzero(loops.segments[1:, 0] != loops.segments[:-1, 1]) + 1
    blocks = []
    for rows in np.split(loops.points[loops.segments[:, 0], :2], breaks):
        rows = np.roll(rows, -rows[:, 0].argmax(), axis=0)
        blocks.append("".join(f"{x:.9g} {y:.9g}\n" for x, y in np.vstack([rows, rows[:1]])))
    write_text(path, f"{_TITLE}\n" + "999.0 999.0\n".join(blocks))
