"""A case's volume cells inside the box, as one table: centre (3), wall distance, wall offset (3), fields, source row.

All but the centre are left out where no key needs them.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.data.cache.entries import EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.table import Crop, PartTable, Source, first_places
from domino_pipe.data.cache.walls import Wall
from domino_pipe.data.cases.targets import stored_columns
from domino_pipe.data.keys import column_plan
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import DataError
from domino_pipe.kernels.columns import Output
from domino_pipe.kernels.cpu.gather import rows_inside
from domino_pipe.kernels.cpu.jit import frozen, kernel
from domino_pipe.runtime.buffers import empty
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import parallel_ranges
from domino_pipe.store.chunks import CHUNK_ROWS, Span, prefetch_spans, read_spans

_BLOCK_ROWS, _SCAN_ROWS = 256, 1 << 18
WALL_KEYS = frozenset({"sdf_nodes", "pos_volume_closest"})


def _nothing_inside(case: Case, box: Any) -> DataError:
    extent = case.info.moments.get("volume_mesh_centers")
    where = ""
    if extent:
        where = f" They span {np.round(extent['min'], 3).tolist()} to {np.round(extent['max'], 3).tolist()}."
    return DataError(
        f"{case.origin}: none of 'volume_mesh_centers' lies inside the volume box {box}.{where} Correct "
        "data.volume_box, or the case's units."
    )


class VolumeTable(PartTable):
    """Rows keep the store's order. Centres and fields are read from the store; only the wall columns are cached."""

    def __init__(
        self, case: Case, cache: Cache, normalization: Normalization, keys: Collection[str], wall: Wall
    ) -> None:
        self._centers, self._all_fields = case.arrays["volume_mesh_centers"], case.arrays.get("volume_fields")
        self._fields = self._all_fields if "volume_fields" in keys else None
        self._wall = wall if WALL_KEYS & set(keys) else None
        self._box = np.array(normalization.volume_box, np.float32)
        index = cache.entry(case.fingerprint, "inside", normalization.volume_box, self._scan)
        self._marks = index.arrays["marks"]
        self.count = index.facts["count"]
        if not self.count:
            raise _nothing_inside(case, normalization.volume_box)
        self.crop = Crop(self._box, self._marks, _BLOCK_ROWS) if self.count < len(self._centers) else None
        self._source_rows = case.arrays["volume_source_rows"] if "volume_source_rows" in keys else None
        fields_at = 3 if self._wall is None else 7
        self._field_columns = range(fields_at, fields_at + (0 if self._fields is None else self._fields.shape[1]))
        self.width = self._field_columns.stop + (self._source_rows is not None)
        self.settings = [*wall.settings, case.info.columns.get("volume_fields")]
        self._wall_rows = cache.row_cache(case.fingerprint, "walls", wall.settings, (self.count, 4), _BLOCK_ROWS)

        shift, scale = normalization.terms("volume_mesh_centers")
        outputs = [
            Output("volume_mesh_centers", (3,), range(3), shift, scale),
            Output("sdf_nodes", (1,), [3]),
            Output("pos_volume_closest", (3,), range(4, 7)),
            Output("pos_volume_center_of_mass", (3,), range(3), case.info.geometry["centroid"], scale),
        ]
        if self._fields is not None:
            columns = self._field_columns
            outputs.append(Output("volume_fields", (len(columns),), columns, *normalization.terms("volume_fields")))
        outputs.append(Output("volume_source_rows", (), [self.width - 1], is_integer=True))
        self.plan = column_plan(outputs, keys)

    @property
    def drawable(self) -> int:
        return self.count

    def sources(self) -> list[Source]:
        sources = [Source(self._centers, range(3))]
        if self._wall is not None:
            sources.append(Source(self._wall_rows.array, range(3, 7), is_cropped=True))
        if self._fields is not None:
            sources += [Source(*own) for own in stored_columns(self._fields, self._field_columns)]
        if self._source_rows is not None:
            sources.append(Source(self._source_rows, [self.width - 1]))
        return sources

    def prefetch(self, spans: list[Span]) -> None:
        regions = self._regions(spans)
        for array in (self._centers, self._fields, self._source_rows):
            prefetch_spans(array, regions)

    @profile
    def read(self, spans: list[Span]) -> np.ndarray:
        *firsts, count = first_places(spans)
        table = empty((count, self.width))
        regions, centers, places = self._locate(spans)
        blocks = [(0, centers, places)]
        if self._wall is not None:
            counting = [np.arange(len(rows), dtype=np.int32) for rows in places]
            blocks.append((3, self._wall_rows.read(spans, self._wall_offsets), counting))
        if self._fields is not None:
            blocks.append((self._field_columns.start, read_spans(self._fields, regions), places))
        if self._source_rows is not None:
            numbers = [own.view(np.float32)[:, None] for own in read_spans(self._source_rows, regions)]
            blocks.append((self.width - 1, numbers, places))
        for first_column, arrays, picks in blocks:
            for first, array, rows in zip(firsts, arrays, picks, strict=True):
                _copy_rows(frozen(array), rows, table[first:], first_column)
        return table

    def fill(self, span: Span) -> None:
        if self._wall is not None:
            self._wall_rows.read([span], self._wall_offsets)

    def store_rows(self, span: Span) -> np.ndarray:
        regions, _, places = self._locate([span])
        return regions[0][0] + places[0].astype(np.int64)

    def true_fields(self, span: Span) -> np.ndarray:
        rows = self.store_rows(span)
        return self._all_fields[rows[0] : rows[-1] + 1][rows - rows[0]]  # type: ignore[index]

    def _wall_offsets(self, spans: list[Span]) -> np.ndarray:
        _, centers, places = self._locate(spans)
        points = [region.take(rows, axis=0) for region, rows in zip(centers, places, strict=True)]
        assert self._wall is not None
        return self._wall.offsets(np.concatenate(points))

    def _regions(self, spans: list[Span]) -> list[Span]:
        """For each span of the table, the span of the store that holds its rows, among rows outside the box."""
        if self.crop is None:
            return spans
        blocks = [(start // _BLOCK_ROWS, -(-stop // _BLOCK_ROWS) + 1) for start, stop in spans]
        return [(int(marks[0]), int(marks[-1])) for marks in read_spans(self._marks, blocks)]

    def _locate(self, spans: list[Span]) -> tuple[list[Span], list[np.ndarray], list[np.ndarray]]:
        """For each span: the region of the store that holds it, that region's centres, and its places among them."""
        regions = self._regions(spans)
        centers = read_spans(self._centers, regions)
        if self.crop is None:
            return spans, centers, [np.arange(stop - start, dtype=np.int32) for start, stop in spans]
        places = [
            rows_inside(frozen(region), self._box)[start % _BLOCK_ROWS :][: stop - start]
            for region, (start, stop) in zip(centers, spans, strict=True)
        ]
        return regions, centers, places

    @profile
    def _scan(self, writer: EntryWriter) -> dict[str, Any]:
        """Counts the rows inside the box. `marks` has the store's row at which each block of them begins."""
        marks, count, total = [], 0, len(self._centers)
        for first in range(0, total, 16 * _SCAN_ROWS):
            for rows in self._rows_inside(first, min(first + 16 * _SCAN_ROWS, total)):
                marks.append(rows[-count % _BLOCK_ROWS :: _BLOCK_ROWS].astype(np.int32))
                count += len(rows)
        writer.add("marks", np.concatenate([*marks, np.array([total], np.int32)]), CHUNK_ROWS // 2)
        return {"count": count}

    def _rows_inside(self, first: int, last: int) -> list[np.ndarray]:
        """In pieces, which are found on all threads."""
        found = {}

        def scan(start: int, stop: int) -> None:
            centers = self._centers[first + start : first + stop]
            found[start] = first + start + rows_inside(frozen(centers), self._box)

        parallel_ranges(scan, last - first, _SCAN_ROWS)
        return [found[start] for start in sorted(found)]


@kernel
def _copy_rows(source: Any, rows: Any, table: Any, first_column: int) -> None:
    """table[i, first_column + j] = source[rows[i], j]."""
    for i in range(len(rows)):
        for column in range(source.shape[1]):
            table[i, np.uint64(first_column + column)] = source[np.uint64(rows[i]), column]
