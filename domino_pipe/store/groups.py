"""The case store: one sharded Zarr v3 group a case. docs/store.md defines the format."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from domino_pipe.cases.case import PARTS, Case, condition_column
from domino_pipe.runtime.files import writing
from domino_pipe.runtime.profiling import profile
from domino_pipe.store.bytes import ByteFile, damaged
from domino_pipe.store.chunks import CHUNK_ROWS, ChunkedArray
from domino_pipe.store.description import FORMAT, ArrayEntry, Description, describe, info_from
from domino_pipe.store.local import LocalFile, LocalFolder
from domino_pipe.store.seal import seal
from domino_pipe.store.shards import array_metadata, shard_index, shard_name, shard_size, verify_shard
from domino_pipe.store.shuffling import write_shuffled

ShardOpener = Callable[[str, int, str], ByteFile]  # takes a shard's key, its size and its array's checksum


class CaseWriter:
    """An ArraySink that fills an empty group. `origin` names the case in messages."""

    def __init__(self, group: LocalFolder, origin: str) -> None:
        self._group, self._origin, self.folder = group, origin, group.scratch
        self.arrays: dict[str, ChunkedArray] = {}
        self._checksums: dict[str, dict[int, bytes]] = {}  # by the first row of each write

    def declare(self, name: str, shape: tuple[int, ...], dtype: Any) -> None:
        # Only per-cell and per-vertex arrays are read in runs; the others are read whole.
        chunk_rows = min(CHUNK_ROWS * (1 if len(shape) > 1 else 8), shape[0])
        with writing(self._origin):
            file = self._group.new_file(shard_name(name, shape))
        self.arrays[name] = ChunkedArray(file, tuple(shape), np.dtype(dtype).newbyteorder("<"), chunk_rows)
        self._checksums[name] = {}

    def write(self, name: str, first_row: int, rows: np.ndarray) -> None:
        with writing(self._origin):
            self._checksums[name][first_row] = self.arrays[name].write(first_row, rows)

    @profile
    def finish(self, case: Case, seed: int = 0) -> None:
        """Writes what has not been written yet, with each part's rows shuffled, and then the metadata."""
        for part in PARTS:
            if case.rows(part) and f"{part}_mesh_centers" not in self.arrays:
                write_shuffled(self, part, point_arrays(case, part), case.info, seed)
        rest = {name: array for name, array in case.arrays.items() if name not in self.arrays}
        rest["global_params_values"] = condition_column(case.info.conditions)
        rest["global_params_reference"] = condition_column(case.info.references)
        for name, array in rest.items():
            self.declare(name, array.shape, array.dtype)
            self.write(name, 0, array)
        for name, array in self.arrays.items():
            self._write_json(f"{name}/zarr.json", array_metadata(name, array, case.info.columns.get(name)))
        description = describe(case.info, {name: self._closed(name) for name in sorted(self.arrays)})
        self._write_json("zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": description})
        seal([array.file.path for array in self.arrays.values()], description["checksum"])

    def _closed(self, name: str) -> ArrayEntry:
        array, by_row = self.arrays[name], self._checksums[name]
        array.file.write(array.stored_bytes, [shard_index(array)])
        checksum = xxhash.xxh3_128_hexdigest(b"".join(by_row[first] for first in sorted(by_row)))
        return ArrayEntry(shape=array.shape, dtype=array.dtype.name, chunk_rows=array.chunk_rows, checksum=checksum)

    def _write_json(self, name: str, value: Any) -> None:
        with writing(self._origin):  # with no indent, since that would take Python's slow encoder
            self._group.new_file(name).write(0, [json.dumps(value, allow_nan=False).encode()])


def point_arrays(case: Case, part: str) -> dict[str, Any]:
    """The arrays that have one row for each of a part's cells."""
    return {name: array for name, array in case.arrays.items() if name.startswith(part) and "polygon" not in name}


def description_in(metadata: bytes, origin: str) -> Description | None:
    """Of a group's `zarr.json`. None if the group is not one of ours."""
    try:
        description = json.loads(metadata)["attributes"]
        return description if description.get("format") == FORMAT else None
    except KeyError:
        return None
    except (ValueError, TypeError, AttributeError) as error:
        raise damaged(f"{origin}/zarr.json", f"the metadata cannot be read ({error})") from None


def case_in(metadata: bytes, name: str, origin: str, open_shard: ShardOpener) -> Case | None:
    """The case that a group's `zarr.json` describes. None if the group is not one of ours."""
    description = description_in(metadata, origin)
    if description is None:
        return None
    info, arrays = info_from(description, origin), {}
    for key, entry in description["arrays"].items():
        shape, dtype, checksum = tuple(entry["shape"]), np.dtype(entry["dtype"]).newbyteorder("<"), entry["checksum"]
        file = open_shard(shard_name(key, shape), shard_size(shape, dtype, entry["chunk_rows"]), checksum)
        arrays[key] = ChunkedArray(file, shape, dtype, entry["chunk_rows"], checksum=checksum)
    return Case(name, origin, arrays, info, description["checksum"])


def open_stored_case(path: Path) -> Case | None:
    """The case as it is now, with nothing read but its metadata. None if `path` is not one of our groups."""
    folder = path.absolute()
    try:
        file = LocalFile(f"{folder}/zarr.json").pinned()
        metadata = (folder / "zarr.json").read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise damaged(path / "zarr.json", f"the metadata cannot be read ({error})") from None
    case = case_in(metadata, path.stem, str(path), lambda key, size, _: _pinned_shard(f"{folder}/{key}", size))
    file.read([])  # raises if the case was replaced meanwhile, so that these may be another's shards
    return case


def _pinned_shard(path: str, size: int) -> LocalFile:
    try:
        file = LocalFile(path).pinned()
    except OSError:
        raise damaged(path, "the array's chunks are missing") from None
    if file.state().size != size:
        raise damaged(path, "the array's chunks are truncated, or were rewritten by another program")
    return file


def verify(case: Case) -> None:
    for array in case.arrays.values():
        verify_shard(array)
