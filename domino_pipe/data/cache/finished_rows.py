"""A table's rows as a sample holds them, scaled and key by key, so that a large sample is read straight into place.

They double the room that those columns take. So they are kept only where they pay: for large samples with equal
chances, when the cache is filled ahead, and if the case's cache then stays within twice its size in the store.
"""

import functools
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.data.cache.entries import Entry, EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.table import Table
from domino_pipe.kernels.cpu.gather import gather_columns

FINISHED_FROM = 1 << 15  # points. Fewer are scaled in a tenth of a millisecond.
MOST_CACHE_TO_STORE = 2.0
_CHUNK_ROWS, _BLOCK_ROWS = 2048, 1 << 18


def finished_rows(case: Case, cache: Cache, table: Table, picks: int, build: bool = False) -> Entry | None:
    """Its arrays are named by their keys. Without `build`, it is None unless the cache has it already."""
    if picks < FINISHED_FROM or table.area_column is not None or case.is_remote:
        return None
    plan = table.plan
    settings = [table.settings, [output.name for output in plan.outputs], plan.layout.tolist(), plan.affine.tolist()]
    if not cache.has(case.fingerprint, "finished", settings):
        store_bytes = sum(getattr(array, "stored_bytes", 0) for array in case.arrays.values())
        wanted_bytes = 4 * table.drawable * len(plan.layout)
        if not build or cache.bytes_of(case.fingerprint) + wanted_bytes > MOST_CACHE_TO_STORE * store_bytes:
            return None
    return cache.entry(case.fingerprint, "finished", settings, functools.partial(_build, table))


def _build(table: Table, writer: EntryWriter) -> dict[str, Any]:
    for output in table.plan.outputs:
        writer.declare(output.name, (table.drawable, *output.shape), output.dtype, _CHUNK_ROWS)
    for start in range(0, table.drawable, _BLOCK_ROWS):
        rows = table.read([(start, min(start + _BLOCK_ROWS, table.drawable))])
        arrays = [np.empty((len(rows), *output.shape), output.dtype) for output in table.plan.outputs]
        gather_columns(table.segments, rows, np.arange(len(rows), dtype=np.int32), arrays)
        for output, array in zip(table.plan.outputs, arrays, strict=True):
            writer.write(output.name, start, array)
    return {}
