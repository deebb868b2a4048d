"""Opens the containers that PhysicsNeMo's curators write: `.npz`, pickled `.npy`, and Zarr v2 or v3."""

import contextlib
import itertools
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.ingest.formats.physicsnemo.safe_npy import read_npy


@contextlib.contextmanager
def reading(origin: str) -> Iterator[None]:
    """zipfile, zarr and their codecs each raise errors of their own on a corrupt file."""
    try:
        yield
    except DataError:
        raise
    except Exception as error:
        raise DataError(
            f"{origin}: cannot be read, so it is truncated or corrupt ({type(error).__name__}: {error}). "
            "Copy or curate it again."
        ) from None


def open_container(path: Path, files: contextlib.ExitStack, warnings: list[str]) -> dict[str, Any]:
    """Every array and attribute by name. Large arrays are lazy, and valid until `files` closes."""
    with reading(str(path)):
        if path.is_dir():
            return _open_zarr(path, warnings)
        if path.suffix.lower() == ".npz":
            archive = files.enter_context(zipfile.ZipFile(path))

            def read_member(item: zipfile.ZipInfo) -> tuple[str, Any]:
                name = item.filename.removesuffix(".npy")
                return name, read_npy(
                    lambda: files.enter_context(archive.open(item)), item.file_size, f"{path}: '{name}'"
                )

            return dict(map(read_member, archive.infolist()))
        with path.open("rb") as file:
            content = read_npy(lambda: file, path.stat().st_size, str(path))
    if not isinstance(content, dict):
        raise DataError(f"{path}: it holds one array, not a case's dict of arrays. Move it out of the folder of cases.")
    return content


def _open_zarr(path: Path, warnings: list[str]) -> dict[str, Any]:
    import zarr

    # Consolidated metadata is a copy, which zarr prefers even when the arrays have changed since.
    group = zarr.open_group(path, mode="r", use_consolidated=False)
    content: dict[str, Any] = dict(group.attrs)
    if "physicsnemo_mesh_type" in content:
        raise DataError(
            f"{path}: it is a PhysicsNeMo {content['physicsnemo_mesh_type']}, which is raw data. "
            "Run `prepare` on it, with raw.surface and raw.volume naming it."
        )
    content |= content.get("physics_constants") or {}
    for folder in sorted(entry for entry in path.iterdir() if entry.is_dir() and not entry.name.startswith(".")):
        name, is_ours = folder.name, folder.name.startswith(("stl_", "surface_", "volume_", "global_"))
        array = group.get(name)
        if not isinstance(array, zarr.Array):
            if is_ours and array is None:  # zarr passes over such a folder, and the part would seem absent
                raise DataError(f"{folder}: the metadata of this array is missing. Copy or curate the case again.")
            continue
        if is_ours and array.ndim and array.size:
            # Writers leave out chunks that are all fill value, which coordinates, areas and faces cannot be.
            splits_rows = array.ndim > 1 and (array.shards or array.chunks)[-1] < array.shape[-1]
            check_chunks(path, name, array, warnings, name.endswith("fields") or (name != "stl_faces" and splits_rows))
        content[name] = array if array.ndim else array[()]
    return content


def check_chunks(path: Path, name: str, array: Any, warnings: list[str], may_be_fill: bool) -> None:
    """zarr reads a missing chunk as its fill value."""
    counts = [-(-size // step) for size, step in zip(array.shape, array.shards or array.chunks, strict=True)]
    missing = 0
    for place in itertools.product(*map(range, counts)):
        file = path / name / array.metadata.encode_chunk_key(place)
        if not file.is_file():
            missing += 1
            if not may_be_fill or missing > 100_000:
                raise DataError(f"{file}: this chunk of '{name}' is missing. Copy or curate the case again.")
        elif _is_cut_short(file, array):
            raise DataError(f"{file}: this chunk of '{name}' is truncated. Copy or curate the case again.")
    if missing:
        warnings.append(
            f"{missing} chunk(s) of '{name}' are missing and read as {array.fill_value}, which would be learnt. "
            "Copy or curate the case again, unless those rows truly hold that value."
        )


def _is_cut_short(file: Path, array: Any) -> bool:
    """The cuts that raise nothing: zarr takes an empty shard, or a chunk beyond a shard's end, for fill value, and
    Blosc trusts the length in its header."""
    if array.shards is None and "blosc" not in type((array.compressors or [None])[-1]).__name__.lower():
        return False
    size = file.stat().st_size
    with file.open("rb") as stream:
        if array.shards is None:
            return size < 16 or int.from_bytes(stream.read(16)[12:], "little") != size
        index_bytes = 16 * math.prod(array.shards) // math.prod(array.chunks)
        if size < index_bytes or array.metadata.codecs[0].to_dict()["configuration"]["index_location"] == "end":
            return size < index_bytes  # an index at the end has a checksum, which any cut spoils
        places = np.frombuffer(stream.read(index_bytes), "<i8").reshape(-1, 2)  # offset and length, or -1 twice
        return bool(places.sum(axis=1).max() > size)
