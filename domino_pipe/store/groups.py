"""The case store: one sharded Zarr v3 group a case. docs/store.md defines the format."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from domino_pipe.cases.case import PARTS, Case, condition_column
from domino_pipe.runtime.files import writing
from domino_pipe.runtime.profiling import profile
from domino_pipe.store.bytes import ByteFolder, damaged, read_whole
from domino_pipe.store.chunks import CHUNK_ROWS, ChunkedArray
from domino_pipe.store.description import FORMAT, ArrayEntry, Description, describe, info_from
from domino_pipe.store.local import LocalFolder
from domino_pipe.store.shards import array_metadata, shard_index, shard_name, shard_size, verify_shard
from domino_pipe.store.shuffling import write_shuffled


class CaseWriter:
    """An ArraySink that fills an empty group. `origin` names the case in messages."""

    def __init__(self, group: ByteFolder, origin: str) -> None:
        self._group, self._origin, self.folder = group, origin, group.scratch
        self.arrays: dict[str, ChunkedArray] = {}
        self._checksums: dict[str, dict[int, bytes]] = {}  # by the first row of each piece

    def declare(self, name: str, shape: tuple[int, ...], dtype: Any) -> None:
        # Only per-cell and per-vertex arrays are read in runs; the others are read whole.
        chunk_rows = min(CHUNK_ROWS * (1 if len(shape) > 1 else 8), shape[0])
        with writing(self._origin):
            file = self._group.file(shard_name(name, shape))
        self.arrays[name] = ChunkedArray(file, tuple(shape), np.dtype(dtype).newbyteorder("<"), chunk_rows)
        self._checksums[name] = {}
        self._write_json(f"{name}/zarr.json", array_metadata(self.arrays[name]))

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
        description = describe(case.info, {name: self._closed(name) for name in sorted(self.arrays)})
        self._write_json("zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": description})
        self._group.seal([array.file for array in self.arrays.values()], description["checksum"])

    def _closed(self, name: str) -> ArrayEntry:
        array, pieces = self.arrays[name], self._checksums[name]
        array.file.write(array.stored_bytes, [shard_index(array)])
        checksum = xxhash.xxh3_128_hexdigest(b"".join(pieces[first] for first in sorted(pieces)))
        return ArrayEntry(shape=array.shape, dtype=array.dtype.name, chunk_rows=array.chunk_rows, checksum=checksum)

    def _write_json(self, name: str, value: Any) -> None:
        with writing(self._origin):  # with no indent, since that would take Python's slow encoder
            self._group.file(name).write(0, [json.dumps(value, allow_nan=False).encode()])


def point_arrays(case: Case, part: str) -> dict[str, Any]:
    """The arrays that have one row for each of a part's cells."""
    return {name: array for name, array in case.arrays.items() if name.startswith(part) and "polygon" not in name}


def write_case(case: Case, path: Path, seed: int = 0) -> None:
    """The group `path` appears whole or not at all, and replaces an older one."""
    with LocalFolder(path).replacement() as group:
        CaseWriter(group, str(path)).finish(case, seed)


def description_in(metadata: bytes, origin: str) -> Description | None:
    """Of a group's `zarr.json`. None if the group is not one of ours."""
    try:
        description = json.loads(metadata)["attributes"]
        return description if description.get("format") == FORMAT else None
    except KeyError:
        return None
    except (ValueError, TypeError, AttributeError) as error:
        raise damaged(f"{origin}/zarr.json", f"the metadata cannot be read ({error})") from None


def open_stored_case(path: Path) -> Case | None:
    """The case as it is now, with nothing read but its metadata. None if `path` is not one of our groups."""
    group = LocalFolder(path)
    try:
        metadata = group.file("zarr.json").pinned()
        description = description_in(read_whole(metadata), str(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise damaged(path / "zarr.json", f"the metadata cannot be read ({error})") from None
    if description is None:
        return None
    info = info_from(description, str(path))
    arrays = {name: _pinned_shard(group, name, entry) for name, entry in description["arrays"].items()}
    with metadata.opened():  # raises if the case was replaced meanwhile, and these are another's shards
        return Case(path.stem, str(path), arrays, info, description["checksum"])


def _pinned_shard(group: ByteFolder, name: str, entry: ArrayEntry) -> ChunkedArray:
    shape, dtype = tuple(entry["shape"]), np.dtype(entry["dtype"]).newbyteorder("<")
    file = group.file(shard_name(name, shape))
    try:
        file = file.pinned()
    except OSError:
        raise damaged(file.path, f"the chunks of '{name}' are missing") from None
    if file.size() != shard_size(shape, dtype, entry["chunk_rows"]):
        raise damaged(file.path, f"the chunks of '{name}' are truncated, or were rewritten by another program")
    return ChunkedArray(file, shape, dtype, entry["chunk_rows"], checksum=entry["checksum"])


def is_sealed(case: Case) -> bool:
    """Of a local case: whether no shard has been written to since `prepare` finished it."""
    files = [array.file for array in case.arrays.values()]
    return LocalFolder(Path(case.origin)).is_sealed(files, case.fingerprint)


def verify(case: Case) -> None:
    for name, array in case.arrays.items():
        verify_shard(name, array)
