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
# For xarray. An array's rows are named by the first of these starts that its name has, and its units by its ending.
_ROWS = {
    "stl_coordinates": "vertex",
    "stl_faces": "triangle_corner",
    "stl_": "triangle",
    "surface_polygon_points": "surface_point",
    "surface_polygon_offsets": "polygon_offset",
    "surface_polygon_corners": "polygon_corner",
    "surface_polygon_": "polygon",
    "surface_": "surface_cell",
    "volume_": "volume_cell",
    "global_params_": "condition",
}
_UNITS = {"_coordinates": "m", "_centers": "m", "_points": "m", "_areas": "m2", "_normals": "1"}
_UNITS |= {"surface_fields": "1", "volume_fields": "1"}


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


def array_metadata(name: str, array: ChunkedArray, columns: Sequence[str] | None) -> dict[str, Any]:
    inner = {"chunk_shape": [array.chunk_rows, *array.shape[1:]], "codecs": CODECS, "index_codecs": CODECS}
    units = next((own for ending, own in _UNITS.items() if name.endswith(ending)), None)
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
        "dimension_names": _dimensions(name, len(array.shape)),
        "attributes": {key: value for key, value in {"units": units, "columns": columns}.items() if value},
    }


def _dimensions(name: str, count: int) -> list[str]:
    rows = next((own for start, own in _ROWS.items() if name.startswith(start)), f"{name}_row")
    is_vector = name.endswith(("_coordinates", "_centers", "_points", "_normals"))
    columns = "xyz" if is_vector else "value" if rows == "condition" else name.removesuffix("s")
    return [rows, columns][:count]
