"""Winds a mesh outward, component by component."""

from typing import Any, NamedTuple

import numpy as np

from domino_pipe.geometry.polygons import Polygons, point_at
from domino_pipe.geometry.welding import weld
from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.triples import dot, times
from domino_pipe.runtime.profiling import profile

# A component whose holes are less than this share of its area encloses a volume, and so has an outside of its own.
_SHELL_OPENNESS = 0.2


class Winding(NamedTuple):
    flips: np.ndarray  # (S,) bool: the polygons that face inward
    components: int
    open_edges: int
    shared_edges: int  # those with more than two polygons


@profile
def outward_winding(mesh: Polygons, centers: np.ndarray, vectors: np.ndarray) -> Winding:
    """Winds each connected component of a welded mesh one way. A shell faces out by its own volume; open ones keep
    the orientation that they have among themselves, and turn with the mesh as a whole."""
    component, flips, open_edges, shared_edges = connected(mesh)
    count = int(component.max()) + 1
    sums = _component_sums(component, flips, centers, vectors, count)
    area, flipped_area, moment, vector, flux = sums[:, 0], sums[:, 1], sums[:, 2:5], sums[:, 5:8], sums[:, 8]
    as_given = np.where(flipped_area > area / 2, -1, 1)
    own_volume = flux - (moment * vector).sum(1) / np.maximum(area, 1e-300)
    common_volume = flux - vector @ (moment.sum(0) / max(area.sum(), 1e-300))
    holes = _hole_areas(mesh.points, open_edges, component, flips, count)
    is_shell = (holes < _SHELL_OPENNESS * area) & (np.abs(own_volume) > 1e-7 * area**1.5)
    # Open components that enclose something between them decide for themselves; a lone baffle follows the shells.
    open_volume, open_area = (as_given * common_volume)[~is_shell].sum(), area[~is_shell].sum()
    encloses = abs(open_volume) > 1e-7 * open_area**1.5
    decides = (open_area > area.sum() / 2 and encloses) or not is_shell.any()
    volume = open_volume if decides else (as_given * common_volume).sum()
    whole = 1 if volume >= 0 else -1
    turn = np.where(is_shell, own_volume < 0, as_given * whole < 0)
    return Winding(flips ^ turn[component], count, len(open_edges), shared_edges)


def connected(mesh: Polygons) -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
    """Each polygon's component, and whether it is wound against that component's first polygon; the open edges (E, 3)
    as polygon, from, to; and the count of shared edges."""
    return _connect(mesh.offsets, mesh.corners, len(mesh.points))


def components_of(mesh: Polygons) -> tuple[np.ndarray, np.ndarray]:
    """For each polygon (S,), its component's number from 0, and whether that has open edges.

    Polygons are connected across the edges that exactly two of them share.
    """
    components, _, open_edges, _ = connected(mesh)
    return components, np.isin(components, components[open_edges[:, 0]])


def oriented_surface(polygons: Polygons, normals: str = "auto") -> dict[str, np.ndarray]:
    """The arrays of a surface part but for its fields: welded, and wound outward."""
    points, numbers = weld(polygons.points)
    mesh = Polygons(points, polygons.offsets, numbers[polygons.corners])
    centers, vectors = mesh.measure()
    if normals == "auto":
        flips = outward_winding(mesh, centers, vectors).flips
    else:
        flips = np.full(len(centers), normals == "inward")
    areas = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    vectors *= (np.where(flips, -1, 1) / np.maximum(areas, 1e-300))[:, None]
    vectors[areas == 0] = 0, 0, 1
    return {
        "surface_mesh_centers": centers.astype(np.float32),
        "surface_normals": vectors.astype(np.float32),
        "surface_areas": areas.astype(np.float32),
        "surface_polygon_points": points,
        "surface_polygon_offsets": mesh.offsets,
        "surface_polygon_corners": mesh.reversed_where(flips).corners,
    }


@helper
def _root(parents: Any, odd: Any, item: int) -> tuple[int, bool]:
    """Union-find with parity: the item's root, and whether it is wound against that root."""
    against = False
    while parents[item] != item:
        parent = parents[item]
        odd[item], parents[item] = odd[item] ^ odd[parent], parents[parent]
        against, item = against ^ odd[item], parents[item]
    return item, against


@kernel
def _connect(offsets: np.ndarray, corners: np.ndarray, point_count: int) -> tuple[Any, Any, Any, int]:
    count = len(offsets) - 1
    ends = np.zeros(point_count + 1, np.int64)
    edges = np.empty(len(corners), np.int64)  # grouped by lower point: upper point, polygon, direction
    for filling in (False, True):
        for polygon in range(count):
            for at in range(offsets[polygon], offsets[polygon + 1]):
                a, b = corners[at], corners[at + 1 if at + 1 < offsets[polygon + 1] else offsets[polygon]]
                if a != b and filling:
                    edges[ends[min(a, b)]] = (np.int64(max(a, b)) << 32) | (polygon << 1) | (a < b)
                    ends[min(a, b)] += 1
                elif a != b:
                    ends[min(a, b) + 1] += 1
        for point in range(0 if filling else point_count):
            ends[point + 1] += ends[point]
    parents, odd = np.arange(count, dtype=np.int32), np.zeros(count, np.bool_)
    open_edges, open_count, shared = np.empty((len(corners), 3), np.int32), 0, 0
    uses, partner = np.zeros(point_count, np.int32), np.empty(point_count, np.int64)
    for point in range(point_count):
        low = ends[point - 1] if point else 0
        for at in range(low, ends[point]):
            uses[edges[at] >> 32] += 1
            partner[edges[at] >> 32] = edges[at]
        for at in range(low, ends[point]):
            edge = edges[at]
            other, polygon = edge >> 32, (edge & 0xFFFFFFFF) >> 1
            if uses[other] == 1:
                open_edges[open_count, 0] = polygon
                open_edges[open_count, 1], open_edges[open_count, 2] = (point, other) if edge & 1 else (other, point)
                open_count += 1
            elif uses[other] == 2:
                first, first_odd = _root(parents, odd, polygon)
                second, second_odd = _root(parents, odd, (partner[other] & 0xFFFFFFFF) >> 1)
                if first != second:  # neighbours that agree run along their edge in opposite directions
                    parents[max(first, second)] = min(first, second)
                    odd[max(first, second)] = first_odd ^ second_odd ^ ((edge & 1) == (partner[other] & 1))
            shared += uses[other] > 2
            uses[other] = 0
    component, flips, components = np.empty(count, np.int32), np.empty(count, np.bool_), 0
    for polygon in range(count):
        first, flips[polygon] = _root(parents, odd, polygon)
        component[polygon] = components if first == polygon else component[first]
        components += first == polygon
    return component, flips, open_edges[:open_count].copy(), shared


@kernel
def _component_sums(component: Any, flips: Any, centers: Any, vectors: Any, count: int) -> np.ndarray:
    """(components, 9): area, flipped area, first moment (3), area vector (3), and three times the volume about the
    origin."""
    sums = np.zeros((count, 9))
    for i in range(len(component)):
        center, vector = point_at(centers, i), times(point_at(vectors, i), -1.0 if flips[i] else 1.0)
        area = np.sqrt(dot(vector, vector))
        if np.isfinite(area + dot(center, center)):
            for column, value in enumerate((area, area * flips[i], *times(center, area), *vector, dot(center, vector))):
                sums[component[i], column] += value
    return sums


def _hole_areas(
    points: np.ndarray, open_edges: np.ndarray, component: np.ndarray, flips: np.ndarray, count: int
) -> np.ndarray:
    """(count,): for each component, the sum of the areas that its loops of open edges span."""
    if not len(open_edges):
        return np.zeros(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    polygon, start, end = open_edges.T.astype(np.int64)
    ends_by_component = component[polygon].astype(np.int64) << 32 | np.stack([start, end])
    nodes = np.unique(ends_by_component, return_inverse=True)[1].reshape(2, -1)
    graph = coo_array((np.ones(len(polygon), bool), tuple(nodes)), shape=(nodes.max() + 1,) * 2)
    _, leaders, loop = np.unique(connected_components(graph, directed=False)[1][nodes[0]], True, True)
    origin = points[start[leaders]][loop].astype(float)
    swept = np.nan_to_num(np.cross(points[start] - origin, points[end] - origin))
    swept *= np.where(flips[polygon], -0.5, 0.5)[:, None]
    spans = np.stack([np.bincount(loop, swept[:, axis]) for axis in range(3)], axis=1)
    return np.bincount(component[polygon[leaders]], np.linalg.norm(spans, axis=1), count)
