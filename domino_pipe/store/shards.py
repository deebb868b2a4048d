"""Each array of a case as one Zarr v3 shard: its place, its metadata and its index."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from domino_pipe.store.bytes import CRC_BYTES, damaged
from domino_pipe.store.chunks import ChunkedArray, crc_bytes

CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]
_VERIFIED_BYTES = 1 << 24


def shard_name(name: str, shape: Sequence[int]) -> str:
    return f"{name}/c" + "/0" * len(shape)


def shard_index(array: ChunkedArray) -> bytes:
    """Each chunk's offset and length, which follow the chunks."""
    stride = array.chunk_bytes + CRC_BYTES
    index = np.stack([np.arange(array.chunk_count) * stride, np.full(array.chunk_count, stride)], 1).astype("<u8")
    return index.tobytes() + crc_bytes(index)


def shard_size(shape: Sequence[int], dtype: np.dtype, chunk_rows: int) -> int:
    chunk_bytes = chunk_rows * math.prod(shape[1:]) * dtype.itemsize
    return -(-shape[0] // chunk_rows) * (chunk_bytes + CRC_BYTES + 16) + CRC_BYTES


def verify_shard(array: ChunkedArray) -> None:
    """Reads every byte, and compares it with what `prepare` wrote."""
    found, at_once = xxhash.xxh3_128(), max(_VERIFIED_BYTES // array.chunk_bytes, 1)
    for first in range(0, array.chunk_count, at_once):
        found.update(array.checked_checksums(first, min(at_once, array.chunk_count - first)))
    expected_index = shard_index(array)
    index = bytearray(len(expected_index))
    array.file.read([(array.stored_bytes, [memoryview(index)])])
    if found.hexdigest() != array.checksum or index != expected_index:
        raise damaged(array.file.path, "the array fails its checksum: it has changed since `prepare` wrote it")


def array_metadata(array: ChunkedArray) -> dict[str, Any]:
    inner = {"chunk_shape": [array.chunk_rows, *array.shape[1:]], "codecs": CODECS, "index_codecs": CODECS}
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
