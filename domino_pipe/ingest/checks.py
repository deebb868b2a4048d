"""Checks that raw and curated cases share."""

from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.config.limits import MAX_CELLS, MAX_COORDINATE
from domino_pipe.errors import DataError
from domino_pipe.store.shuffling import PIECE_ROWS

_LARGEST_FIELD = 1e30


def check_cell_count(count: int, origin: str) -> None:
    if count > MAX_CELLS:
        raise DataError(
            f"{origin}: {count:,} cells are over the limit of {MAX_CELLS:,}. Check the file's header, "
            "or split the case."
        )


def invalid_rows(name: str, rows: np.ndarray) -> np.ndarray | None:
    """A mask (N,) of the rows that hold NaN, infinity or an absurd value. None if all are sound."""
    limit = MAX_COORDINATE if name.endswith("centers") else _LARGEST_FIELD
    low = 0 if name.endswith("areas") else -limit
    if rows.dtype.kind != "f" or "extra" in name or (rows.min() >= low and rows.max() <= limit):
        return None
    return np.logical_not(((rows >= low) & (rows <= limit)).reshape(len(rows), -1).all(axis=1))


def invalid_rows_error(origin: str, name: str, first: int, option: str) -> DataError:
    return DataError(
        f"{origin}: '{name}' holds NaN, infinity or an impossible value, first in row {first}. Mend the source, or set "
        f"{option}.drop_invalid_rows=true to drop and count such rows."
    )


def valid_rows(arrays: dict[str, Any], origin: str, drop: bool, option: str) -> np.ndarray | None:
    """A mask (N,) of the rows to keep, or None for all of them. Without `drop`, an invalid row is refused."""
    keep = None
    for name, array in arrays.items():
        for start in range(0, len(array), PIECE_ROWS):
            invalid = invalid_rows(name, array[start : start + PIECE_ROWS])
            if invalid is not None and not drop:
                raise invalid_rows_error(origin, name, start + int(invalid.argmax()), option)
            if invalid is not None:
                keep = np.ones(len(array), bool) if keep is None else keep
                keep[start : start + PIECE_ROWS] &= ~invalid
    if keep is not None and not keep.any():
        raise DataError(f"{origin}: every row holds NaN or infinity. Mend the source.")
    return keep


def check_same_place(case: Case, part: str, low: np.ndarray, high: np.ndarray, whole: bool) -> None:
    """Refuses a geometry in other units than its cells, or away from them. `whole`: the cells cover the body."""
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
        spans = [
            " to ".join(str([float(f"{x:.4g}") for x in corner]) for corner in box)
            for box in ((body_low, body_high), (low, high))
        ]
        raise DataError(
            f"{case.origin}: the STL spans {spans[0]}, but the {part} cells span {spans[1]}, "
            "so they are in other units "
            "(millimetres and metres?) or in other places. Use the STL that was solved; for raw files, set "
            "raw.geometry_scale=0.001 for an STL in millimetres, or choose the body's patches with raw.patches."
        )
