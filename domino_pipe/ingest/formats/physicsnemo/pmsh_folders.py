"""The two containers of PhysicsNeMo's meshes, as one tree of folders and lazy arrays: memory maps, and Zarr."""

import json
import math
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.ingest.formats.physicsnemo.curated_files import check_chunks, reading
from domino_pipe.ingest.lazy_rows import LazyRows
from domino_pipe.ingest.source import Rows

SUFFIXES = (".pmsh", ".pdmsh")
_TYPE_ATTRIBUTE = b'"physicsnemo_mesh_type"'
_NUMBERS = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")


def is_mesh_folder(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES or (path / "_tensordict").is_dir():
        return True
    return (path / "zarr.json").is_file() and _TYPE_ATTRIBUTE in (path / "zarr.json").read_bytes()


def open_folder(path: Path, warnings: list[str]) -> "Folder":
    if not (path / "zarr.json").is_file():
        return _MappedFolder(path)
    import zarr

    with reading(str(path)):
        return _ZarrFolder(path, zarr.open_group(path, mode="r", use_consolidated=False), warnings)


class _MappedFolder:
    """`meta.json` gives each array's shape and type, and NAME.memmap holds its bare values."""

    def __init__(self, path: Path) -> None:
        self.path = path / "_tensordict" if (path / "_tensordict").is_dir() else path
        with reading(str(self.path / "meta.json")):
            entries = json.loads((self.path / "meta.json").read_bytes()).items()
            self._entries = {name: entry for name, entry in entries if isinstance(entry, dict)}
            self._files = {unquote(file.name): file for file in self.path.iterdir()}
            shapes = {name: entry["shape"] for name, entry in self._entries.items() if entry.get("shape")}
            self.widths = {name: math.prod(shape[1:]) for name, shape in shapes.items()}
        self.folder_names = [name for name, entry in self._entries.items() if "type" in entry]

    def folder(self, name: str) -> "Folder":
        return _MappedFolder(self._files.get(name, self.path / name))

    def array(self, name: str) -> Rows:
        path = self._files.get(f"{name}.memmap", self.path / f"{name}.memmap")
        with reading(str(path)):
            count, *row_shape = map(int, self._entries[name]["shape"])
            kind = self._entries[name]["dtype"].removeprefix("torch.")
            if kind not in _NUMBERS:
                raise DataError(f"{path}: its values are {kind}, which cannot be read. Save them as float32.")
            if not count * math.prod(row_shape):  # an empty array has no file
                return np.empty((0, *row_shape), kind)
            size, row_bytes = path.stat().st_size, math.prod(row_shape) * np.dtype(kind).itemsize
        if size != count * row_bytes:
            raise DataError(
                f"{path}: it has {size:,} bytes, and its meta.json says {count * row_bytes:,}: it is truncated. "
                "Copy or curate it again."
            )

        def read(start: int, stop: int) -> np.ndarray:
            with reading(str(path)):
                values = np.fromfile(path, kind, (stop - start) * math.prod(row_shape), offset=start * row_bytes)
                return values.reshape(stop - start, *row_shape)

        return LazyRows(count, read)


class _ZarrFolder:
    def __init__(self, path: Path, group: Any, warnings: list[str]) -> None:
        self.path, self._warnings, self._group = path, warnings, group
        with reading(str(path)):
            self._arrays = {name: array for name, array in group.arrays() if array.ndim}
            self.widths = {name: math.prod(self._arrays[name].shape[1:]) for name in sorted(self._arrays)}
            self.folder_names = sorted(group.group_keys())

    def folder(self, name: str) -> "Folder":
        return _ZarrFolder(self.path / name, self._group[name], self._warnings)

    def array(self, name: str) -> Rows:
        with reading(str(self.path / name)):
            array = self._arrays[name]
            if not array.size:
                return np.empty((0, *array.shape[1:]), array.dtype)
            check_chunks(self.path, name, array, self._warnings, may_be_fill=self.path.name.endswith("_data"))

        def read(start: int, stop: int) -> np.ndarray:
            with reading(str(self.path / name)):
                return np.asarray(array[start:stop])

        return LazyRows(array.shape[0], read)


# Each has a `path`, its arrays' `widths` by name, its `folder_names`, and the methods `array` and `folder`.
Folder = _MappedFolder | _ZarrFolder
