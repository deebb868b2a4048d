"""A case's volume cells inside the box, as one table: centre (3), wall distance, wall offset (3), fields.

The wall's columns and the fields are left out where no key needs them.
"""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.data.batch import column_plan
from domino_pipe.data.cache.entries import EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.skin import geometry_key
from domino_pipe.data.cache.walls import Wall
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.sampling.systematic import Draw, volume_draw
from domino_pipe.data.sampling.windows import Window, first_places, uniform_window
from domino_pipe.errors import DataError
from domino_pipe.kernels.columns import Output
from domino_pipe.kernels.cpu.jit import frozen, kernel
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import parallel_ranges
from domino_pipe.store.chunks import CHUNK_ROWS, Span, prefetch_spans, read_spans

_BLOCK_ROWS, _SCAN_ROWS = 256, 1 << 18
WALL_KEYS = frozenset({"sdf_nodes", "pos_volume_closest"})


@kernel
def rows_inside(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    """The rows of points (N, 3) that lie strictly inside box (2, 3)."""
    (x0, y0, z0), (x1, y1, z1) = box[0], box[1]
    flat, inside = np.ascontiguousarray(points).reshape(-1), np.empty(len(points), np.uint8)
    for i in range(len(points)):  # a loop of its own, which the compiler vectorises
        x, y, z = flat[3 * i], flat[3 * i + 1], flat[3 * i + 2]
        inside[i] = (x0 < x) & (x < x1) & (y0 < y) & (y < y1) & (z0 < z) & (z < z1)
    rows, count = np.empty(len(points) + 1, np.int64), 0
    for i in range(len(points)):
        rows[np.uint64(count)] = i
        count += inside[i]
    return rows[:count]


def _nothing_inside(case: Case, box: Any) -> DataError:
    extent = case.info.moments.get("volume_mesh_centers")
    where = ""
    if extent:
        where = f" They span {np.round(extent['min'], 3).tolist()} to {np.round(extent['max'], 3).tolist()}."
    return DataError(
        f"{case.origin}: none of 'volume_mesh_centers' lies inside the volume box {box}.{where} Correct "
        "data.volume_box, or the case's units."
    )


class VolumeTable:
    """Rows keep the store's order. Centres and fields are read from the store; only the wall columns are cached."""

    area_column = None

    def __init__(
        self, case: Case, cache: Cache, normalization: Normalization, keys: Collection[str], wall: Wall
    ) -> None:
        self._centers, self._all_fields = case.arrays["volume_mesh_centers"], case.arrays.get("volume_fields")
        self._fields = self._all_fields if "volume_fields" in keys else None
        self._wall = wall if WALL_KEYS & set(keys) else None
        self._box = np.array(normalization.volume_box, np.float32)
        index = cache.entry(case.fingerprint, "inside", normalization.volume_box, self._scan)
        self._marks = index.arrays["marks"]
        self.drawable = self.count = index.facts["count"]
        if not self.count:
            raise _nothing_inside(case, normalization.volume_box)
        fields_at = 3 if self._wall is None else 7
        self.width = fields_at + (0 if self._fields is None else self._fields.shape[1])
        settings = [normalization.volume_box, geometry_key(case)]
        self._wall_rows = cache.row_cache(case.fingerprint, "walls", settings, (self.count, 4), _BLOCK_ROWS)

        shift, scale = normalization.terms("volume_mesh_centers")
        outputs = [
            Output("volume_mesh_centers", (3,), range(3), shift, scale),
            Output("sdf_nodes", (1,), [3]),
            Output("pos_volume_closest", (3,), range(4, 7)),
            Output("pos_volume_center_of_mass", (3,), range(3), case.info.geometry["centroid"], scale),
        ]
        if self._fields is not None:
            columns = range(fields_at, self.width)
            outputs.append(Output("volume_fields", (len(columns),), columns, *normalization.terms("volume_fields")))
        self.plan = column_plan(outputs, keys)

    def window(self, k: int, key: int) -> Window:
        return uniform_window(self.count, k, key)

    def draw(self, k: int, key: int) -> Draw:
        """The rows of a large sample."""
        return volume_draw(self.count, k, key)

    def prefetch(self, spans: list[Span]) -> None:
        regions = self._regions(spans)
        prefetch_spans(self._centers, regions)
        prefetch_spans(self._fields, regions)

    def read(self, spans: list[Span]) -> np.ndarray:
        """(rows, width) float32."""
        table = np.empty((first_places(spans)[-1], self.width), np.float32)
        self.read_into(spans, table)
        return table

    @profile
    def read_into(self, spans: list[Span], target: np.ndarray) -> None:
        for first_column, arrays, places in self.sources(spans):
            for first, array, rows in zip(first_places(spans), arrays, places, strict=False):
                _copy_rows(frozen(array), rows, target[first:], first_column)

    def sources(self, spans: list[Span]) -> Iterator[tuple[int, list[np.ndarray], list[np.ndarray]]]:
        """For the centres, the wall and the fields: the first column, and for each span an array and its rows in that.

        Each is read as it is asked for, so that it is used while it is still in the processor's cache.
        """
        regions, centers, places = self._locate(spans)
        yield 0, centers, places
        if self._wall is not None:
            yield 3, self._wall_rows.read(spans, self._wall_offsets), [np.arange(len(rows)) for rows in places]
        if self._fields is not None:
            yield self.width - self._fields.shape[1], read_spans(self._fields, regions), places

    def fill(self, span: Span) -> None:
        if self._wall is not None:
            self._wall_rows.read([span], self._wall_offsets)

    def store_rows(self, span: Span) -> np.ndarray:
        """The numbers of these rows in the case's arrays."""
        regions, _, places = self._locate([span])
        return regions[0][0] + places[0]

    def true_fields(self, span: Span) -> np.ndarray:
        """Unscaled, and so free of the scaling's rounding."""
        rows = self.store_rows(span)
        return self._all_fields[rows[0] : rows[-1] + 1][rows - rows[0]]  # type: ignore[index]

    def _wall_offsets(self, spans: list[Span]) -> np.ndarray:
        _, centers, places = self._locate(spans)
        points = [region.take(rows, axis=0) for region, rows in zip(centers, places, strict=True)]
        assert self._wall is not None
        return self._wall.offsets(np.concatenate(points))

    def _regions(self, spans: list[Span]) -> list[Span]:
        """For each span of the table, the span of the store that holds its rows, among rows outside the box."""
        if self.count == len(self._centers):
            return spans
        blocks = [(start // _BLOCK_ROWS, -(-stop // _BLOCK_ROWS) + 1) for start, stop in spans]
        return [(int(marks[0]), int(marks[-1])) for marks in read_spans(self._marks, blocks)]

    def _locate(self, spans: list[Span]) -> tuple[list[Span], list[np.ndarray], list[np.ndarray]]:
        """For each span: the region of the store that holds it, that region's centres, and its places among them."""
        regions = self._regions(spans)
        centers = read_spans(self._centers, regions)
        if self.count == len(self._centers):
            return spans, centers, [np.arange(stop - start) for start, stop in spans]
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
