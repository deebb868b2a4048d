"""The task that reads one region of a graph: its rows in one read, and its edges in another."""

from collections.abc import Collection, Sequence

import numpy as np

from domino_pipe.data.cache.regions import Regions
from domino_pipe.data.keys import GRAPH_KEYS
from domino_pipe.data.sampling.tasks import ArraySpec, Task, fill_points, point_specs
from domino_pipe.kernels.cpu.graphs import spread_edges
from domino_pipe.kernels.sampling import random_key
from domino_pipe.runtime.buffers import empty
from domino_pipe.store.chunks import read_into


class RegionTask(Task):
    def __init__(self, regions: Regions, keys: Collection[str]) -> None:
        super().__init__()
        self.regions, self._part, self._ends = regions, regions.joined.part, regions.chances.cumsum()
        rows, edges = regions.padded_rows, regions.padded_edges
        self._point_specs = point_specs(regions.joined, self._part, rows)
        edge_key, edge_mask, core_mask = GRAPH_KEYS[self._part]
        further = [
            ArraySpec(core_mask, (rows,), np.dtype(bool)),
            ArraySpec(f"{self._part}_weights", (rows,), np.dtype(np.float32)),
            ArraySpec(edge_key, (2, edges), np.dtype(np.int64)),
            ArraySpec(edge_mask, (edges,), np.dtype(bool)),
        ]
        self.outputs = [*self._point_specs, *(spec for spec in further if spec.key in keys)]

    def fill(self, key: int, outputs: Sequence[np.ndarray]) -> None:
        place = (random_key(key, self._part) >> 11) / 2**53 * self._ends[-1]
        number = int(np.searchsorted(self._ends, place, "right"))
        self.fill_region(number, 1 / self.regions.chances[number], outputs)

    def fill_region(self, number: int, weight: float, outputs: Sequence[np.ndarray]) -> None:
        """`weight` is that of the core's rows. The halo's have none, since other regions count them."""
        regions, arrays = self.regions, {spec.key: array for spec, array in zip(self.outputs, outputs, strict=True)}
        first_row, count, core, first_edge, edge_count = regions.index[number].item()
        rows = empty((count, regions.joined.width))
        read_into(regions.rows, rows, first_row)
        fill_points(regions.joined, rows, np.arange(count, dtype=np.int32), outputs[: len(self._point_specs)])
        edge_key, edge_mask, core_mask = GRAPH_KEYS[self._part]
        for key, value in ((core_mask, True), (f"{self._part}_weights", weight)):
            if key in arrays:
                arrays[key][:core], arrays[key][core:] = value, 0
        if edge_key in arrays:
            pairs = empty((edge_count, 2), np.int32)
            read_into(regions.edges, pairs, first_edge)
            spread_edges(pairs.reshape(-1), regions.padded_rows - 1, arrays[edge_key], arrays[edge_mask])
