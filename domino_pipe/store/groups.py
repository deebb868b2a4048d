"""The case store: one sharded Zarr v3 group a case. docs/store.md defines the format."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from domino_pipe.cases.case import PARTS, Case, CaseInfo, condition_column
from domino_pipe.runtime.profiling import profile
from domino_pipe.store.bytes import ByteFolder, damaged, read_whole
from domino_pipe.store.chunks import CHUNK_ROWS, CRC_BYTES, ChunkedArray, crc_bytes
from domino_pipe.store.description import FORMAT, ArrayEntry, describe, info_from
from domino_pipe.store.local import LocalFolder
from domino_pipe.store.shards import array_metadata, shard, shard_index, shard_size
from domino_pipe.store.shuffling import write_shuffled


class _GroupWriter:
    """An ArraySink."""

    def __init__(self, group: ByteFolder) -> None:
        self._group, self.folder = group, group.scratch
        self.arrays: dict[str, ChunkedArray] = {}
        self._checksums: dict[str, list[bytes]] = {}

    def declare(self, name: str, shape: tuple[int, ...], dtype: Any) -> None:
        # Only per-cell and per-vertex arrays are read in runs; the others are read whole.
        chunk_rows = min(CHUNK_ROWS * (1 if len(shape) > 1 else 8), shape[0])
        self.arrays[name] = shard(self._group, name, shape, dtype, chunk_rows)
        self._checksums[name] = []
        self._write_json(f"{name}/zarr.json", array_metadata(self.arrays[name]))

    def write(self, name: str, first_row: int, rows: np.ndarray) -> None:
        self._checksums[name].append(self.arrays[name].write(first_row, rows))

    def finish(self, info: CaseInfo) -> None:
        entries = {}
        for name, array in self.arrays.items():
            array.file.write(array.stored_bytes, [shard_index(array)])
            checksum = xxhash.xxh3_128_hexdigest(b"".join(self._checksums[name]))
            entries[name] = ArrayEntry(
                shape=array.shape, dtype=array.dtype.name, chunk_rows=array.chunk_rows, checksum=checksum
            )
        description = describe(info, entries)
        self._write_json("zarr.json", {"zarr_format": 3, "node_type": "group", "attributes": description})
        self._group.seal([array.file for array in self.arrays.values()], description["checksum"])

    def _write_json(self, name: str, value: Any) -> None:
        self._group.file(name).write(0, [json.dumps(value, indent=1, allow_nan=False).encode()])


def point_arrays(case: Case, part: str) -> dict[str, Any]:
    """The arrays that have one row for each of a part's cells."""
    return {name: array for name, array in case.arrays.items() if name.startswith(part) and "polygon" not in name}


@profile
def write_case(case: Case, path: Path, seed: int = 0) -> None:
    """Shuffles the case's rows into the group `path`, which appears whole or not at all, and replaces an older one."""
    with LocalFolder(path).replacement() as group:
        writer = _GroupWriter(group)
        for part in filter(case.rows, PARTS):
            write_shuffled(writer, part, point_arrays(case, part), case.info, seed)
        rest = {name: array for name, array in case.arrays.items() if name not in writer.arrays}
        rest["global_params_values"] = condition_column(case.info.conditions)
        rest["global_params_reference"] = condition_column(case.info.references)
        for name, array in rest.items():
            writer.declare(name, array.shape, array.dtype)
            writer.write(name, 0, array)
        writer.finish(case.info)


def open_stored_case(path: Path) -> Case | None:
    """The case as it is now, with nothing read but its metadata. None if `path` is not one of our groups."""
    group = LocalFolder(path)
    try:
        metadata = group.file("zarr.json").pinned()
        description = json.loads(read_whole(metadata))["attributes"]
    except (FileNotFoundError, NotADirectoryError, KeyError):
        return None
    except (OSError, ValueError, TypeError) as error:
        raise damaged(path / "zarr.json", f"the metadata cannot be read ({error})") from None
    if description.get("format") != FORMAT:
        return None
    info = info_from(description, str(path))
    arrays = {name: _pinned_shard(group, name, entry) for name, entry in description["arrays"].items()}
    with metadata.opened():  # raises if the case was replaced meanwhile, and these are another's shards
        return Case(path.stem, str(path), arrays, info, description["checksum"])


def _pinned_shard(group: ByteFolder, name: str, entry: ArrayEntry) -> ChunkedArray:
    array = shard(group, name, entry["shape"], entry["dtype"], entry["chunk_rows"])
    try:
        file = array.file.pinned()
    except OSError:
        raise damaged(array.file.path, f"the chunks of '{name}' are missing") from None
    if file.size() != shard_size(array):
        raise damaged(file.path, f"the chunks of '{name}' are truncated, or were rewritten by another program")
    return dataclasses.replace(array, file=file, checksum=entry["checksum"])


def is_sealed(case: Case) -> bool:
    """Whether no shard has been written to since `prepare` finished it."""
    files = [array.file for array in case.arrays.values()]
    return LocalFolder(Path(case.origin)).is_sealed(files, case.fingerprint)


def verify(case: Case) -> None:
    """Reads every byte, and compares it with what `prepare` wrote."""
    for name, array in case.arrays.items():
        found, expected_index = xxhash.xxh3_128(), shard_index(array)
        chunk, checksum = np.empty(array.chunk_bytes, np.uint8), bytearray(CRC_BYTES)
        index = bytearray(len(expected_index))
        with array.file.opened() as read:
            for number in range(array.chunk_count):
                read(number * (array.chunk_bytes + CRC_BYTES), [chunk, checksum])
                if crc_bytes(chunk) != checksum:
                    raise damaged(array.file.path, f"chunk {number} of '{name}' fails its checksum")
                found.update(checksum)
            read(array.stored_bytes, [index])
        if found.hexdigest() != array.checksum or index != expected_index:
            raise damaged(array.file.path, f"'{name}' fails its checksum: it has changed since `prepare` wrote it")
