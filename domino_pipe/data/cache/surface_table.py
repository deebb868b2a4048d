"""A case's surface cells as one table: centre (3), normal (3), area, fields, then those seven for each neighbour.

For a draw by area, the rows are grouped in classes of similar areas, so that it needs one short run of each. Cells with
no area are never drawn, and come last; evaluation still covers them. No box crops the surface, since forces need it.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.cache.entries import Entry, EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.row_cache import joined_spans
from domino_pipe.data.cache.table import Block, PartTable, Source, law_in, write_law
from domino_pipe.data.keys import column_plan
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.sampling.law import FINE_FROM, Law, area_classes, equal_chances, law_by_area
from domino_pipe.errors import DataError
from domino_pipe.kernels.columns import Output
from domino_pipe.kernels.cpu.jit import frozen, kernel
from domino_pipe.kernels.cpu.search.neighbors import PointTree, build_point_tree
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import parallel_ranges
from domino_pipe.store.chunks import Span, read_spans

PointQuery = Callable[[PointTree, np.ndarray, int], np.ndarray]
_BLOCK_ROWS, _PIECE_ROWS = 128, 1 << 17
_AREA, _CELL = 6, 7
_NEVER_DRAWN = 255
_NEIGHBOR_KEYS = frozenset({"surface_mesh_neighbors", "surface_neighbors_normals", "surface_neighbors_areas"})
_SMALLEST_AREA = np.float32(1e-30)  # models take the logarithm of areas


class SurfaceTable(PartTable):
    def __init__(
        self,
        case: Case,
        cache: Cache,
        normalization: Normalization,
        config: DataConfig,
        keys: Collection[str],
        query: PointQuery,
    ) -> None:
        if case.is_solved:  # `predict` has its own checks of a new shape's place
            _refuse_a_body_beyond_the_boxes(case, normalization)
        self._case, self._cache, self._query = case, cache, query
        self._outward = config.normals == "outward" or case.info.normal_sign == 1
        self._neighbors = config.surface_neighbors - 1 if _NEIGHBOR_KEYS & set(keys) else 0
        self.area_column = _AREA if config.surface_sampling == "area" else None
        self._is_fine = self.area_column is not None and (config.surface_points or 0) >= FINE_FROM
        self._order = [config.surface_sampling, self._is_fine]
        settings = [self._outward, case.info.columns.get("surface_fields"), *self._order]
        self._opened = functools.cache(lambda: cache.entry(case.fingerprint, "surface", settings, self._arrange))
        self.settings = [*settings, self._neighbors]
        names = ("surface_mesh_centers", "surface_normals", "surface_areas", "surface_fields")
        self._widths = {name: math.prod(case.arrays[name].shape[1:]) for name in names if name in case.arrays}
        self.count, own = case.rows("surface"), sum(self._widths.values())
        self.width = own + _CELL * self._neighbors
        self._tree = Entry()
        if self._neighbors:
            self._tree = cache.entry(case.fingerprint, "neighbors", self._order, self._build_tree)
        shape = (self.count, self.width)
        self._neighbor_rows = cache.row_cache(case.fingerprint, "stencils", self.settings, shape, _BLOCK_ROWS)

        shift, scale = normalization.terms("surface_mesh_centers")
        around = own + _CELL * np.arange(self._neighbors)[:, None] + np.arange(_CELL)
        outputs = [
            Output("surface_mesh_centers", (3,), range(3), shift, scale),
            Output("surface_normals", (3,), range(3, 6)),
            Output("surface_areas", (), [_AREA]),
            Output("pos_surface_center_of_mass", (3,), range(3), case.info.geometry["centroid"], scale),
            Output("surface_mesh_neighbors", (self._neighbors, 3), around[:, :3].ravel().tolist(), shift, scale),
            Output("surface_neighbors_normals", (self._neighbors, 3), around[:, 3:6].ravel().tolist()),
            Output("surface_neighbors_areas", (self._neighbors,), around[:, _AREA].tolist()),
        ]
        if own > _CELL:
            terms = normalization.terms("surface_fields")
            outputs.append(Output("surface_fields", (own - _CELL,), range(_CELL, own), *terms))
        if self.area_column is not None:
            outputs.append(Output("surface_weights", (), [_AREA]))  # the sampler turns areas into weights
        self.plan = column_plan(outputs, keys)

    @property
    def _entry(self) -> Entry:
        """It is built at its first use, which a `walk` is not."""
        return self._opened()

    @property
    def drawable(self) -> int:
        return sum(self._entry.facts["class_sizes"])

    def walk(self, step: int) -> Iterator[Block]:
        """Straight from the store, and so in random order, unless a key needs the neighbours."""
        if self._neighbors:
            yield from super().walk(step)
            return
        for start in range(0, self.count, step):
            span = slice(start, start + step)
            cells = np.concatenate([self._stored(name, span) for name in self._widths], axis=1, dtype=np.float32)
            kept = np.flatnonzero(self._case.arrays["surface_areas"][span] > 0)
            if len(kept):
                yield Block(cells if len(kept) == len(cells) else cells[kept], start + kept)

    def law(self, k: int) -> Law:
        if self.area_column is None:
            return equal_chances(self.drawable, k)
        measure = functools.partial(self._measure, k)
        entry = self._cache.entry(self._case.fingerprint, "measures", [k, *self._order], measure)
        return law_in(entry, k)

    def sources(self) -> list[Source]:
        array = self._neighbor_rows.array if self._neighbors else self._entry.arrays["cells"]
        return [Source(array, range(self.width))]

    @profile
    def read(self, spans: list[Span]) -> np.ndarray:
        """(rows, width) float32."""
        if self._neighbors:
            pieces = self._neighbor_rows.read(joined_spans(spans), self._with_neighbors)
        else:
            pieces = read_spans(self._entry.arrays["cells"], joined_spans(spans))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def fill(self, span: Span) -> None:
        self.read([span])

    def store_rows(self, span: Span) -> np.ndarray:
        return self._entry.whole("order")[slice(*span)].astype(np.int64)

    def true_fields(self, span: Span) -> np.ndarray:
        return self._entry.arrays["cells"][slice(*span)][:, _CELL:].copy()

    @profile
    def _arrange(self, writer: EntryWriter) -> dict[str, Any]:
        """One array at a time, so that memory holds little more than the table itself."""
        class_numbers = self._area_classes()
        order = np.argsort(class_numbers, kind="stable").astype(np.int32)
        sizes = np.bincount(class_numbers, minlength=_NEVER_DRAWN)[:_NEVER_DRAWN]
        writer.add("order", order)
        places = np.empty_like(order)
        places[order] = np.arange(len(order), dtype=np.int32)
        del order

        writer.add("cells", self._cells_at(places), _BLOCK_ROWS)
        return {"class_sizes": sizes[sizes > 0].tolist()}

    def _cells_at(self, places: np.ndarray) -> np.ndarray:
        """(S, 7 + C): the case's rows, each at its place (S,)."""
        cells, first = np.empty((len(places), sum(self._widths.values())), np.float32), 0
        for name, width in self._widths.items():
            for start in range(0, len(places), _PIECE_ROWS):
                span = slice(start, start + _PIECE_ROWS)
                cells[places[span], first : first + width] = self._stored(name, span)
            first += width
        return cells

    def _stored(self, name: str, span: slice) -> np.ndarray:
        """The table's columns (rows, width) from one of the case's arrays."""
        is_turned = name == "surface_normals" and self._outward
        rows = self._case.outward_normals(span) if is_turned else self._case.arrays[name][span]
        rows = np.maximum(rows, _SMALLEST_AREA) if name == "surface_areas" else rows
        return rows.reshape(-1, self._widths[name])

    def _build_tree(self, writer: EntryWriter) -> dict[str, Any]:
        """The tree of the drawable cells' centres."""
        centers = self._entry.chunks("cells")[..., :3].copy().reshape(-1, 3)[: self.drawable]
        for name, array in build_point_tree(centers)._asdict().items():
            writer.add(name, array)
        return {}

    def _measure(self, k: int, writer: EntryWriter) -> dict[str, Any]:
        areas = self._entry.chunks("cells")[..., _AREA].copy().reshape(-1)[: self.drawable]
        return write_law(writer, law_by_area(areas, self._entry.facts["class_sizes"], k, _BLOCK_ROWS))

    def _area_classes(self) -> np.ndarray:
        """(S,) uint8. A uniform draw has only one class."""
        areas = self._case.arrays["surface_areas"][:]
        kept = np.flatnonzero(areas > 0)
        if not len(kept):
            raise DataError(f"{self._case.origin}: all of its 'surface_areas' are zero. Export its surface again.")
        class_numbers = np.full(len(areas), _NEVER_DRAWN, np.uint8)
        mean = float(areas[kept].mean(dtype=np.float64))
        class_numbers[kept] = 0 if self.area_column is None else area_classes(areas[kept], mean, self._is_fine)
        return class_numbers

    @profile
    def _with_neighbors(self, spans: list[Span]) -> np.ndarray:
        cells = self._entry.chunks("cells")
        numbers = np.concatenate([np.arange(start, stop) for start, stop in spans])
        own = cells[np.divmod(numbers, cells.shape[1])]
        wanted = min(self._neighbors + 1, self.drawable)
        tree = PointTree(*map(self._tree.whole, PointTree._fields))
        found = self._query(tree, np.ascontiguousarray(own[:, :3]), wanted)
        table = np.empty((len(own), self.width), np.float32)
        parallel_ranges(lambda a, b: _join_neighbors(own[a:b], frozen(cells), found[a:b], table[a:b]), len(own), 4096)
        if self.drawable == 1:  # a lone cell's neighbours are moved away from it, since models divide by their distance
            for first in range(own.shape[1], self.width, _CELL):
                table[:, first : first + 3] += np.sqrt(table[:, first + _AREA, None])
        return table


def _refuse_a_body_beyond_the_boxes(case: Case, normalization: Normalization) -> None:
    low, high = np.array(case.info.geometry["bounds"])
    boxes = normalization.surface_box, normalization.volume_box
    if not any((low < box_high).all() and (high > box_low).all() for box_low, box_high in boxes):
        raise DataError(
            f"{case.origin}: its body spans {low.round(3).tolist()} to {high.round(3).tolist()}, so none of it lies "
            f"inside the volume box {normalization.volume_box} or the surface box {normalization.surface_box}. "
            "Correct data.surface_box and data.volume_box, or the case's units."
        )


@kernel
def _join_neighbors(own: Any, cells: Any, found: Any, table: Any) -> None:
    """`cells` is (chunks, rows, C). The first hit is the cell itself; where cells are few, the last repeats."""
    width = own.shape[1]
    for i in range(len(own)):
        for column in range(width):
            table[i, column] = own[i, column]
        for neighbor in range((table.shape[1] - width) // _CELL):
            other = np.uint32(found[i, min(neighbor + 1, found.shape[1] - 1)])
            chunk, row = divmod(other, np.uint32(cells.shape[1]))
            for column in range(_CELL):
                table[i, width + _CELL * neighbor + column] = cells[chunk, row, column]
