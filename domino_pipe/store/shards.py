"""Each array of a case as one Zarr v3 shard: its place, its metadata and its index."""

from typing import Any

import numpy as np

from domino_pipe.store.bytes import ByteFolder
from domino_pipe.store.chunks import CRC_BYTES, ChunkedArray, crc_bytes


def shard(folder: ByteFolder, name: str, shape: tuple[int, ...], dtype: Any, chunk_rows: int) -> ChunkedArray:
    file = folder.file(f"{name}/c" + "/0" * len(shape))
    return ChunkedArray(file, tuple(shape), np.dtype(dtype).newbyteorder("<"), chunk_rows)


def shard_index(array: ChunkedArray) -> bytes:
    """Each chunk's offset and length, which follow the chunks."""
    stride = array.chunk_bytes + CRC_BYTES
    index = np.stack([np.arange(array.chunk_count) * stride, np.full(array.chunk_count, stride)], 1).astype("<u8")
    return index.tobytes() + crc_bytes(index)


def shard_size(array: ChunkedArray) -> int:
    return array.stored_bytes + 16 * array.chunk_count + CRC_BYTES


def array_metadata(array: ChunkedArray) -> dict[str, Any]:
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
