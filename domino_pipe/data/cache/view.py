"""One case's grids and tables, for given settings and keys. Each is opened or built at its first use."""

import dataclasses
import threading
from collections.abc import Callable, Collection, Hashable
from typing import Any, Protocol

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.cache.copied_table import CopiedTable, ImportanceTable
from domino_pipe.data.cache.entries import Entry
from domino_pipe.data.cache.finished_rows import finished_rows
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.joined_rows import JoinedRows
from domino_pipe.data.cache.potential_flow import flow_arrays, flow_grid_of
from domino_pipe.data.cache.regions import Regions
from domino_pipe.data.cache.surface_table import SurfaceTable
from domino_pipe.data.cache.table import PartTable, Table, VertexTable
from domino_pipe.data.cache.volume_table import WALL_KEYS, VolumeTable
from domino_pipe.data.cache.walls import Wall
from domino_pipe.data.derived import Features, derived_values
from domino_pipe.data.keys import DEFAULT_BODY_GRID, FLOW_KEYS, parts_of
from domino_pipe.data.normalization import Normalization, with_conditions_like
from domino_pipe.data.sampling.law import FINE_FROM
from domino_pipe.kernels.cpu.search.mesh_tree import MeshTree
from domino_pipe.kernels.cpu.search.neighbors import PointTree

FILL_ROWS = {"surface": 1 << 17, "volume": 1 << 20}  # enough for coherent searches, few enough to stream
_GRID_KEYS = {"surface": {"box": "sdf_surf_grid", "body": "sdf_body_grid"}, "volume": {"box": "sdf_grid"}}


class Searcher(Protocol):
    """Searches trees, on the CPU or on a GPU."""

    def query_mesh(self, tree: MeshTree, points: np.ndarray) -> np.ndarray: ...

    def query_points(self, tree: PointTree, queries: np.ndarray, k: int) -> np.ndarray: ...


class CaseView:
    """Threads may share it. Each process makes its own, since it holds a lock."""

    def __init__(
        self,
        case: Case,
        cache: Cache,
        normalization: Normalization,
        config: DataConfig,
        keys: Collection[str],
        searcher: Searcher,
        features: Features,
    ) -> None:
        case = with_conditions_like(case, normalization.references)
        normalization.check(case, config.parts)
        self.case, self._cache, self._normalization = case, cache, normalization
        self._config, self._keys, self._searcher, self._features = config, keys, searcher, features
        self.parts = tuple(part for part in parts_of(keys) if part in config.parts and case.rows(part))
        measures_points = "volume" in self.parts and bool(WALL_KEYS & set(keys))
        self._walls = {
            "surface": Wall(case, cache, normalization, "surface", searcher.query_mesh, keeps_tree=False),
            "volume": Wall(case, cache, normalization, "volume", searcher.query_mesh, keeps_tree=measures_points),
        }
        self._made: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def grids(self) -> dict[str, Any]:
        """By key, on disk or in memory."""
        return self.once("grids", self._grids)

    def flow(self) -> dict[str, Any]:
        """Those of `grids` that hold the potential flow."""
        return self.once("flow", self._flow)

    def table(self, part: str) -> PartTable:
        return self.once(part, lambda: self._table(part))

    def joined(self, part: str) -> JoinedRows:
        """The table's rows, with the columns of every further key."""
        sources = self.case, self._cache, self.table(part), part, self._keys, self._features
        return self.once(f"joined {part}", lambda: JoinedRows(*sources))

    def drawn_from(self, part: str) -> Table:
        """What a sample's points are read from, if there is no graph."""
        return self.once(f"drawn {part}", lambda: self._drawn_from(part))

    def regions(self, part: str, points: int | None) -> Regions:
        """Of the part's graph, with at most so many points in each."""
        assert self._config.graph is not None
        sources = self._cache, self.joined(part), self._config.graph, points, self._keys, self._features
        return self.once(f"regions {part} {points}", lambda: Regions(*sources))

    def case_features(self) -> dict[str, Any]:
        """The derived keys of the whole case, each with a leading axis of 1."""
        return self.once("features", self._case_features)

    def vertices(self) -> VertexTable:
        return self.once("vertices", lambda: VertexTable(self.case))

    def points(self, part: str) -> int | None:
        return getattr(self._config, f"{part}_points")

    def finished(self, part: str, build: bool = False) -> Entry | None:
        table = self.table(part)
        if self._config.graph or self.drawn_from(part) is not table:  # a copy in the cache has taken their room
            return None
        return finished_rows(self.case, self._cache, table, table.picks(self.points(part)), build)

    def once(self, name: Hashable, make: Callable[[], Any]) -> Any:
        """What `make` gave when this name was first asked for."""
        with self._lock:  # two prefetch threads may reach a new case together
            if name not in self._made:
                self._made[name] = make()
            return self._made[name]

    def fill(self) -> None:
        """Makes whatever the cache lacks, and checks what it has."""
        for array in (self.grids() | self.case_features()).values():
            array[:]
        for part in self.parts:
            table = self.table(part)
            for start in range(0, table.count, FILL_ROWS[part]):
                table.fill((start, min(start + FILL_ROWS[part], table.count)))
            self._fill_copies(part)
        for part in self.parts:  # last, since they get only the room that is left
            if finished := self.finished(part, build=True):
                finished.check()
        with self._lock:
            self._made.pop("programs", None)

    def _fill_copies(self, part: str) -> None:
        if self._config.graph:
            for entry in self.regions(part, self.points(part)).entries:
                entry.check()
            return
        table = self.drawn_from(part)
        table.law(table.picks(self.points(part)))
        if isinstance(table, CopiedTable):
            table.entry.check()

    def _drawn_from(self, part: str) -> Table:
        joined = self.joined(part)
        if part in self._features.importance:
            is_fine = (self.points(part) or 0) >= FINE_FROM
            return ImportanceTable(self._cache, joined, self._keys, self._features, is_fine)
        return CopiedTable(self._cache, joined) if joined.adds_columns else joined.table

    def _grids(self) -> dict[str, Any]:
        sizes = {"box": self._config.grid, "body": self._config.body_grid or DEFAULT_BODY_GRID}
        grids: dict[str, Any] = {}
        for part, keys in _GRID_KEYS.items():
            wanted = {kind: sizes[kind] for kind, key in keys.items() if key in self._keys}
            grids |= {keys[kind]: grid for kind, grid in self._walls[part].grids(wanted).items()}
        return grids | self.flow()

    def _case_features(self) -> dict[str, Any]:
        wanted = {name: own for name, own in self._features.of(None).items() if name in self._keys}
        return {name: derived_values(name, own, self.case, self._cache) for name, own in wanted.items()}

    def _flow(self) -> dict[str, Any]:
        if set(FLOW_KEYS).isdisjoint(self._keys):
            return {}
        return flow_arrays(self.case, self._cache, flow_grid_of(self._normalization, self._config), self._keys)

    def _table(self, part: str) -> PartTable:
        if part == "volume":
            return VolumeTable(self.case, self._cache, self._normalization, self._keys, self._walls["volume"])
        config, search = self._config, self._searcher.query_points
        if config.graph or part in self._features.importance:  # which take the place of the areas
            config = dataclasses.replace(config, surface_sampling="uniform")
        return SurfaceTable(self.case, self._cache, self._normalization, config, self._keys, search)
