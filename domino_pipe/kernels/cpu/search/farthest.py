"""Farthest-point sampling, in float32. Ties go to the lower row. `farthest.cu` chooses the same rows.

Points lie in compact blocks. A block whose box is farther from the newest choice than its points are from earlier ones
cannot change, and is skipped. Rounding is monotonic, so that changes no result.
"""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.search.ordering import tree_order

_BLOCK = 256


def farthest_rows(points: np.ndarray, count: int, first: int) -> np.ndarray:
    """int64 (count,): the row `first` of points (N, 3), and then in turn the row that is farthest from all chosen."""
    order, chosen = tree_order(points), np.empty(count, np.int64)
    in_order, starts = points[order], np.arange(0, len(points), _BLOCK)
    lows, highs = np.minimum.reduceat(in_order, starts), np.maximum.reduceat(in_order, starts)
    _choose(in_order, order, lows, highs, int(np.flatnonzero(order == first)[0]), chosen)
    return chosen


@kernel
def _choose(points: Any, rows: Any, lows: Any, highs: Any, newest: int, chosen: Any) -> None:
    squares = np.full(len(points), np.inf, np.float32)  # to the nearest chosen point, or -1 for one that is chosen
    leaders = np.arange(len(lows)) * _BLOCK  # the farthest point of each block
    for step in range(len(chosen)):
        chosen[step], squares[newest] = rows[newest], -1
        point, best = points[newest], newest
        for block in range(len(lows)):
            if block == newest // _BLOCK or _square(lows[block], highs[block], point) < squares[leaders[block]]:
                leader = block * _BLOCK
                for i in range(leader, min(leader + _BLOCK, len(points))):
                    squares[i] = min(squares[i], _square(points[i], points[i], point))
                    leader = i if _is_farther(squares, rows, i, leader) else leader
                leaders[block] = leader
            best = leaders[block] if _is_farther(squares, rows, leaders[block], best) else best
        newest = best


@helper
def _square(low: Any, high: Any, point: Any) -> Any:
    """The squared distance from a point to a box."""
    total = np.float32(0)
    for axis in range(3):
        side = max(low[axis] - point[axis], point[axis] - high[axis], np.float32(0))
        total += side * side
    return total


@helper
def _is_farther(squares: Any, rows: Any, own: int, other: int) -> bool:
    return squares[own] > squares[other] or (squares[own] == squares[other] and rows[own] < rows[other])
