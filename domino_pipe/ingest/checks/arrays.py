"""Checks that the arrays of any source are well formed, finite, and in one place with the geometry."""

from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.config.limits import MAX_CELLS, MAX_COORDINATE
from domino_pipe.errors import DataError
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.ingest.lazy_rows import LazyRows, mapped
from domino_pipe.ingest.source import Rows
from domino_pipe.store.external_shuffle import BLOCK_ROWS

_LARGEST_FIELD = 1e30


def check_cell_count(count: int, origin: str) -> None:
    if count > MAX_CELLS:
        raise DataError(
            f"{origin}: {count:,} cells are over the limit of {MAX_CELLS:,}. Check the file's header, "
            "or split the case."
        )


def checked_cells(mesh: Any, origin: str) -> Polygons:
    """Polygons, or solid cells in their form, once it is safe for a kernel to follow their numbers."""
    points, offsets, corners = mesh
    is_ordered = offsets[0] == 0 and offsets[-1] <= len(corners) and (offsets[1:] >= offsets[:-1]).all()
    if not is_ordered or not len(corners) or corners.min() < 0 or corners.max() >= len(points):
        raise DataError(f"{origin}: its cells name points out of range, so it is corrupt. Export it again.")
    return mesh


def checked_columns(values: Any, count: int, name: str, origin: str) -> Any:
    """Rows of numbers as (count, C). Lazy ones stay lazy."""
    dtype = values[:1].dtype
    if len(values) != count or dtype.kind not in "fiub":
        raise DataError(
            f"{origin}: '{name}' has {len(values)} rows of {dtype} for {count} cells or points. Export it again."
        )
    if isinstance(values, np.ndarray):
        return values.reshape(count, -1)
    return mapped(lambda rows: rows.reshape(len(rows), -1), values)


def _invalid_rows(name: str, rows: np.ndarray) -> np.ndarray | None:
    """A mask (N,) of the rows that hold NaN, infinity or an impossibly large value. None if all are valid."""
    limit = MAX_COORDINATE if name.endswith("centers") else _LARGEST_FIELD
    low = 0 if name.endswith("areas") else -limit
    if rows.dtype.kind != "f" or "extra" in name or (rows.min() >= low and rows.max() <= limit):
        return None
    return np.logical_not(((rows >= low) & (rows <= limit)).reshape(len(rows), -1).all(axis=1))


def valid_rows(arrays: dict[str, Rows], origin: str) -> np.ndarray | None:
    """A mask (N,) of the rows without NaN or infinity, or None for all of them."""
    keep = np.ones(len(next(iter(arrays.values()))), bool)
    for name, array in arrays.items():
        for start in range(0, len(array), BLOCK_ROWS):
            if (invalid := _invalid_rows(name, array[start : start + BLOCK_ROWS])) is not None:
                keep[start : start + BLOCK_ROWS] &= ~invalid
    if not keep.any():
        raise DataError(f"{origin}: every row holds NaN or infinity. Mend the source.")
    return None if keep.all() else keep


def checked_rows(array: Rows, name: str, origin: str, section: str | None) -> LazyRows:
    """The same rows, of which an invalid one is refused as it is read."""

    def read(start: int, stop: int) -> np.ndarray:
        rows = array[start:stop]
        invalid = _invalid_rows(name, rows)
        if invalid is not None:
            option = f", or set {section}.drop_invalid_rows=true to drop and count such rows" if section else ""
            raise DataError(
                f"{origin}: '{name}' holds NaN, infinity or an impossible value, first in row "
                f"{start + int(invalid.argmax())}. Mend the source{option}."
            )
        return rows

    return LazyRows(len(array), read)


def check_same_place(case: Case, part: str, low: np.ndarray, high: np.ndarray, whole: bool) -> None:
    """Refuses a geometry that is in other units than the cells, or in another place.

    `low` and `high` (3,) bound the cells, and D is the diagonal of the geometry's bounding box. A surface may reach
    0.05 D beyond that box if it is `whole` (it has polygons), and 0.25 D otherwise. A volume must come within D of it.
    With 32 cells or more, their diagonal must be at least D / 8, and for a volume at most 900 D.
    """
    body_low, body_high = np.array(case.info.geometry["bounds"])
    body, cells = np.linalg.norm(body_high - body_low), np.linalg.norm(high - low)
    if part == "surface":
        margin = body * (0.05 if whole else 0.25)
        apart = (low < body_low - margin).any() or (high > body_high + margin).any()
    else:
        apart = (high < body_low - body).any() or (low > body_high + body).any()
    # The extent of a handful of cells says nothing.
    mismatch = case.rows(part) >= 32 and (cells < body / 8 or (part == "volume" and cells > body * 900))
    if apart or mismatch:
        raise DataError(
            f"{case.origin}: the STL spans {_span(body_low, body_high)}, but the {part} cells span {_span(low, high)}, "
            "so they are in other units (millimetres and metres?) or in other places. Use the STL that was solved; for "
            "raw files, set raw.geometry_scale=0.001 for an STL in millimetres, or choose the body's patches with "
            "raw.patches."
        )


def _span(*corners: np.ndarray) -> str:
    return " to ".join(str([float(f"{x:.4g}") for x in corner]) for corner in corners)
