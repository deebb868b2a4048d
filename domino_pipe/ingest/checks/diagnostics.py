"""Measures what the physics checks need of a case's arrays, by a few sums and a few sampled searches.

A cell has the centre x, the outward unit normal n and the area A. L is the longest side of the body's bounding box. The
results are listed in `cases/records.py`.
"""

import functools
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.records import Diagnostics
from domino_pipe.geometry.polygons import Polygons, evenly_by_area
from domino_pipe.geometry.repair import longest_side
from domino_pipe.kernels.cpu.search.distance import closest_faces, query_mesh
from domino_pipe.kernels.cpu.search.mesh_tree import MeshTree, build_mesh_tree

SUMMED_ROWS = 1 << 18  # of a surface on disk
_SAMPLED_ROWS = 2048
_SEARCHED_ROWS = 128
_UPSTREAM_ROWS = 16
_SKEW = np.array([0.5437, 0.2956, 0.1607], np.float32)  # a direction along which no two cells of a mesh line up


def diagnostics_of(case: Case) -> Diagnostics:
    """The measurements that the case records, or else fresh ones from its arrays."""
    if "evidence" in case.info.provenance:
        return case.info.provenance["evidence"]
    tree = functools.cache(lambda: build_mesh_tree(*case.triangles()))
    of_surface = _of_surface if case.span_axis is None else _of_outline
    found = of_surface(case, tree()) if case.rows("surface") else _of_geometry(case)
    if case.info.geometry["connected_parts"] > 1 and not found.get("is_sheet") and case.span_axis is None:
        found["doubled_share"] = _doubled_share(case, tree())
    if "surface_fields" in case.arrays:
        found |= _of_pressure(case)
    if "volume_fields" in case.arrays:
        found |= _of_volume(case, tree())
    return found


def sample_rows(case: Case, part: str, count: int = _SAMPLED_ROWS) -> Any:
    """A fair sample of a part's rows, as an index. Rows on disk are already shuffled."""
    if case.rows(part) <= count or not isinstance(case.arrays[f"{part}_mesh_centers"], np.ndarray):
        return slice(count)
    return np.random.default_rng(0).integers(case.rows(part), size=count)


def _summed_rows(case: Case) -> slice:
    """All of a surface in memory, or a fair sample of one on disk."""
    return slice(None if isinstance(case.arrays["surface_areas"], np.ndarray) else SUMMED_ROWS)


def box_distances(case: Case, points: np.ndarray) -> np.ndarray:
    """(N,) how far points (N, 3) lie outside the body's bounding box along any one axis. It is negative inside."""
    low, high = case.info.geometry["bounds"]
    return functools.reduce(np.maximum, np.maximum(low - points, points - high).T)


def _openings(net: np.ndarray, holes: Any = 0.0) -> list[list[float]]:
    """(2, 3) the area that the skin lacks, facing down and up each axis.

    `net` (3,) is sum(n A), which is 0 for a closed skin. Holes that face each other cancel in that sum, so their total
    area along each axis is given as `holes` (3,).
    """
    both_ways = np.maximum(np.abs(net), holes)
    return [((both_ways + net) / 2).tolist(), ((both_ways - net) / 2).tolist()]


def _facing_holes(case: Case, centers: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(3,) the least total area of holes at the two ends of each axis, from centres and area vectors (N, 3).

    By the divergence theorem, V_i = sum((x_i - m_i) n_i A) is the volume of a closed skin for each axis i, where m is
    the middle of its box. Holes lower V_i by at most their area times half the box's side s_i, so they have at least
    the area 2 (median(V) - V_i) / s_i. Unlike a count of open edges, this ignores unwelded seams.
    """
    low, high = np.array(case.info.geometry["bounds"])
    volumes = np.einsum("ij,ij->j", centers, vectors, dtype=float)
    volumes -= (low + high) / 2 * np.einsum("ij->j", vectors, dtype=float)
    return 2 * (np.median(volumes) - volumes) / np.maximum(high - low, 1e-3 * (high - low).max())


def _of_geometry(case: Case) -> Diagnostics:
    """For a case without a surface, whose skin is its triangles."""
    found = Diagnostics(area=case.info.geometry["area"], openings=_openings(np.zeros(3)))
    if case.info.geometry["defects"]["open_edges"]:
        centers, vectors = Polygons.of_faces(*case.triangles()).measure()
        found["openings"] = _openings(vectors.sum(axis=0), _facing_holes(case, centers, vectors))
        found["flat_ends"] = _flat_ends(case, centers[evenly_by_area(np.linalg.norm(vectors, axis=1), _SEARCHED_ROWS)])
    return found


def _of_outline(case: Case, tree: MeshTree) -> Diagnostics:
    """Reading has refused an outline that does not close, and has turned its lines outward."""
    centers, lengths = case.arrays["surface_mesh_centers"][:], case.arrays["surface_areas"][:]
    picks, size = evenly_by_area(lengths, _SEARCHED_ROWS), longest_side(case.info.geometry)
    gaps = np.maximum(np.abs(query_mesh(tree, centers[picks])[:, 0]) - lengths[picks] / 4, 0) / size
    found = Diagnostics(area=float(lengths.sum(dtype=float)), openings=_openings(np.zeros(3)))
    found["repeated_share"] = _repeated_share(centers, np.ones_like(centers), picks, 1e-7 * size)  # however they face
    return found | Diagnostics(gaps=np.quantile(gaps, [0.8, 0.95]).tolist())


def _flat_ends(case: Case, points: np.ndarray) -> list[list[float]]:
    """(2, 3) the share of the skin within 1e-4 L of each face of its box, from points (N, 3) spread evenly over it."""
    reach = 1e-4 * longest_side(case.info.geometry)
    return [(np.abs(points - end) < reach).mean(axis=0).tolist() for end in case.info.geometry["bounds"]]


def _repeated_share(centers: np.ndarray, normals: np.ndarray, picks: np.ndarray, reach: float) -> float:
    """The share of the picked cells that have a twin: another cell within `reach` whose normal has n . n' > 0.9."""
    keys = np.einsum("ij,j->i", centers, _SKEW)
    picks = picks[np.argsort(keys[picks])]
    places = np.minimum(np.searchsorted(keys[picks], keys - reach), len(picks) - 1)
    rows = np.flatnonzero(np.abs(keys[picks][places] - keys) <= reach)
    nearest = picks[places[rows]]
    is_twin = (rows != nearest) & (np.abs(centers[rows] - centers[nearest]).max(axis=1) <= reach)
    is_twin &= np.einsum("ij,ij->i", normals[rows], normals[nearest]) > 0.9
    return float(np.isin(picks, nearest[is_twin]).mean())


def _of_surface(case: Case, tree: MeshTree) -> Diagnostics:
    """The surface's area, its openings, its distance from the geometry, and its orientation.

    With S = sum(A), the flux F = sum((x - centroid) . n A) is three times the enclosed volume. The surface is a
    two-sided sheet if |sum(n A)| < 1e-5 S and |F| < 1e-5 S^1.5, and it is inside out if F < -1e-3 S^1.5.
    """
    rows = _summed_rows(case)
    centers, areas = case.arrays["surface_mesh_centers"][rows], case.arrays["surface_areas"][rows]
    normals, weights = case.outward_normals(rows), areas.astype(float)
    scale, area = case.rows("surface") / len(areas), weights.sum()
    net = np.einsum("i,ij->j", weights, normals)
    flux = np.einsum("i,i->", weights, np.einsum("ij,ij->i", centers, normals))
    flux -= net @ case.info.geometry["centroid"]  # three times the volume within
    is_sheet = np.linalg.norm(net) < 1e-5 * area and abs(flux) < 1e-5 * area**1.5
    if scale > 1:  # what sampling alone explains is no opening
        net = np.sign(net) * np.maximum(np.abs(net) - 4 * np.linalg.norm(weights), 0)

    picks = evenly_by_area(areas, _SEARCHED_ROWS)
    distances = np.abs(query_mesh(tree, centers[picks])[:, 0])
    gaps = np.sort(np.maximum(distances - np.sqrt(areas[picks]) / 4, 0))  # a coarse cell cuts corners
    gaps = gaps[[len(gaps) * 80 // 100, len(gaps) * 95 // 100]] / longest_side(case.info.geometry)
    found = Diagnostics(area=float(area * scale), openings=_openings(net * scale), gaps=gaps.tolist())
    if "surface_polygon_offsets" not in case.arrays:  # curated cells, which are often a random choice
        found["scatter"] = (scale * np.linalg.norm(weights[:, None] * normals, axis=0)).tolist()
    elif scale == 1:
        found["openings"] = _openings(net, _facing_holes(case, centers, areas[:, None] * normals))
    found["flat_ends"] = _flat_ends(case, centers[picks])
    found["repeated_share"] = _repeated_share(centers, normals, picks, 1e-5 * longest_side(case.info.geometry))
    return found | Diagnostics(is_sheet=bool(is_sheet), is_inside_out=bool(flux < -1e-3 * area**1.5))


def _doubled_share(case: Case, tree: MeshTree) -> float:
    """The share of the geometry's area that has a second skin right beside it.

    A step of 2e-4 L off a lone skin, to either side, is still nearest to the triangle that it left or to a neighbour.
    The skin counts as doubled where it is nearest to some other triangle with n . n' > 0.9.
    """
    vertices, faces = case.triangles()

    def unit(vectors: np.ndarray) -> np.ndarray:
        return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)

    centers, vectors = Polygons.of_faces(vertices, faces).measure()
    picks = evenly_by_area(np.sqrt(np.einsum("ij,ij->i", vectors, vectors)), _SEARCHED_ROWS)
    centers, normals = centers[picks], unit(vectors[picks])
    step = 2e-4 * longest_side(case.info.geometry) * normals
    is_doubled = np.zeros(len(picks), bool)
    for probes in (centers + step, centers - step):
        nearest = closest_faces(tree, probes.astype(np.float32))
        touches = (faces[nearest][:, :, None] == faces[picks][:, None, :]).any(axis=(1, 2))
        is_parallel = np.einsum("ij,ij->i", unit(vectors[nearest]), normals) > 0.9
        is_doubled |= is_parallel & ~touches
    return float(is_doubled.mean())


def _of_pressure(case: Case) -> Diagnostics:
    """The highest values of Cp = 2 p*, and the mean outward normal of the cells that have them."""
    rows = _summed_rows(case)
    pressure = case.arrays["surface_fields"][rows][:, 0]
    # A few cells may lie far above stagnation, as where a wheel meets the road.
    rank = len(pressure) - 1 - len(pressure) // 300
    usual_peak = np.partition(pressure, rank)[rank]
    normal = case.outward_normals(rows)[pressure >= usual_peak].mean(axis=0)
    if case.span_axis is not None:  # an airfoil's stagnation point lies so far around its nose that it may face aft
        offset = case.arrays["surface_mesh_centers"][rows][pressure.argmax()] - case.info.geometry["centroid"]
        normal = offset / np.linalg.norm(offset)
    return Diagnostics(peak_cp=[2 * float(usual_peak), 2 * float(pressure.max())], stagnation_normal=normal.tolist())


def _of_volume(case: Case, tree: MeshTree) -> Diagnostics:
    """From 2,048 sampled cells. One is inside the body if it lies more than 0.01 L below the skin."""
    rows, geometry = sample_rows(case, "volume"), case.info.geometry
    points, fields = case.arrays["volume_mesh_centers"][rows], case.arrays["volume_fields"][rows]
    beyond = box_distances(case, points)
    candidates = points[beyond <= 0]
    searched = candidates[:: len(candidates) // _SEARCHED_ROWS + 1]
    depths = -query_mesh(tree, np.ascontiguousarray(searched))[:, 0]
    inside = (depths > 0.01 * longest_side(geometry)).sum() * len(candidates) / max(len(searched), 1)
    found = Diagnostics(inside=[round(inside), len(points)])
    if fields.shape[1] >= 3:
        near = len(points) * 9 // 10
        far_rows = np.argpartition(beyond, near)[near:]
        farthest = fields[far_rows].astype(float)
        found["mean_velocity"] = fields[:, :3].mean(axis=0, dtype=float).tolist()
        found["free_speed"] = float(np.median(np.linalg.norm(farthest[:, :3], axis=1)))
        found["far_distance"] = float(np.median(beyond[far_rows])) / longest_side(geometry)
        if fields.shape[1] >= 4:
            found["far_cp"] = 2 * float(np.median(farthest[:, 3]))
        is_ahead = (points - geometry["centroid"]) @ found["mean_velocity"] < 0
        found |= _of_upstream(case, points[is_ahead], fields[is_ahead, :3], beyond[is_ahead])
    return found


def _of_upstream(case: Case, points: np.ndarray, velocities: np.ndarray, distances: np.ndarray) -> Diagnostics:
    """Of the cells ahead of the body: their points (N, 3), velocities (N, 3), and distances (N,) from its box."""
    rows = np.argsort(distances)[-_UPSTREAM_ROWS:]
    if len(rows) < _UPSTREAM_ROWS or distances[rows[0]] <= 0:
        return {}
    ranks, (low, high) = [4, _UPSTREAM_ROWS // 2, -5], np.array(case.info.geometry["bounds"])
    offsets = points[rows] - case.info.geometry["centroid"]
    has_room = np.minimum(low - points.min(axis=0), points.max(axis=0) - high) > (high - low) / 2
    return Diagnostics(
        upstream_velocities=np.sort(velocities[rows], axis=0)[ranks].tolist(),
        upstream_distance=float(np.median(distances[rows])),
        upstream_surrounds=(has_room & (offsets < 0).any(axis=0) & (offsets > 0).any(axis=0)).tolist(),
    )
