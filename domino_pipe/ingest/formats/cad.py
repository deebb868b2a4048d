"""Reads STEP, 3MF and GLB, which state their units and name their parts. Each part becomes a patch.

OpenCASCADE turns a STEP file's faces into a GLB's triangles, and trimesh reads those and 3MF.
"""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import trimesh

from domino_pipe.errors import DataError, listing
from domino_pipe.geometry.polygons import Polygons, joined_polygons
from domino_pipe.geometry.repair import Triangles
from domino_pipe.ingest.source import Request, Source
from domino_pipe.kernels.checks import checked_faces
from domino_pipe.runtime.memory import require_memory

_METRES = {"micron": 1e-6, "millimeter": 1e-3, "centimeter": 1e-2, "inch": 0.0254, "foot": 0.3048, "meter": 1.0}
_DEFLECTION, _TURN = 0.002, 0.12  # a facet may leave its face by this share of an edge, and turn by these radians
_UNNAMED = re.compile(r"|[0-9]+|GLTF(_[0-9]+)?|=>\[.*|Open CASCADE STEP translator.*")
_AGAIN = "Copy or export it again."


def read_step(path: Path, request: Request) -> Source:
    try:
        import cascadio
    except ImportError:
        raise DataError(
            f"{path}: reading STEP takes OpenCASCADE, which the extra `cad` brings. In a clone of domino_pipe, run pip "
            'install ".[cad]". Or export the shape as STL, 3MF or GLB.'
        ) from None
    text = _content(path)
    if b"END-ISO-10303-21" not in text[-4096:]:
        raise DataError(f"{path}: it does not end as a STEP file does, so it is truncated or no such file. {_AGAIN}")
    if not (glb := cascadio.load(text, "step", _DEFLECTION, _TURN, tol_relative=True, use_parallel=False)):
        raise DataError(f"{path}: OpenCASCADE finds no solid or surface in it. Export its bodies again.")
    return _source(_scene(glb, "glb", path), 1.0, path)


def read_glb(path: Path, request: Request) -> Source:
    """Its lengths are metres, by the format's rule."""
    content = _content(path)
    if content[:4] != b"glTF" or int.from_bytes(content[8:12], "little") > len(content):
        raise DataError(f"{path}: it is truncated, or no binary glTF. {_AGAIN}")
    scene = _scene(content, "glb", path)
    needed = json.loads(content[20 : 20 + int.from_bytes(content[12:16], "little")]).get("extensionsRequired", [])
    if packing := [name for name in needed if re.search("(?i)draco|meshopt|quantization|instancing", name)]:
        raise DataError(f"{path}: its meshes are packed by {listing(packing)}. Export it without that.")
    return _source(scene, 1.0, path, prefers_nodes=True)


def read_3mf(path: Path, request: Request) -> Source:
    content = _content(path)
    if zipfile.is_zipfile(io.BytesIO(content)):
        size = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist())
        require_memory(20 * size, f"{path}: unpacking it", "Use a coarser mesh, or a machine with more memory.")
    scene = _scene(content, "3mf", path)
    unit = str(scene.metadata.get("units") or scene.units).removesuffix("s")
    if unit not in _METRES:
        raise DataError(f"{path}: its unit, '{unit}', is none of {listing(_METRES)}. Export it in one of those.")
    return _source(scene, _METRES[unit], path)


def _content(path: Path) -> bytes:
    require_memory(20 * path.stat().st_size, f"{path}: reading it", "Use a simpler model, or a larger machine.")
    return path.read_bytes()


def _scene(content: bytes, kind: str, path: Path) -> Any:
    try:
        return trimesh.load_scene(io.BytesIO(content), kind, process=False, skip_materials=True, merge_primitives=True)
    except MemoryError:
        raise
    except Exception as error:  # trimesh has no one error for damage
        raise DataError(f"{path}: it is truncated, or no {kind.upper()} ({error!r:.150}). {_AGAIN}") from None


def _source(scene: Any, metres: float, path: Path, prefers_nodes: bool = False) -> Source:
    """Every placed copy of a part, under its name. A GLB names the copies, and the others name the part."""
    meshes, patch_ids, names = [], [], dict[str, int]()
    for node in scene.graph.nodes_geometry:
        matrix, key = scene.graph[node]
        if not len(faces := getattr(scene.geometry[key], "faces", ())):
            continue
        points = trimesh.transform_points(scene.geometry[key].vertices, matrix) * metres
        meshes.append(Polygons.of_faces(points, checked_faces(np.asarray(faces), len(points), f"{path} ({key})")))
        name = next(
            (own for own in [node] * prefers_nodes + [_part_of(key, scene)] if not _UNNAMED.fullmatch(str(own))), "body"
        )
        patch_ids.append(np.full(len(faces), names.setdefault(str(name), len(names)), np.int32))
    if not meshes:
        raise DataError(f"{path}: it holds no triangles. Export its solids or surfaces again.")
    mesh = joined_polygons(meshes)
    triangles = Triangles(mesh.points, mesh.corners.reshape(-1, 3), np.concatenate(patch_ids), tuple(names))
    return Source(triangles=triangles, is_in_metres=True)


def _part_of(key: str, scene: Any) -> str:
    """trimesh tells the copies of one part apart by a number, which is no part of its name."""
    stem = re.sub(r"_[0-9]+$", "", key)
    is_copy = stem in scene.geometry and np.array_equal(scene.geometry[stem].vertices, scene.geometry[key].vertices)
    return stem if is_copy else key
