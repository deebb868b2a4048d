"""Quadrature points on triangles, which move and grow with the vertices and never jump.

The integral of f over the surface is sum_i share_i * area(face_i) * f(x_i), where x_i = sum_c weight_ic * corner_c.

A triangle is cut into strips across its longest edge, and each strip into cells. All but the last have one size, and
the last grows from nothing. Where two edges are nearly equally long, both cuts are blended.

Countless slivers would have too many strips. Each sliver then gets points in proportion to its area, at other places
along it than its neighbours do, so that together they cover the surface as evenly as the strips would have.
"""

from typing import Any, NamedTuple

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.search.ordering import tree_order

_BLEND = 0.03  # an edge that is this much shorter than the longest no longer counts
MOST_STRIPS = 1 << 19  # over all triangles; beyond it, slivers share about half as many points
_GOLDEN = (5**0.5 - 1) / 2


class Quadrature(NamedTuple):
    faces: np.ndarray  # (P,)
    weights: np.ndarray  # (P, 3), of the face's corners in the point
    shares: np.ndarray  # (P,), of the face's area


def quadrature_of(vertices: np.ndarray, faces: np.ndarray, size: float) -> Quadrature:
    """With cells of about `size`. It is exact for linear functions, but on countless slivers."""
    corners = vertices[faces].astype(np.float64)
    edges = np.roll(corners, -1, axis=1) - corners
    squares = np.einsum("ijk,ijk->ij", edges, edges)
    lengths, slivers, table = np.sqrt(squares.max(axis=1)), np.zeros(len(faces), bool), np.empty((0, 5))
    if lengths.sum() / size > MOST_STRIPS + len(faces):
        areas = np.linalg.norm(np.cross(edges[:, 0], edges[:, 1]), axis=1)
        counts = np.maximum(np.ceil(areas / areas.sum() * MOST_STRIPS / 2), 1).astype(np.int64)
        slivers = counts < lengths / size
        table = _along_slivers(corners[slivers], squares[slivers], counts[slivers])
        table[:, 0] = np.flatnonzero(slivers)[table[:, 0].astype(np.int64)]
    in_cells = squares[~slivers] / size**2
    cells = np.empty((_cut(in_cells, np.empty((0, 5))), 5))
    _cut(in_cells, cells)
    cells[:, 0] = np.flatnonzero(~slivers)[cells[:, 0].astype(np.int64)]
    table = np.concatenate([cells, table])
    return Quadrature(table[:, 0].astype(np.int64), table[:, 1:4].astype(np.float32), table[:, 4].astype(np.float32))


def _along_slivers(corners: np.ndarray, squares: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Rows as `_cut` gives them: so many points on each sliver's middle line, at even steps of its area."""
    phases = np.empty(len(counts))
    phases[tree_order(corners.mean(axis=1))] = (np.arange(len(counts)) + 0.5) * _GOLDEN % 1
    owners = np.arange(len(counts)).repeat(counts)
    rows, edge = np.arange(len(owners)), squares.argmax(axis=1)[owners]
    swept = (rows - (np.cumsum(counts) - counts)[owners] + phases[owners]) / counts[owners]
    base, after, opposite = (squares[owners, (edge + turn) % 3] for turn in range(3))
    apex = ((base + opposite - after) / (2 * base)).clip(1e-6, 1 - 1e-6)
    u = np.where(swept < apex, np.sqrt(swept * apex), 1 - np.sqrt((1 - swept) * (1 - apex)))
    v = np.minimum(u / apex, (1 - u) / (1 - apex)) / 2
    table = np.column_stack([owners, np.empty((len(owners), 3)), 1 / counts[owners]])
    for turn, weights in enumerate((1 - u - v * (1 - apex), u - v * apex, v)):
        table[rows, 1 + (edge + turn) % 3] = weights
    return table


@kernel
def _cut(squares: Any, table: Any) -> int:
    """Of the edges' squared lengths (F, 3), in cells. Fills as many rows as `table` has, and gives their number."""
    count = 0
    for face in range(len(squares)):
        longest = max(squares[face, 0], squares[face, 1], squares[face, 2])
        if longest <= 1:
            if count < len(table):
                table[count, 0], table[count, 1:4], table[count, 4] = face, 1 / 3, 1
            count += 1
            continue
        blend = (
            _blend_weight(squares[face, 0], longest),
            _blend_weight(squares[face, 1], longest),
            _blend_weight(squares[face, 2], longest),
        )
        for edge in range(3):
            if blend[edge] > 0:
                count = _cut_across(squares[face], face, edge, blend[edge] / sum(blend), table, count)
    return count


@helper
def _blend_weight(square: float, longest: float) -> float:
    return max(np.sqrt(square / longest) - 1 + _BLEND, 0) ** 2


@helper
def _cut_across(squares: Any, face: int, edge: int, weight: float, table: Any, count: int) -> int:
    """In terms in which the edge runs from (0, 0) to (1, 0), and the third corner is (apex, 1)."""
    after, opposite = (edge + 1) % 3, (edge + 2) % 3
    length, foot = np.sqrt(squares[edge]), (squares[edge] + squares[opposite] - squares[after]) / (2 * squares[edge])
    height = np.sqrt(max(squares[opposite] - foot**2 * squares[edge], 0))
    apex = min(max(foot, 1e-6), 1 - 1e-6)
    for strip in range(int(np.ceil(length))):
        start, stop = strip / length, min((strip + 1) / length, 1)
        before, upto = _moments(start, apex), _moments(stop, apex)
        area = upto[0] - before[0]
        if area < 1e-9:
            continue
        u, v = (upto[1] - before[1]) / area, (upto[2] - before[2]) / area
        cells = max(height * area / (stop - start), 1)
        for cell in range(int(np.ceil(cells))):
            low, high = cell / cells, min((cell + 1) / cells, 1)
            if count < len(table):
                up = v * (low + high)
                table[count, 0], table[count, 4] = face, 2 * area * (high - low) * weight
                table[count, 1 + edge] = 1 - u - up * (1 - apex)
                table[count, 1 + after], table[count, 1 + opposite] = u - up * apex, up
            count += 1
    return count


@helper
def _moments(end: float, apex: float) -> tuple[float, float, float]:
    """The integrals of 1, u and v over the triangle, up to u = end."""
    if end <= apex:
        top = end / apex
        return end * top / 2, end * end * top / 3, end * top * top / 6
    rest = 1 - end
    top = rest / (1 - apex)
    return (1 - rest * top) / 2, (1 + apex) / 6 - rest * top * (1 / 2 - rest / 3), (1 - rest * top * top) / 6
