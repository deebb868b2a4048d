"""The outline of a 2-D body: closed loops of segments in a coordinate plane through the origin.

Its measures are per unit span, so an area is a length. Searches take triangles, so a case keeps the outline as the
walls of a long prism. The first half of those triangles begin with the segments, in their order.
"""

from typing import NamedTuple

import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.geometry.polygons import Polygons

_FLAT = 1e-5  # of the longest side
_ROUNDING = 3e-7  # likewise
_WIDEST_GAP = 0.03  # of the longest side. A blunt trailing edge is often left open.


class Loops(NamedTuple):
    """Segments that follow each other anticlockwise, loop after loop, as seen from the span's positive side."""

    points: np.ndarray  # (V, 3) float32
    segments: np.ndarray  # (S, 2)
    sources: np.ndarray  # (S,) the given segment that each one is. One that closes a gap has its neighbour's.
    is_given: np.ndarray  # (S,) false for one that closes a gap
    bodies: int


def is_outline(faces: np.ndarray) -> bool:
    return faces.shape[1:] == (2,)


def flat_axis(points: np.ndarray) -> int | None:
    """The one axis along which the points (N, 3) have no extent, if there is one."""
    sides = np.ptp(points, axis=0)
    flat = np.flatnonzero(sides <= _FLAT * sides.max())
    return int(flat[0]) if len(flat) == 1 else None


def plane_axes(span_axis: int) -> list[int]:
    """The two that make a right-handed system with the span."""
    return [(span_axis + 1) % 3, (span_axis + 2) % 3]


def flattened(points: np.ndarray, span_axis: int) -> np.ndarray:
    """(N, 3), moved along the span into the plane through the origin."""
    return np.where(np.arange(3) == span_axis, 0, points).astype(points.dtype)


def with_span(values: np.ndarray, span_axis: int) -> np.ndarray:
    """(N, 3), of points or vectors (N, 2) whose components are in the order x, y, z."""
    return np.insert(values, span_axis, 0, axis=1)


def span_axis_of(points: np.ndarray, origin: str) -> int:
    """Of the points (N, 3) that an outline uses."""
    if (axis := flat_axis(points)) is None:
        raise DataError(
            f"{origin}: it holds lines, as the wall of a 2D flow does, but they enclose nothing in a plane of constant "
            "x, y or z. Give the body's outline in such a plane, or the polygons of a 3D body."
        )
    return axis


def slab_as_lines(mesh: Polygons) -> Polygons | None:
    """The wall of a slab that is one cell thick, with a line for each of its quads. None for any other mesh."""
    if len(mesh.offsets) < 4 or (np.diff(mesh.offsets) != 4).any():
        return None
    quads = mesh.corners.reshape(-1, 4)
    for axis in range(3):
        levels = mesh.points[quads, axis]
        low, high = levels.min(), levels.max()
        is_low, is_high = (np.abs(levels - end) < 1e-3 * (high - low) for end in (low, high))
        if (is_low.sum(1) == 2).all() and (is_high.sum(1) == 2).all():
            lines = Polygons.of_faces(flattened(mesh.points, axis), quads[is_low].reshape(-1, 2))
            if flat_axis(lines.points[lines.corners]) == axis:
                return lines
    return None


def loops_of(points: np.ndarray, segments: np.ndarray, origin: str) -> Loops:
    """Of float32 points (P, 3), and segments (S, 2) in any order and direction. Small gaps are closed.

    Raises:
        DataError: The segments are not the outlines of separate bodies in one plane.
    """
    span_axis = span_axis_of(points[segments.ravel()], origin)
    points, segments, sources = _welded(flattened(points, span_axis), segments)
    given = len(segments)
    segments, sources = _closed(points, segments, sources, origin)
    plane, loops = points[:, plane_axes(span_axis)].astype(float), []
    for rows, starts in _walks(segments):
        if cross(plane[starts], plane[np.roll(starts, -1)]).sum() < 0:
            rows, starts = rows[::-1], np.roll(starts[::-1], 1)
        loops.append(np.column_stack([starts, np.roll(starts, -1), rows]))
    _check_are_apart(points, plane, [loop[:, :2] for loop in loops], origin)
    table = np.concatenate(loops)
    return Loops(points, table[:, :2].astype(np.int32), sources[table[:, 2]], table[:, 2] < given, len(loops))


def oriented_lines(lines: Polygons, origin: str) -> dict[str, np.ndarray]:
    """The arrays of a surface part but for its fields, as `oriented_surface` gives them for polygons."""
    given = lines.corners.reshape(-1, 2)
    loops, span_axis = loops_of(lines.points, given, origin), span_axis_of(lines.points[lines.corners], origin)
    steps = np.diff(lines.points[given].astype(float), axis=1)[:, 0]
    agreement = (np.diff(loops.points[loops.segments], axis=1)[:, 0] * steps[loops.sources]).sum(1)
    signs = np.ones(len(given))
    signs[loops.sources[loops.is_given]] = np.where(agreement[loops.is_given] < 0, -1, 1)
    lengths = np.linalg.norm(steps, axis=1)
    normals = np.cross(steps, np.eye(3)[span_axis]) * (signs / np.maximum(lengths, 1e-300))[:, None]
    normals[lengths == 0, plane_axes(span_axis)[0]] = 1
    return {
        "surface_mesh_centers": lines.points[given].mean(1, dtype=float).astype(np.float32),
        "surface_normals": normals.astype(np.float32) + 0,
        "surface_areas": lengths.astype(np.float32),
        "surface_polygon_points": lines.points,
        "surface_polygon_offsets": lines.offsets,
        "surface_polygon_corners": np.where(signs[:, None] < 0, given[:, ::-1], given).ravel(),
    }


def prism_of(loops: Loops, span_axis: int) -> Polygons:
    """Its walls reach a body's length to either side, so that a point in the plane can tell inside from outside."""
    reach = np.ptp(loops.points, axis=0).max() * np.eye(3, dtype=np.float32)[span_axis]
    (start, end), count = loops.segments.T, len(loops.points)
    faces = np.vstack(
        [np.column_stack([start, end, end + count]), np.column_stack([start, end + count, start + count])]
    )
    return Polygons.of_faces(np.vstack([loops.points - reach, loops.points + reach]), faces.astype(np.int32))


def outline_of_prism(vertices: np.ndarray, faces: np.ndarray, span_axis: int) -> tuple[np.ndarray, np.ndarray]:
    """The points (V, 3) and the segments (S, 2) that `prism_of` was given, with the points in another order."""
    used, numbers = np.unique(faces[: len(faces) // 2, :2], return_inverse=True)
    return flattened(vertices[used], span_axis), numbers.reshape(-1, 2).astype(np.int32)


def cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of vectors (..., 2)."""
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _welded(points: np.ndarray, segments: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Distinct points, and distinct segments that have a length, each with its row among the given ones.

    Only loose ends are joined, since the two sides of a cusp come closer than rounding does.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    used, numbers = np.unique(segments, return_inverse=True)
    points, segments = points[used] + 0, numbers.reshape(-1, 2)
    rounding = _ROUNDING * np.ptp(points, axis=0).max()
    loose = np.flatnonzero(np.bincount(segments.ravel()) == 1)
    is_short = np.linalg.norm(np.diff(points[segments], axis=1)[:, 0], axis=1) <= rounding
    pairs = np.vstack([segments[is_short], loose[KDTree(points[loose]).query_pairs(rounding, output_type="ndarray")]])
    groups = connected_components(coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(points),) * 2), False)[1]
    points = points[np.unique(groups, return_index=True)[1]]
    order = np.lexsort(points.T)  # so that the file's order leaves no trace
    segments = np.argsort(order)[groups[segments]]
    rows = np.sort(np.unique(np.sort(segments, axis=1), axis=0, return_index=True)[1])
    rows = rows[segments[rows, 0] != segments[rows, 1]]
    return points[order], segments[rows], rows


def _closed(
    points: np.ndarray, segments: np.ndarray, sources: np.ndarray, origin: str
) -> tuple[np.ndarray, np.ndarray]:
    """With a further segment between each two loose ends that are nearest to each other."""
    from scipy.spatial import KDTree

    uses = np.bincount(segments.ravel(), minlength=len(points))
    if (uses > 2).any():
        raise DataError(
            f"{origin}: more than two of its lines meet at {_shown(points[uses.argmax()])}. Give the outline of a body "
            "that has some thickness everywhere, without any line inside it."
        )
    rows, sides = np.nonzero(uses[segments] == 1)
    if not len(rows):
        return segments, sources
    loose = segments[rows, sides]
    gaps, nearest = (own[:, 1] for own in KDTree(points[loose]).query(points[loose], 2))
    is_open = (gaps > _WIDEST_GAP * np.ptp(points, axis=0).max()) | (nearest[nearest] != np.arange(len(loose)))
    if is_open.any():
        raise DataError(
            f"{origin}: its 2D outline does not close: it ends at {_shown(points[loose[is_open.argmax()]])}. Give "
            "every line of the body's wall, and check raw.patches; or for half a body, set raw.half_model."
        )
    is_first = np.arange(len(loose)) < nearest
    bridges = np.column_stack([loose, loose[nearest]])[is_first]
    return np.vstack([segments, bridges]), np.concatenate([sources, sources[rows[is_first]]])


def _walks(segments: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each loop, its segments' rows and the points that they start from. It starts at its lowest-numbered point."""
    rows_at = (np.argsort(segments.ravel(), kind="stable") // 2).reshape(-1, 2).tolist()
    used, ends = np.unique(segments).tolist(), segments.tolist()
    touching, walks = dict(zip(used, rows_at, strict=True)), []
    for point in used:
        rows, starts = [-1], []
        while pair := touching.pop(point, None):
            rows.append(pair[0] if pair[0] != rows[-1] else pair[1])
            starts.append(point)
            point = sum(ends[rows[-1]]) - point
        if starts:
            walks.append((np.array(rows[1:]), np.array(starts)))
    return walks


def _check_are_apart(points: np.ndarray, plane: np.ndarray, loops: list[np.ndarray], origin: str) -> None:
    from scipy.spatial import KDTree

    segments = np.concatenate(loops)
    starts, ends = plane[segments.T]
    middles, lengths = (starts + ends) / 2, np.linalg.norm(ends - starts, axis=1)
    near = KDTree(middles).query_ball_point(middles, lengths)  # of two that cross, the longer finds the shorter
    first, second = np.arange(len(near)).repeat(list(map(len, near))), np.concatenate(near).astype(int)

    def parts(line: np.ndarray, other: np.ndarray) -> np.ndarray:
        step = ends[line] - starts[line]
        sides = [cross(step, own[other] - starts[line]) / lengths[line] for own in (starts, ends)]
        return (np.min(sides, 0) < -rounding) & (np.max(sides, 0) > rounding)

    owners, rounding = np.arange(len(loops)).repeat(list(map(len, loops))), _ROUNDING * np.ptp(plane, axis=0).max()
    touching = (owners[first] != owners[second]) & (np.abs(starts[first] - starts[second]).max(1) <= rounding)
    if (crossing := touching | (parts(first, second) & parts(second, first))).any():
        place = _shown(points[segments[first[crossing.argmax()], 0]])
        raise DataError(
            f"{origin}: its 2D outline crosses or meets itself near {place}. Check the order of its points, and give "
            "each body once."
        )
    for number, loop in enumerate(loops):
        before, after = starts - plane[loop[0, 0]], ends - plane[loop[0, 0]]
        angles = np.arctan2(cross(before, after), (before * after).sum(1))
        if len(loop) < 3 or angles[owners != number].sum() > np.pi:
            raise DataError(
                f"{origin}: its 2D outline through {_shown(points[loop[0, 0]])} encloses nothing, or lies inside "
                "another, such as the far field's. Give the body's wall alone, or choose it with raw.patches."
            )


def _shown(point: np.ndarray) -> list[float]:
    return [float(f"{value:.4g}") for value in point]
