"""The reader of the files that PhysicsNeMo's curator writes. Their cells stay on disk until they are sliced."""

import contextlib
import math
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.cases.case import PARTS
from domino_pipe.errors import DataError, listing
from domino_pipe.geometry.repair import Triangles
from domino_pipe.ingest.checks.arrays import check_cell_count
from domino_pipe.ingest.formats.physicsnemo.curated_files import open_container, reading
from domino_pipe.ingest.lazy_rows import LazyRows
from domino_pipe.ingest.source import Block, Rows, Source
from domino_pipe.runtime.memory import require_memory

DEFAULT_CONDITIONS = {"inlet_velocity": 30.0, "air_density": 1.205}
_ROW_SHAPES: dict[str, dict[str, tuple[int, ...] | None]] = {
    "surface": {"surface_mesh_centers": (3,), "surface_normals": (3,), "surface_areas": (), "surface_fields": None},
    "volume": {"volume_mesh_centers": (3,), "volume_fields": None},
}


def open_curated(path: Path, files: contextlib.ExitStack) -> Source:
    """Its blocks hold all their arrays under the store's names. Those are lazy, and valid until `files` closes."""
    source, origin = Source(), str(path)
    content = open_container(path, files, source.warnings)
    content = {name: value for name, value in content.items() if _is_present(value)}
    source.triangles = Triangles(_whole(content, "stl_coordinates", origin), _whole(content, "stl_faces", origin))
    source.conditions = _conditions(content, origin)
    if "global_params_reference" in content:
        source.references = _numbers(content, "global_params_reference", origin)
    source.blocks = [_block(content, part, origin) for part in PARTS if content.keys() & _ROW_SHAPES[part]]
    if not source.blocks:
        raise DataError(
            f"{origin}: it has neither surface nor volume cells, only: {listing(content, 20)}. Curate it again."
        )
    return source


def _float32_rows(array: Any, row_shape: tuple[int, ...] | None, origin: str) -> Rows:
    """A foreign array as lazy rows of native float32. `row_shape` is None for any number of columns."""
    width = math.prod(array.shape[1:])
    fits = len(array.shape) <= 2 and (row_shape is None or width == math.prod(row_shape))
    if array.dtype.kind not in "fiu" or not fits:
        wanted = "(N, C)" if row_shape is None else ("N", *row_shape)
        raise DataError(f"{origin} is {array.dtype} of shape {array.shape}. Give numbers of shape {wanted}.")
    check_cell_count(array.shape[0], origin)
    shape = (width,) if row_shape is None else row_shape

    def read(start: int, stop: int) -> np.ndarray:
        with reading(origin), np.errstate(over="ignore", invalid="ignore"):
            return np.ascontiguousarray(array[start:stop], np.float32).reshape(stop - start, *shape)

    return LazyRows(array.shape[0], read)


def _is_present(value: Any) -> bool:
    """Writers mark an absent part by leaving it out, by None, or by a 0-d NaN."""
    shape = getattr(value, "shape", ())
    if shape:
        return math.prod(shape) > 0
    is_nan = np.ndim(value) == 0 and np.asarray(value).dtype.kind == "f" and np.isnan(value)
    return value is not None and not is_nan


def _whole(content: dict[str, Any], name: str, origin: str) -> np.ndarray:
    if name not in content:
        raise DataError(
            f"{origin}: '{name}' is absent or empty, so there are no triangles. It has: {listing(content, 20)}. "
            "Curate it again."
        )
    shape = getattr(content[name], "shape", ())
    require_memory(32 * math.prod(shape), f"{origin}: '{name}'", "Check the file's header.")
    with reading(f"{origin}: '{name}'"):
        return np.array(content[name][:] if shape else content[name])


def _numbers(content: dict[str, Any], name: str, origin: str) -> list[float]:
    with reading(f"{origin}: '{name}'"):
        return _whole(content, name, origin).astype(np.float32).reshape(-1).tolist()


def _conditions(content: dict[str, Any], origin: str) -> dict[str, float]:
    values = []
    if "global_params_values" in content:
        values = _numbers(content, "global_params_values", origin)
    elif "stream_velocity" in content:
        values = [_numbers(content, name, origin)[0] for name in ("stream_velocity", "air_density") if name in content]
    names = [*DEFAULT_CONDITIONS, *(f"parameter_{place}" for place in range(2, len(values)))]
    return dict(zip(names, values, strict=False))


def _block(content: dict[str, Any], part: str, origin: str) -> Block:
    shapes = _ROW_SHAPES[part]
    present = [name for name in shapes if name in content]
    arrays: dict[str, Rows] = {}
    for name, row_shape in shapes.items():
        if name.endswith("fields") and name not in present:
            continue
        array = np.asarray(content[name]) if isinstance(content.get(name), list) else content.get(name)
        if not getattr(array, "shape", ()):
            raise DataError(f"{origin}: it has {listing(present)}, but no rows of '{name}'. Curate it again.")
        arrays[name] = _float32_rows(array, row_shape, f"{origin}: '{name}'")
    if len({len(array) for array in arrays.values()}) > 1:
        counts = listing(f"'{name}' has {len(array)}" for name, array in arrays.items())
        raise DataError(
            f"{origin}: the row counts differ: {counts}. Curate it again, with fields and coordinates from one mesh."
        )
    return Block(part, arrays=arrays)
