"""A part's rows with further columns: the user's derived keys, and the numbers of surface cells and their patches."""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.table import Block, Columns, PartTable
from domino_pipe.data.derived import Features, derived_values, settings_of
from domino_pipe.data.keys import column_plan
from domino_pipe.errors import DataError
from domino_pipe.kernels.columns import Output

Lookup = Callable[[np.ndarray], np.ndarray]  # from rows of the store to their values


class JoinedRows(Columns):
    """Those of the table's columns that its keys use, followed by the further ones. They are joined as they are read.

    Attributes:
        adds_columns: False if the table has every key itself.
        area_column: The table's own, among these columns.
    """

    def __init__(
        self, case: Case, cache: Cache, table: PartTable, part: str, keys: Collection[str], features: Features
    ) -> None:
        self.case, self.table, self.part = case, table, part
        used = {column for output in table.plan.outputs for column in output.columns}
        self._used = sorted(used if table.area_column is None else used | {table.area_column})
        self.area_column = None if table.area_column is None else self._used.index(table.area_column)
        self.width, self._lookups = len(self._used), list[Lookup]()
        outputs = [own._replace(columns=list(map(self._used.index, own.columns))) for own in table.plan.outputs]
        self.settings = [part, table.settings, self._used, [output.name for output in outputs]]
        for name, feature in features.of(part).items():
            if name in keys:
                values = derived_values(name, feature, case, cache)
                outputs.append(self._added(name, values.shape[1:], lookup_in(values)))
                self.settings.append(settings_of(name, feature, case))
        for name, lookup in _surface_numbers(case).items() if part == "surface" else ():
            if name in keys:
                outputs.append(self._added(name, (), lookup)._replace(is_integer=True))
                self.settings.append(name)
        self.plan, self.adds_columns = column_plan(outputs, keys), bool(self._lookups)

    def walk(self, step: int) -> Iterator[Block]:
        """Each row that can be drawn, once, in blocks of at most `step`."""
        for rows, store_rows in self.table.walk(step):
            further = [lookup(store_rows).reshape(len(rows), -1).view(np.float32) for lookup in self._lookups]
            yield Block(np.concatenate([rows[:, self._used], *further], axis=1), store_rows)

    def _added(self, name: str, shape: tuple[int, ...], lookup: Lookup) -> Output:
        first = self.width
        self.width += math.prod(shape)
        self._lookups.append(lookup)
        return Output(name, shape, range(first, self.width))


def lookup_in(array: Any) -> Lookup:
    """It reads the one range of the array that holds those rows."""
    return lambda rows: array[int(rows.min()) : int(rows.max()) + 1][rows - rows.min()]


def importance_of(case: Case, cache: Cache, part: str, features: Features, rows: np.ndarray) -> np.ndarray:
    """float32 (N,), at those rows of the store, and scaled to a mean of 1."""
    name = features.importance[part]
    array = derived_values(name, features.derived[name], case, cache)
    origin = f"importance: '{name}' of {case.origin}"
    if math.prod(array.shape[1:]) != 1:
        raise DataError(f"{origin} has the shape {array.shape}. Give one number for each row.")
    values = lookup_in(array)(rows).reshape(-1)
    if values.min() < 0 or values.max() == 0:
        raise DataError(f"{origin} runs from {values.min():g} to {values.max():g}. Give positive values.")
    return (values / values.mean(dtype=np.float64)).astype(np.float32)


def _surface_numbers(case: Case) -> dict[str, Lookup]:
    arrays = case.arrays

    def source_rows(rows: np.ndarray) -> np.ndarray:
        polygons = lookup_in(arrays["surface_source_rows"])(rows)
        in_the_file = arrays.get("surface_polygon_source_rows")  # only if the file had polygons that were left out
        return polygons if in_the_file is None else lookup_in(in_the_file)(polygons)

    def patches(rows: np.ndarray) -> np.ndarray:
        has_patches = "surface_part_ids" in arrays
        return (lookup_in(arrays["surface_part_ids"])(rows) if has_patches else 0 * rows).astype(np.int32)

    return {"surface_source_rows": source_rows, "surface_part_ids": patches}
