"""A case's surface cells as one table: centre (3), normal (3), area, fields, then those seven for each neighbour.

Rows are grouped by area class, so that an area-weighted draw needs one short run of each. Cells that are never drawn
(outside the box, or with no area) come last; evaluation still covers them.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.batch import PADDING
from domino_pipe.data.derived.cache import Cache, EntryWriter, joined_spans
from domino_pipe.data.derived.volume_table import nothing_inside, rows_inside
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.sampling.windows import AreaClass, Window, class_window
from domino_pipe.kernels.columns import ColumnPlan, Output
from domino_pipe.kernels.cpu.gather import scatter_columns
from domino_pipe.kernels.cpu.jit import frozen, kernel
from domino_pipe.kernels.cpu.neighbors import PointTree, build_point_tree
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import parallel_ranges
from domino_pipe.store.chunks import Span

PointQuery = Callable[[PointTree, np.ndarray, int], np.ndarray]
_BLOCK_ROWS, _PIECE_ROWS = 128, 1 << 17
_AREA, _CELL = 6, 7
_NEVER_DRAWN = 255
_SMALLEST_AREA = np.float32(1e-30)  # models take the logarithm of areas


class SurfaceTable:
    def __init__(
        self, case: Case, cache: Cache, normalization: Normalization, config: DataConfig, query: PointQuery
    ) -> None:
        self._case, self._query, self._box = case, query, normalization.volume_box
        self._outward = config.normals == "outward" or case.info.normal_sign == 1
        self._neighbors = config.surface_neighbors - 1
        self.area_column = _AREA if config.surface_sampling == "area" else None
        settings = [self._box, self._outward]
        self._entry = cache.entry(case.fingerprint, "surface", settings, self._arrange)
        self._classes = [AreaClass(*item) for item in self._entry.facts["classes"]]
        self.drawable = sum(item.rows for item in self._classes)
        self.count, own = self._entry.arrays["cells"].shape
        self.width = own + _CELL * self._neighbors
        self._memo = cache.memo(
            case.fingerprint, "stencils", [*settings, self._neighbors], (self.count, self.width), _BLOCK_ROWS
        )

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
            outputs.append(
                Output("surface_fields", (own - _CELL,), range(_CELL, own), *normalization.terms("surface_fields"))
            )
        self.plan = ColumnPlan([output._replace(padding=PADDING[output.name]) for output in outputs])

    def window(self, k: int, key: int) -> Window:
        return class_window(self._classes, k, key, by_area=self.area_column is not None)

    @profile
    def read(self, spans: list[Span]) -> np.ndarray:
        """(rows, width) float32."""
        pieces = self._memo.read(joined_spans(spans), self._stencils)
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def fill(self, span: Span) -> None:
        self._memo.read([span], self._stencils)

    def store_rows(self, span: Span) -> np.ndarray:
        """Where these rows stand in the case's arrays."""
        return self._entry.whole("order")[slice(*span)].astype(np.int64)

    def true_fields(self, span: Span) -> np.ndarray:
        """Unscaled, and so free of the scaling's rounding."""
        return self._entry.whole("cells")[slice(*span), _CELL:].copy()

    @profile
    def _arrange(self, writer: EntryWriter) -> dict[str, Any]:
        """One array at a time, so that memory holds little more than the table itself."""
        arrays, ranks = self._case.arrays, self._ranks()
        order = np.argsort(ranks, kind="stable").astype(np.int32)
        sizes = np.bincount(ranks, minlength=_NEVER_DRAWN)[:_NEVER_DRAWN]
        writer.add("order", order)
        places = np.empty_like(order)
        places[order] = np.arange(len(order), dtype=np.int32)
        del order

        names = [
            "surface_mesh_centers",
            "surface_normals",
            "surface_areas",
            *["surface_fields"] * ("surface_fields" in arrays),
        ]
        cells, first = np.empty((len(places), sum(math.prod(arrays[name].shape[1:]) for name in names)), np.float32), 0
        for name in names:
            for start in range(0, len(places), _PIECE_ROWS):
                span = slice(start, start + _PIECE_ROWS)
                rows = (
                    self._case.outward_normals(span)
                    if name == "surface_normals" and self._outward
                    else arrays[name][span]
                )
                scatter_columns(
                    frozen(rows.reshape(len(rows), -1).view(np.int32)), places[span], cells.view(np.int32), first
                )
            first += math.prod(arrays[name].shape[1:])
        np.maximum(cells[:, _AREA], _SMALLEST_AREA, out=cells[:, _AREA])
        writer.add("cells", cells)
        groups = [group for group in np.split(cells[: sizes.sum(), _AREA], np.cumsum(sizes)[:-1]) if len(group)]
        classes = [(len(group), float(group.mean(dtype=np.float64)), float(group.max())) for group in groups]
        centers = cells[: sizes.sum(), :3].copy()
        del cells, groups, places
        for name, array in build_point_tree(centers)._asdict().items():
            writer.add(name, array)
        return {"classes": classes}

    def _ranks(self) -> np.ndarray:
        """(S,) uint8: each cell's class of area."""
        areas = self._case.arrays["surface_areas"][:]
        kept = rows_inside(frozen(self._case.arrays["surface_mesh_centers"][:]), np.array(self._box, np.float32))
        if not len(kept) and not self._case.is_solved:  # a shape to predict on is warned of, not refused
            kept = np.arange(len(areas))
        kept = kept[areas[kept] > 0]
        if not len(kept):
            raise nothing_inside(self._case, "surface", self._box)
        ranks, sizes = np.full(len(areas), _NEVER_DRAWN, np.uint8), areas[kept]
        ranks[kept] = np.maximum(np.frexp(sizes / np.float32(sizes.mean(dtype=np.float64) / 4))[1], 0)
        return ranks

    @profile
    def _stencils(self, spans: list[Span]) -> np.ndarray:
        cells = self._entry.whole("cells")
        own = np.concatenate([cells[start:stop] for start, stop in spans])
        if not self._neighbors:
            return own
        tree = PointTree(*map(self._entry.whole, PointTree._fields))
        found = self._query(tree, np.ascontiguousarray(own[:, :3]), min(self._neighbors + 1, self.drawable))
        table = np.empty((len(own), self.width), np.float32)
        parallel_ranges(lambda a, b: _with_neighbors(own[a:b], frozen(cells), found[a:b], table[a:b]), len(own), 4096)
        if self.drawable == 1:  # a lone cell's neighbours stand off it, since models divide by their distance
            for first in range(own.shape[1], self.width, _CELL):
                table[:, first : first + 3] += np.sqrt(table[:, first + _AREA, None])
        return table


@kernel
def _with_neighbors(own: Any, cells: Any, found: Any, table: Any) -> None:
    """The first hit is the cell itself. Where cells are too few, the farthest neighbour repeats."""
    width = own.shape[1]
    for i in range(len(own)):
        for column in range(width):
            table[i, column] = own[i, column]
        for neighbor in range((table.shape[1] - width) // _CELL):
            other = np.uint64(found[i, min(neighbor + 1, found.shape[1] - 1)])
            for column in range(_CELL):
                table[i, width + _CELL * neighbor + column] = cells[other, column]
