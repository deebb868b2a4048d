"""A part's graph, divided into regions with halos. A region's rows lie together in the cache, as do its edges."""

from collections.abc import Collection
from typing import Any

import numpy as np

from domino_pipe.config.schema import GraphConfig
from domino_pipe.data.cache.copied_table import WALK_ROWS, drawable_rows, refuse_zero_importance, write_in_order
from domino_pipe.data.cache.entries import EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.joined_rows import JoinedRows, importance_of, lookup_in
from domino_pipe.data.derived import Features, settings_of
from domino_pipe.errors import ConfigError, DataError
from domino_pipe.geometry.graphs import Graph, HaloTooLarge, Region, mesh_graph, nearest_graph, regions_of
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.runtime.memory import require_memory
from domino_pipe.store.chunks import CHUNK_ROWS

REGION = np.dtype([(name, np.int64) for name in ("first_row", "rows", "core", "first_edge", "edges")])
_MOST_COPIES = 64  # of a row among all regions, on average
_BYTES_A_ROW, _BYTES_AN_EDGE = 100, 16  # at the peak of a graph's building


class Regions:
    """Threads may share it.

    Attributes:
        index: A record of REGION for each region, with its place in `rows`, `members` and `edges`.
        rows: The joined rows of all regions, each with its core first.
        members: Their numbers in the store.
        edges: int32 (E, 2): senders and receivers, counted within their region.
        chances: That each region is drawn: its core's share of the rows, or of their importance.
        padded_rows: The length of a sample. Where there are several regions, its last row is always padding.
        padded_edges: The number of a sample's edges, with their padding.
    """

    def __init__(
        self,
        cache: Cache,
        joined: JoinedRows,
        config: GraphConfig,
        points: int | None,
        keys: Collection[str],
        features: Features,
    ) -> None:
        self.joined, self._cache, self._config, self._points = joined, cache, config, points
        case, part = joined.case, joined.part
        settings = [part, joined.table.crop and joined.table.crop.box.tolist(), config.neighbors, config.halo, points]
        graph = cache.entry(case.fingerprint, "graph", settings, self._divide)
        self.index = np.array(graph.arrays["index"][:]).view(REGION)[:, 0]
        self.members, self.edges = graph.arrays["members"], graph.arrays["edges"]
        self.entries = graph, cache.entry(case.fingerprint, "regions", [settings, joined.settings], self._copy)
        self.rows = self.entries[1].arrays["rows"]
        self.padded_rows, self.padded_edges = points or len(self.rows), int(self.index["edges"].max())
        if points and isinstance(config.neighbors, int):  # the same for every case
            self.padded_edges = points * config.neighbors
        shares = self.index["core"].astype(np.float64)
        if name := features.importance.get(part):
            settings = [*settings, settings_of(name, features.derived[name], case)]
            facts = cache.entry(case.fingerprint, "measures", settings, lambda _: self._importances(features)).facts
            shares = np.array(facts["sums"])
            if f"{part}_weights" in keys:
                refuse_zero_importance(joined, name, int(self.index["core"][shares == 0].sum()))
        self.chances = shares / shares.sum()

    def core_rows(self, number: int) -> np.ndarray:
        """Their numbers in the store."""
        region = self.index[number]
        return self.members[int(region["first_row"]) : int(region["first_row"] + region["core"])]

    def _divide(self, writer: EntryWriter) -> dict[str, Any]:
        case, part, config = self.joined.case, self.joined.part, self._config
        count, degree = self.joined.table.drawable, config.neighbors if isinstance(config.neighbors, int) else 16
        what = f"{case.origin}: the graph of its {count:,} {part} cells"
        require_memory(count * (_BYTES_A_ROW + _BYTES_AN_EDGE * degree), what, "Prepare it with raw.volume_share.")
        rows = np.sort(drawable_rows(self.joined))
        centers = lookup_in(case.arrays[f"{part}_mesh_centers"])
        points = np.concatenate([centers(rows[start : start + WALK_ROWS]) for start in range(0, count, WALK_ROWS)])
        graph = nearest_graph(points, config.neighbors) if isinstance(config.neighbors, int) else self._of_mesh(rows)
        regions = self._regions(graph, points)
        del points
        writer.add("members", np.concatenate([rows[region.nodes] for region in regions]), 8 * CHUNK_ROWS)
        scratch = graph.scratch()
        edges = [graph.edges_among(region.nodes, scratch) for region in regions]
        writer.add("edges", np.concatenate([*edges, np.zeros((1, 2), np.int32)]), CHUNK_ROWS)  # it may not be empty
        sizes, edge_counts = np.array([len(own.nodes) for own in regions]), np.array(list(map(len, edges)))
        cores = [region.core for region in regions]
        columns = sizes.cumsum() - sizes, sizes, cores, edge_counts.cumsum() - edge_counts, edge_counts
        writer.add("index", np.column_stack(columns).astype(np.int64))
        return {}

    def _regions(self, graph: Graph, points: np.ndarray) -> list[Region]:
        count, most, part = len(points), self._points, self.joined.part
        if most is None or count <= most:
            return [Region(np.arange(count, dtype=np.int32), count)]
        regions, rows, cores = [], 0, 0
        try:
            for region in regions_of(graph, points, self._config.halo, most - 1):
                regions.append(region)
                rows, cores = rows + len(region.nodes), cores + region.core
                if rows > _MOST_COPIES * (cores + most):
                    raise HaloTooLarge
        except HaloTooLarge:
            raise ConfigError(
                f"data.{part}_points: in {self.joined.case.origin}, a halo of {self._config.halo} hops leaves next to "
                f"no core in a region of {most} points. Give more points, or lower data.graph.halo."
            ) from None
        return regions

    def _of_mesh(self, rows: np.ndarray) -> Graph:
        case = self.joined.case
        if "surface_polygon_corners" not in case.arrays:
            raise DataError(
                f"{case.origin}: it has no polygons, so data.graph.neighbors=mesh cannot join its cells. Give the "
                "solver's surface mesh, or use a number of neighbors."
            )
        polygons = Polygons(*(case.arrays[f"surface_polygon_{name}"][:] for name in Polygons._fields))
        numbers = case.arrays.get("surface_source_rows")  # a surface that is not stored has its polygons' order
        return mesh_graph(polygons, rows if numbers is None else numbers[:][rows])

    def _copy(self, writer: EntryWriter) -> dict[str, Any]:
        write_in_order(writer, self.joined, self.members[:], CHUNK_ROWS // 4)
        return {}

    def _importances(self, features: Features) -> dict[str, Any]:
        cores = np.concatenate(list(map(self.core_rows, range(len(self.index)))))
        values = importance_of(self.joined.case, self._cache, self.joined.part, features, cores)
        starts = self.index["core"].cumsum() - self.index["core"]
        return {"sums": np.add.reduceat(values, starts, dtype=np.float64).tolist()}
