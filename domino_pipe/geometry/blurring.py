"""Gaussian sums over scattered points: f(x) = sum_n v_n exp(-|x - p_n|^2 / (2 width^2)), evaluated on a grid.

The width is a physical length, so the mesh does not show in the result.
"""

import itertools

import numpy as np

_NODES_A_WIDTH, _MARGIN_WIDTHS, _MOST_NODES = 2.0, 3.0, 2e6


class Blur:
    """For points within a box (2, 3). A width too small for its grid is raised to what that resolves."""

    def __init__(self, box: np.ndarray, width: float) -> None:
        sides = box[1] - box[0] + 2 * _MARGIN_WIDTHS * width
        self._step = max(width / _NODES_A_WIDTH, (sides.prod() / _MOST_NODES) ** (1 / 3), sides.max() / 1000)
        self.width = _NODES_A_WIDTH * self._step
        self._origin = box[0] - _MARGIN_WIDTHS * self.width
        self._shape = np.ceil((box[1] + _MARGIN_WIDTHS * self.width - self._origin) / self._step).astype(int) + 2

    def field(self, points: np.ndarray, values: np.ndarray, slope_along: int | None = None) -> np.ndarray:
        """(C, nx, ny, nz), of values (N, C) at points (N, 3). Or with the Gaussian's slope by those points."""
        nodes, weights = self._corners(points)
        sums = [np.bincount(nodes.ravel(), (weights * column).ravel(), self._shape.prod()) for column in values.T]
        field = np.reshape(sums, (-1, *self._shape)).astype(np.float32)
        for axis, count in enumerate(self._shape):  # each product takes the leading axis, and leaves it last
            gaps = (np.arange(count) - np.arange(count)[:, None]) / _NODES_A_WIDTH
            bell = np.exp(-(gaps**2) / 2) * (np.abs(gaps) < 5) * (gaps / self.width if axis == slope_along else 1)
            field = np.tensordot(field, bell.astype(np.float32), (1, 0))
        return field

    def at(self, field: np.ndarray, points: np.ndarray) -> np.ndarray:
        """(N, C)."""
        flat = field.reshape(len(field), -1).T.copy()
        return np.sum(
            [flat[nodes] * weights[:, None] for nodes, weights in zip(*self._corners(points), strict=True)], 0
        )

    def _corners(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes (8, N) around points, and their weights."""
        places = (points - self._origin) / self._step
        first = places.astype(int).clip(0, self._shape - 2)
        steps = np.array(list(itertools.product(range(2), repeat=3)))[:, None]
        weights = np.where(steps, places - first, 1 - places + first).prod(-1)
        return (first + steps) @ [self._shape[1] * self._shape[2], self._shape[2], 1], weights
