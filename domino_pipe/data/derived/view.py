"""One case as the settings see it. Each derived piece is opened or built at its first use."""

import threading
from collections.abc import Callable
from typing import Any

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.derived.cache import Cache
from domino_pipe.data.derived.surface_table import SurfaceTable
from domino_pipe.data.derived.volume_table import VolumeTable
from domino_pipe.data.derived.walls import Wall
from domino_pipe.data.normalization import Normalization

Table = SurfaceTable | VolumeTable
FILL_ROWS = {"surface": 1 << 17, "volume": 1 << 20}  # enough for coherent searches, few enough to stream


class CaseView:
    """`searcher` answers `query_mesh` and `query_points`, on the CPU or on a GPU."""

    def __init__(
        self, case: Case, cache: Cache, normalization: Normalization, config: DataConfig, searcher: Any
    ) -> None:
        normalization.check(case, config.parts)
        self.case, self._cache, self._normalization, self._config, self._searcher = (
            case,
            cache,
            normalization,
            config,
            searcher,
        )
        self.parts = tuple(part for part in config.parts if case.rows(part))
        self.grid_parts = PARTS if "volume" in config.parts else ("surface",)
        self._walls = {part: Wall(case, cache, normalization, part, searcher.query_mesh) for part in self.grid_parts}
        self._pieces: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()

    def distance_grids(self, part: str) -> dict[str, Any]:
        body_grid = self._config.body_grid if part == "surface" else None
        return self._piece("grid", part, lambda: self._walls[part].grids(self._config.grid, body_grid))

    def table(self, part: str) -> Table:
        common = self.case, self._cache, self._normalization
        if part == "surface":
            return self._piece("table", part, lambda: SurfaceTable(*common, self._config, self._searcher.query_points))
        return self._piece("table", part, lambda: VolumeTable(*common, self._walls[part]))

    def fill(self) -> None:
        """Makes whatever the cache lacks, and checks what it has."""
        for part in self.grid_parts:
            for grid in self.distance_grids(part).values():
                grid[:]
        for part in self.parts:
            table = self.table(part)
            for start in range(0, table.count, FILL_ROWS[part]):
                table.fill((start, min(start + FILL_ROWS[part], table.count)))

    def _piece(self, kind: str, part: str, make: Callable[[], Any]) -> Any:
        with self._lock:  # two prefetch threads may reach a new case together
            if (kind, part) not in self._pieces:
                self._pieces[kind, part] = make()
            return self._pieces[kind, part]
