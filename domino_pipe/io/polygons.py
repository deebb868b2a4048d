"""Polygon meshes: their measures, and how they are welded and wound outward."""

from typing import Any, NamedTuple

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.triples import cross, dot, minus, plus, times
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import parallel_ranges

# A part whose holes are less than this share of its area encloses a volume, and so has an outside of its own.
_SHELL_OPENNESS = 0.2


class Polygons(NamedTuple):
    points: np.ndarray  # (P, 3) float32
    offsets: np.ndarray  # (S + 1,) int64
    corners: np.ndarray  # (offsets[-1],) int32

    @classmethod
    def of_triangles(cls, vertices: np.ndarray, faces: np.ndarray) -> "Polygons":
        return cls(vertices, np.arange(0, faces.size + 1, 3), faces.reshape(-1))

    def measure(self) -> tuple[np.ndarray, np.ndarray]:
        """Centroids (S, 3) and area vectors (S, 3), in float64."""
        centers, vectors = np.empty((2, len(self.offsets) - 1, 3))
        parallel_ranges(lambda a, b: _measure(*self, centers, vectors, a, b), len(centers), 1 << 16)
        return centers, vectors

    def reversed_where(self, flips: np.ndarray) -> "Polygons":
        return self._replace(corners=_reversed(self.offsets, self.corners, flips)) if flips.any() else self

    def subset(self, keep: np.ndarray) -> "Polygons":
        sizes = np.diff(self.offsets)
        return Polygons(
            self.points, np.concatenate([[0], np.cumsum(sizes[keep])]), self.corners[np.repeat(keep, sizes)]
        )

    def fan(self) -> tuple[np.ndarray, np.ndarray]:
        """Triangles (F, 3), and the polygon (F,) that each came from."""
        counts = np.maximum(np.diff(self.offsets) - 2, 0)
        owners = np.repeat(np.arange(len(counts)), counts)
        first = self.offsets[owners]
        second = first + 1 + np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        return self.corners[np.stack([first, second, second + 1], axis=1)], owners


class Winding(NamedTuple):
    flips: np.ndarray  # (S,) bool: the polygons that face inward
    parts: int
    open_edges: int
    shared_edges: int  # those with more than two polygons


@profile
def outward_winding(mesh: Polygons, centers: np.ndarray, vectors: np.ndarray) -> Winding:
    """Winds each connected part of a welded mesh one way. A shell faces out by its own volume; open patches keep
    the sense that they have among themselves, and turn with the mesh as a whole."""
    part, flips, open_edges, shared_edges = _connect(mesh.offsets, mesh.corners, len(mesh.points))
    count = int(part.max()) + 1
    sums = _part_sums(part, flips, centers, vectors, count)
    area, flipped_area, moment, vector, flux = sums[:, 0], sums[:, 1], sums[:, 2:5], sums[:, 5:8], sums[:, 8]
    as_given = np.where(flipped_area > area / 2, -1, 1)
    own_volume = flux - (moment * vector).sum(1) / np.maximum(area, 1e-300)
    common_volume = flux - vector @ (moment.sum(0) / max(area.sum(), 1e-300))
    holes = _hole_areas(mesh.points, open_edges, part, flips, count)
    is_shell = (holes < _SHELL_OPENNESS * area) & (np.abs(own_volume) > 1e-7 * area**1.5)
    # Patches that enclose something between them decide for themselves; a lone baffle follows the shells.
    patch_volume, patch_area = (as_given * common_volume)[~is_shell].sum(), area[~is_shell].sum()
    decides = patch_area > area.sum() / 2 or not is_shell.any()
    whole = 1 if (patch_volume if decides else (as_given * common_volume).sum()) >= 0 else -1
    turn = np.where(is_shell, own_volume < 0, as_given * whole < 0)
    return Winding(flips ^ turn[part], count, len(open_edges), shared_edges)


def oriented_surface(polygons: Polygons, normals: str = "auto") -> dict[str, np.ndarray]:
    """The arrays of a surface part but for its fields: welded, and wound outward."""
    points, numbers = weld(polygons.points)
    mesh = Polygons(points, polygons.offsets, numbers[polygons.corners])
    centers, vectors = mesh.measure()
    flips = (
        outward_winding(mesh, centers, vectors).flips
        if normals == "auto"
        else np.full(len(centers), normals == "inward")
    )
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


def weld(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of float32 points (P, 3) in order of appearance, and each point's row (P,) among them."""
    numbers, firsts = number_rows((points + np.float32(0)).view(np.int32))  # adding zero turns -0.0 into 0.0
    return points[firsts], numbers


@kernel
def number_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For int32 rows (N, 3): each one's number among the distinct rows, and where those first stand."""
    width = 2
    while (1 << width) < 1.5 * len(rows):
        width += 1
    table = np.full(1 << width, -1, np.int32)
    numbers, firsts, count = np.empty(len(rows), np.int32), np.empty(len(rows), np.int32), 0
    for i in range(len(rows)):
        a, b, c = rows[i, 0], rows[i, 1], rows[i, 2]
        mixed = (a * 0x2545F4914F6CDD1D + b) * 0x5851F42D4C957F2D + c
        slot = (((mixed ^ (mixed >> 29)) * 0x2545F4914F6CDD1D) >> (64 - width)) & (len(table) - 1)
        while table[slot] >= 0 and not (
            rows[table[slot], 0] == a and rows[table[slot], 1] == b and rows[table[slot], 2] == c
        ):
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot], numbers[i], firsts[count] = i, count, i
            count += 1
        else:
            numbers[i] = numbers[table[slot]]
    return numbers, firsts[:count]


@helper
def _point(points: Any, index: int) -> Any:
    return np.float64(points[index, 0]), np.float64(points[index, 1]), np.float64(points[index, 2])


@kernel
def _measure(points: Any, offsets: Any, corners: Any, centers: Any, vectors: Any, start: int, stop: int) -> None:
    """A fan about the mean corner, which also serves warped polygons, and keeps the centroid within their bounds."""
    for polygon in range(start, stop):
        low, high = offsets[polygon], offsets[polygon + 1]
        mean = vector = moment = (0.0, 0.0, 0.0)
        for at in range(low, high):
            mean = plus(mean, _point(points, corners[at]))
        mean, total = times(mean, 1 / max(high - low, 1)), 0.0
        for at in range(low, high):
            a, b = (
                minus(_point(points, corners[at]), mean),
                minus(_point(points, corners[at + 1 if at + 1 < high else low]), mean),
            )
            normal = cross(a, b)
            size = np.sqrt(dot(normal, normal))
            vector, moment, total = plus(vector, normal), plus(moment, times(plus(a, b), size)), total + size
        centers[polygon, 0], centers[polygon, 1], centers[polygon, 2] = plus(
            mean, times(moment, 1 / max(3 * total, 1e-300))
        )
        vectors[polygon, 0], vectors[polygon, 1], vectors[polygon, 2] = times(vector, 0.5)


@kernel
def _reversed(offsets: np.ndarray, corners: np.ndarray, flips: np.ndarray) -> np.ndarray:
    result = corners.copy()
    for polygon in range(len(flips)):
        if flips[polygon]:
            for at in range(offsets[polygon] + 1, offsets[polygon + 1]):
                result[at] = corners[offsets[polygon] + offsets[polygon + 1] - at]
    return result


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
    """Each polygon's part and its sense within it; open edges (E, 3) as polygon, from, to; the count of shared
    edges."""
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
    part, flips, parts = np.empty(count, np.int32), np.empty(count, np.bool_), 0
    for polygon in range(count):
        first, flips[polygon] = _root(parents, odd, polygon)
        part[polygon] = parts if first == polygon else part[first]
        parts += first == polygon
    return part, flips, open_edges[:open_count].copy(), shared


@kernel
def _part_sums(part: Any, flips: Any, centers: Any, vectors: Any, count: int) -> np.ndarray:
    """(parts, 9): area, flipped area, first moment (3), area vector (3), and three times the volume about the
    origin."""
    sums = np.zeros((count, 9))
    for i in range(len(part)):
        center, vector = _point(centers, i), times(_point(vectors, i), -1.0 if flips[i] else 1.0)
        area = np.sqrt(dot(vector, vector))
        if np.isfinite(area + dot(center, center)):
            for column, value in enumerate((area, area * flips[i], *times(center, area), *vector, dot(center, vector))):
                sums[part[i], column] += value
    return sums


def _hole_areas(
    points: np.ndarray, open_edges: np.ndarray, part: np.ndarray, flips: np.ndarray, count: int
) -> np.ndarray:
    """(parts,) the area that the loops of open edges span."""
    if not len(open_edges):
        return np.zeros(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    polygon, start, end = open_edges.T.astype(np.int64)
    nodes = np.unique(part[polygon].astype(np.int64) << 32 | np.stack([start, end]), return_inverse=True)[1].reshape(
        2, -1
    )
    graph = coo_array((np.ones(len(polygon), bool), tuple(nodes)), shape=(nodes.max() + 1,) * 2)
    _, leaders, loop = np.unique(connected_components(graph, directed=False)[1][nodes[0]], True, True)
    origin = points[start[leaders]][loop].astype(float)
    swept = (
        np.nan_to_num(np.cross(points[start] - origin, points[end] - origin))
        * np.where(flips[polygon], -0.5, 0.5)[:, None]
    )
    spanned = np.linalg.norm([np.bincount(loop, swept[:, axis]) for axis in range(3)], axis=0)
    return np.bincount(part[polygon[leaders]], spanned, count)
