"""The case store: one sharded Zarr v3 group a case. docs/store.md defines the format."""

import json
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from domino_pipe.cases.case import PARTS, Case, CaseInfo, condition_column
from domino_pipe.runtime.files import flush_to_disk, remove, temporary_name, writing
from domino_pipe.runtime.profiling import profile
from domino_pipe.store.chunks import CHUNK_ROWS, CRC_BYTES, ChunkedArray, crc_bytes, damaged, write_chunks
from domino_pipe.store.description import FORMAT, ArrayEntry, describe, info_from
from domino_pipe.store.shuffling import write_shuffled

_SEAL_PERIOD = 256


def _shard(group: Path, name: str, shape: tuple[int, ...], dtype: Any, chunk_rows: int) -> ChunkedArray:
    path = group.joinpath(name, "c", *["0"] * len(shape))
    return ChunkedArray(str(path), tuple(shape), np.dtype(dtype).newbyteorder("<"), chunk_rows)


class _GroupWriter:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.arrays: dict[str, ChunkedArray] = {}
        self._checksums: dict[str, list[bytes]] = {}

    def declare(self, name: str, shape: tuple[int, ...], dtype: Any) -> None:
        # Only per-cell and per-vertex arrays are read in runs; the others are read whole.
        chunk_rows = min(CHUNK_ROWS * (1 if len(shape) > 1 else 8), shape[0])
        array = self.arrays[name] = _shard(self.folder, name, shape, dtype, chunk_rows)
        self._checksums[name] = []
        Path(array.path).parent.mkdir(parents=True)
        (self.folder / name / "zarr.json").write_text(json.dumps(_array_metadata(array), indent=1))

    def write(self, name: str, first_row: int, rows: np.ndarray) -> None:
        array = self.arrays[name]
        descriptor = os.open(array.path, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            self._checksums[name] += write_chunks(descriptor, array, first_row, rows)
            if hasattr(os, "posix_fadvise"):  # starts the write-back now, so that the final fsync finds little to do
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        finally:
            os.close(descriptor)

    def finish(self, info: CaseInfo) -> None:
        manifest: dict[str, ArrayEntry] = {}
        for name, array in self.arrays.items():
            with Path(array.path).open("ab") as file:
                file.write(_shard_index(array))
            manifest[name] = {
                "shape": array.shape,
                "dtype": array.dtype.name,
                "chunk_rows": array.chunk_rows,
                "checksum": xxhash.xxh3_128_hexdigest(b"".join(self._checksums[name])),
            }
        attributes = describe(info, manifest)
        group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        (self.folder / "zarr.json").write_text(json.dumps(group, indent=1, allow_nan=False))
        now = int(time.time())
        seal = now - (now - _seal_phase(attributes["checksum"])) % _SEAL_PERIOD
        for array in self.arrays.values():
            os.utime(array.path, (seal, seal))
        for path in self.folder.rglob("*"):
            if path.is_file():
                flush_to_disk(path)


def _shard_index(array: ChunkedArray) -> bytes:
    stride = array.chunk_bytes + CRC_BYTES
    index = np.stack([np.arange(array.chunk_count) * stride, np.full(array.chunk_count, stride)], 1).astype("<u8")
    return index.tobytes() + crc_bytes(index)


def _array_metadata(array: ChunkedArray) -> dict[str, Any]:
    codecs = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]
    inner = {"chunk_shape": [array.chunk_rows, *array.shape[1:]], "codecs": codecs, "index_codecs": codecs}
    shard_shape = [array.chunk_rows * array.chunk_count, *array.shape[1:]]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": array.shape,
        "data_type": array.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": shard_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": 0,
        "codecs": [{"name": "sharding_indexed", "configuration": {**inner, "index_location": "end"}}],
        "attributes": {},
    }


def _seal_phase(checksum: str) -> int:
    return int(checksum[:8], 16) % _SEAL_PERIOD


def point_arrays(case: Case, part: str) -> dict[str, Any]:
    """The arrays that have one row for each of a part's cells."""
    return {name: array for name, array in case.arrays.items() if name.startswith(part) and "polygon" not in name}


@profile
def write_case(case: Case, path: Path, seed: int = 0) -> None:
    """Shuffles the case's rows into the group `path`, which appears whole or not at all, and replaces an older one."""
    temporary, older = temporary_name(path).with_suffix(".tmp"), temporary_name(path).with_suffix(".old")
    try:
        with writing(path):
            temporary.mkdir(parents=True)
            writer = _GroupWriter(temporary)
            for part in PARTS:
                if case.rows(part):
                    write_shuffled(writer, part, point_arrays(case, part), case.info, seed)
            rest = {name: array for name, array in case.arrays.items() if name not in writer.arrays}
            rest["global_params_values"] = condition_column(case.info.conditions)
            rest["global_params_reference"] = condition_column(case.info.references)
            for name, array in rest.items():
                writer.declare(name, array.shape, array.dtype)
                writer.write(name, 0, array)
            writer.finish(case.info)
            if path.exists():
                path.rename(older)
            temporary.rename(path)
    finally:
        if older.exists() and not path.exists():
            older.rename(path)
        remove(temporary)
        remove(older)


def open_stored_case(path: Path) -> Case | None:
    """The case, with nothing read but its metadata. None if `path` is not one of our groups."""
    try:
        attributes = json.loads((path / "zarr.json").read_text())["attributes"]
    except (FileNotFoundError, NotADirectoryError, KeyError):
        return None
    except (OSError, ValueError, TypeError) as error:
        raise damaged(path / "zarr.json", f"the metadata cannot be read ({error})") from None
    if attributes.get("format") != FORMAT:
        return None
    info = info_from(attributes, str(path))
    manifest = attributes["arrays"]
    arrays = {
        name: _shard(path, name, item["shape"], item["dtype"], item["chunk_rows"]) for name, item in manifest.items()
    }
    return Case(path.stem, str(path), arrays, info, attributes["checksum"])


def _shard_times(case: Case) -> set[int]:
    """Refuses a shard that is missing or of the wrong size."""
    times = set()
    for name, array in case.arrays.items():
        try:
            status = Path(array.path).stat()
        except OSError:
            raise damaged(array.path, f"the chunks of '{name}' are missing") from None
        if status.st_size != array.stored_bytes + 16 * array.chunk_count + CRC_BYTES:
            raise damaged(array.path, f"the chunks of '{name}' are truncated, or were rewritten by another program")
        times.add(status.st_mtime_ns)
    return times


def is_sealed(case: Case) -> bool:
    """Whether the shards still carry the one timestamp that `prepare` gave them, so that none has been rewritten."""
    times = _shard_times(case)
    return len(times) == 1 and times.pop() % (_SEAL_PERIOD * 10**9) == _seal_phase(case.fingerprint) * 10**9


def verify(case: Case) -> None:
    """Reads every byte, and compares it with what `prepare` wrote."""
    _shard_times(case)
    manifest = json.loads(Path(case.origin, "zarr.json").read_text())["attributes"]["arrays"]
    for name, array in case.arrays.items():
        found, stride = xxhash.xxh3_128(), array.chunk_bytes + CRC_BYTES
        with Path(array.path).open("rb", buffering=1 << 22) as file:
            for number in range(array.chunk_count):
                chunk = file.read(stride)
                if crc_bytes(chunk[:-CRC_BYTES]) != chunk[-CRC_BYTES:]:
                    raise damaged(array.path, f"chunk {number} of '{name}' fails its checksum")
                found.update(chunk[-CRC_BYTES:])
            if found.hexdigest() != manifest[name]["checksum"] or file.read() != _shard_index(array):
                raise damaged(array.path, f"'{name}' fails its checksum: it has changed since `prepare` wrote it")
