"""Graphs of a mesh's cells, and their division into compact regions with halos."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.welding import weld
from domino_pipe.kernels.cpu.graphs import edges_among, with_halo
from domino_pipe.kernels.cpu.search.neighbors import build_point_tree, query_points

_QUERIES_AT_ONCE = 1 << 16
_PROBES, _PROBE_ROUNDS = 16, 6  # regions that are tried to find the size of a core, and how often


class Graph(NamedTuple):
    """Node i receives an edge from each of senders[offsets[i] : offsets[i + 1]]."""

    offsets: np.ndarray  # (N + 1,) int64
    senders: np.ndarray  # (E,) int32

    def scratch(self) -> np.ndarray:
        return np.full(len(self.offsets) - 1, -1, np.int32)

    def edges_among(self, nodes: np.ndarray, scratch: np.ndarray) -> np.ndarray:
        """int32 (E, 2): senders and receivers, by their places in `nodes`."""
        return edges_among(self.offsets, self.senders, nodes, scratch)


class Region(NamedTuple):
    nodes: np.ndarray  # int32: the core's, and then the halo's
    core: int  # how many are the core's


class HaloTooLarge(Exception):
    """A single node's halo does not fit in a region."""


def nearest_graph(points: np.ndarray, neighbors: int) -> Graph:
    """Each of the float32 points (N, 3) receives from its nearest others, nearest first."""
    count, tree = len(points), build_point_tree(points)
    neighbors = min(neighbors, count - 1)
    senders = np.empty((count, neighbors), np.int32)
    for start in range(0, count, _QUERIES_AT_ONCE):
        own = tree.rows[start : min(start + _QUERIES_AT_ONCE, count)]  # which lie close together
        found = query_points(tree, points[own], neighbors + 1)[0]
        is_self = found == own[:, None]
        is_self[:, -1] |= ~is_self.any(1)  # it lost a tie among equal points
        senders[own] = found[~is_self].reshape(len(own), neighbors)
    return Graph(np.arange(count + 1) * neighbors, senders.reshape(-1))


def mesh_graph(polygons: Polygons, nodes: np.ndarray) -> Graph:
    """Joins, both ways, polygons that share a side, or lines an end. Node i is the cell nodes[i], and no other is."""
    node_of = np.full(len(polygons.offsets) - 1, -1)
    node_of[nodes] = np.arange(len(nodes))
    owners = np.repeat(node_of, np.diff(polygons.offsets))
    starts = weld(polygons.points)[1][polygons.corners].astype(np.int64)
    ends = np.roll(starts, -1)
    ends[polygons.offsets[1:] - 1] = starts[polygons.offsets[:-1]]
    is_kept = (owners >= 0) & (starts != ends)
    sides = (starts if polygons.are_lines else np.minimum(starts, ends) << 32 | np.maximum(starts, ends))[is_kept]
    order = np.argsort(sides, kind="stable")
    sides, owners = sides[order], owners[is_kept][order]
    pairs, gap = [np.zeros(0, np.int64)], 1
    while len(shared := np.flatnonzero(sides[gap:] == sides[:-gap])):  # more than two polygons may meet at a side
        first, second = owners[shared], owners[shared + gap]
        pairs += [(first << 32 | second)[first != second], (second << 32 | first)[first != second]]
        gap += 1
    edges = np.unique(np.concatenate(pairs))
    return Graph(np.searchsorted(edges >> 32, np.arange(len(nodes) + 1)), (edges & 0xFFFFFFFF).astype(np.int32))


def regions_of(graph: Graph, points: np.ndarray, hops: int, most: int) -> Iterator[Region]:
    """Regions of at most `most` nodes, whose cores cover the graph once. A halo has all nodes within so many hops.

    Raises:
        HaloTooLarge: Even a core of one node does not fit.
    """
    scratch, everything = graph.scratch(), np.arange(len(points), dtype=np.int32)

    def grown(core: np.ndarray, limit: int) -> np.ndarray:
        return with_halo(graph.offsets, graph.senders, core, hops, limit, scratch)

    def fitting(core: np.ndarray) -> Iterator[Region]:
        if len(nodes := grown(core, most)) <= most:
            yield Region(nodes, len(core))
        elif len(core) == 1:
            raise HaloTooLarge
        else:
            for half in _divided(points, core, 2):
                yield from fitting(half)

    # A core that proves too large is halved, and its regions are then half padding. So most cores should fit at once.
    core_size = float(most)
    for _ in range(_PROBE_ROUNDS):
        cores = _divided(points, everything, math.ceil(len(points) / max(core_size, 1)))
        sizes = [len(grown(core, min(4 * most, len(points)))) for core in cores[:: math.ceil(len(cores) / _PROBES)]]
        if (usual := np.quantile(sizes, 0.9)) <= most:
            break
        core_size = len(cores[0]) * (0.97 * most / usual) ** 1.25  # a halo shrinks more slowly than its core
    for core in cores:
        yield from fitting(core)


def _divided(points: np.ndarray, nodes: np.ndarray, count: int) -> list[np.ndarray]:
    """So many compact groups of about equal size, by cuts across the direction in which the nodes spread most."""
    if count == 1:
        return [np.sort(nodes)]
    axis = points[nodes[:: len(nodes) // 1024 + 1]].std(axis=0, dtype=np.float64).argmax()
    lower, cut = count // 2, len(nodes) * (count // 2) // count
    values = points[nodes, axis]
    pivot = np.partition(values, cut)[cut]
    is_below = values < pivot
    is_below[np.flatnonzero(values == pivot)[: cut - is_below.sum()]] = True  # the same on any processor
    return _divided(points, nodes[is_below], lower) + _divided(points, nodes[~is_below], count - lower)
