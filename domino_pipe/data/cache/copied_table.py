"""Joined rows, copied into one file in the order in which samples read them. So further keys cost no further reads."""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np

from domino_pipe.data.cache.entries import EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.joined_rows import JoinedRows, importance_of
from domino_pipe.data.cache.row_cache import joined_spans
from domino_pipe.data.cache.table import Source, Table, law_in, write_law
from domino_pipe.data.derived import Features, settings_of
from domino_pipe.data.keys import column_plan
from domino_pipe.data.sampling.law import Law, area_classes, law_by_area
from domino_pipe.errors import DataError
from domino_pipe.kernels.columns import Output
from domino_pipe.store.chunks import CHUNK_ROWS, Span, read_spans
from domino_pipe.store.external_shuffle import BLOCK_ROWS, ExternalShuffle

WALK_ROWS = 1 << 17
_CLASS_CHUNK_ROWS = 128  # a sample reads a short run from each class
_LEAST_IMPORTANCE = 1e-20  # of the mean. Its inverse, times a sample's size, must fit in float32.


class CopiedTable(Table):
    """With the order and the law of the part's own table, so that a further key changes no sample's rows."""

    def __init__(self, cache: Cache, joined: JoinedRows) -> None:
        self._joined, self.plan, self.width = joined, joined.plan, joined.width
        self.settings, self.area_column = joined.settings, joined.area_column
        self.entry = cache.entry(joined.case.fingerprint, "joined", self.settings, self._copy)
        self._rows = self.entry.arrays["rows"]

    @property
    def drawable(self) -> int:
        return len(self._rows)

    def law(self, k: int) -> Law:
        return self._joined.table.law(k)

    def sources(self) -> list[Source]:
        return [Source(self._rows, range(self.width))]

    def read(self, spans: list[Span]) -> np.ndarray:
        return np.concatenate(read_spans(self._rows, joined_spans(spans)))

    def _copy(self, writer: EntryWriter) -> dict[str, Any]:
        chunk_rows = CHUNK_ROWS if self.area_column is None else _CLASS_CHUNK_ROWS
        write_in_order(writer, self._joined, drawable_rows(self._joined), chunk_rows)
        return {}


class ImportanceTable(CopiedTable):
    """Drawn as a surface is by area, with a derived key in the areas' place. That is its last column."""

    def __init__(
        self, cache: Cache, joined: JoinedRows, keys: Collection[str], features: Features, is_fine: bool
    ) -> None:
        case, part, name = joined.case, joined.part, features.importance[joined.part]
        self._joined, self._cache, self._features, self._is_fine = joined, cache, features, is_fine
        self.width, self.area_column = joined.width + 1, joined.width
        self.plan = column_plan([*joined.plan.outputs, Output(f"{part}_weights", (), [self.area_column])], keys)
        self.settings = [joined.settings, settings_of(name, features.derived[name], case), is_fine]
        self.entry = cache.entry(case.fingerprint, "importance", self.settings, self._copy)
        self._rows = self.entry.arrays["rows"]
        if f"{part}_weights" in keys:
            refuse_zero_importance(joined, name, self.entry.facts["zeros"])

    def law(self, k: int) -> Law:
        fingerprint, measure = self._joined.case.fingerprint, functools.partial(self._measure, k)
        return law_in(self._cache.entry(fingerprint, "measures", [k, self.settings], measure), k)

    def _copy(self, writer: EntryWriter) -> dict[str, Any]:
        joined, rows = self._joined, drawable_rows(self._joined)
        importance = importance_of(joined.case, self._cache, joined.part, self._features, rows)
        count, is_drawn = len(rows), importance > 0
        rows, importance = rows[is_drawn], np.maximum(importance[is_drawn], np.float32(_LEAST_IMPORTANCE))
        classes = area_classes(importance, 1.0, self._is_fine).astype(np.uint8)
        order, sizes = np.argsort(classes, kind="stable"), np.bincount(classes)
        write_in_order(writer, joined, rows[order], _CLASS_CHUNK_ROWS, importance[order])
        return {"class_sizes": sizes[sizes > 0].tolist(), "zeros": count - len(rows)}

    def _measure(self, k: int, writer: EntryWriter) -> dict[str, Any]:
        starts = range(0, self.drawable, WALK_ROWS)
        importance = np.concatenate([self._rows[start : start + WALK_ROWS][:, -1].copy() for start in starts])
        return write_law(writer, law_by_area(importance, self.entry.facts["class_sizes"], k, _CLASS_CHUNK_ROWS))


def refuse_zero_importance(joined: JoinedRows, name: str, zeros: int) -> None:
    if zeros:
        raise DataError(
            f"importance: '{name}' of {joined.case.origin} is 0 at {zeros:,} rows. They are never drawn, so a sum "
            f"weighted by {joined.part}_weights would miss them. Give it a floor, as in np.maximum(values, 0.001), or "
            "leave that key out."
        )


def drawable_rows(joined: JoinedRows) -> np.ndarray:
    """int32: their numbers in the store, in the order of the part's own table."""
    table = joined.table
    spans = [(start, min(start + WALK_ROWS, table.drawable)) for start in range(0, table.drawable, WALK_ROWS)]
    return np.concatenate([table.store_rows(span).astype(np.int32) for span in spans])


def write_in_order(
    writer: EntryWriter, joined: JoinedRows, members: np.ndarray, chunk_rows: int, last: np.ndarray | None = None
) -> None:
    """Writes the array "rows": the rows of the store that `members` names, perhaps more than once, and a `last` column.

    The rows pass through an external shuffle, so memory holds only their numbers.
    """
    places = np.argsort(members, kind="stable").astype(np.int32)
    wanted = members[places]
    writer.declare("rows", (len(members), joined.width + (last is not None)), np.float32, chunk_rows)
    with ExternalShuffle(len(members), {"rows": np.empty((0, joined.width), np.float32)}, writer.folder) as shuffle:
        for rows, store_rows in joined.walk(WALK_ROWS):
            first, end = (np.searchsorted(wanted, store_rows.astype(np.int32), side) for side in ("left", "right"))
            copies = end - first
            among_wanted = np.repeat(end - copies.cumsum(), copies) + np.arange(copies.sum())
            shuffle.add(places[among_wanted], {"rows": rows.repeat(copies, axis=0)})
        for block in range(shuffle.block_count):
            rows, start = shuffle.take(block)["rows"], block * BLOCK_ROWS
            if last is not None:
                rows = np.column_stack([rows, last[start : start + len(rows)]])
            writer.write("rows", start, rows)
