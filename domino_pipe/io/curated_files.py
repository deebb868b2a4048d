"""Opens the containers that PhysicsNeMo's curators write: `.npz`, pickled `.npy`, and Zarr v2 or v3."""

import contextlib
import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from domino_pipe.errors import DataError
from domino_pipe.io.safe_npy import read_npy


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
            members = {item.filename.removesuffix(".npy"): item for item in archive.infolist()}
            return {
                name: read_npy(files.enter_context(archive.open(item)), item.file_size, f"{path}: '{name}'")
                for name, item in members.items()
            }
        with path.open("rb") as file:
            content = read_npy(file, path.stat().st_size, str(path))
    if not isinstance(content, dict):
        raise DataError(f"{path}: it holds one array, not a case's dict of arrays. Move it out of the folder of cases.")
    return content


def _open_zarr(path: Path, warnings: list[str]) -> dict[str, Any]:
    import zarr

    group = zarr.open_group(path, mode="r")
    content: dict[str, Any] = dict(group.attrs)
    content |= content.get("physics_constants") or {}
    for name, array in group.arrays():
        if name.startswith(("stl_", "surface_", "volume_", "global_")) and array.ndim and array.size:
            _check_chunks(path, name, array, warnings)
        content[name] = array if array.ndim else array[()]
    return content


def _check_chunks(path: Path, name: str, array: Any, warnings: list[str]) -> None:
    """zarr reads a missing chunk as its fill value, and Blosc trusts the length in a chunk's header."""
    counts = [-(-size // step) for size, step in zip(array.shape, array.shards or array.chunks, strict=True)]
    is_blosc = array.shards is None and "blosc" in type((array.compressors or [None])[-1]).__name__.lower()
    # Writers leave out chunks that are all fill value, which coordinates, areas and faces cannot be.
    may_be_fill = name.endswith("fields") or (name != "stl_faces" and counts[-1] > 1 and array.ndim > 1)
    missing = 0
    for place in itertools.product(*map(range, counts)):
        file = path / name / array.metadata.encode_chunk_key(place)
        if not file.is_file():
            missing += 1
            if not may_be_fill or missing > 100_000:
                raise DataError(f"{file}: this chunk of '{name}' is missing. Copy or curate the case again.")
        elif is_blosc:
            with file.open("rb") as chunk:
                if int.from_bytes(chunk.read(16)[12:], "little") != file.stat().st_size or file.stat().st_size < 16:
                    raise DataError(f"{file}: this chunk of '{name}' is truncated. Copy or curate the case again.")
    if missing:
        warnings.append(
            f"{missing} chunk(s) of '{name}' are missing and read as {array.fill_value}. That is right only if those "
            "rows truly hold that value; otherwise copy or curate the case again."
        )
