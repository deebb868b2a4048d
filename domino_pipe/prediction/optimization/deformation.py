"""The smooth moves that an optimiser may give a shape. A rough one would win gains that only the model believes in.

Along each axis, u(x) is a sum of the leading modes of a Gaussian kernel over the surface, each times a coefficient:

    move(x) = max_move * freedom(x) * u / (1 + |u|^4)^(1/4),

so that no coefficients can move a point farther than `max_move`, or move one whose freedom is 0.
"""

from typing import NamedTuple

import numpy as np

from domino_pipe.runtime.memory import require_memory

_MOST_MODES, _FAINTEST_MODE = 80, 1e-3  # for each axis; of the strongest mode's variance
_ROWS_AT_ONCE = 1 << 13


class Plane(NamedTuple):
    axis: int
    place: float

    def images(self, points: np.ndarray) -> np.ndarray:
        return np.where(np.arange(3) == self.axis, 2 * self.place - points, points)


class Deformation:
    """Of points (V, 3), with a `freedom` (V,) from 0 to 1.

    Args:
        samples: (M, 3), spread evenly over the surface.
        width: The kernel's standard deviation.
        axes: Those along which points may move.
        mirror: A plane in which every move is its own image.
    """

    def __init__(
        self,
        points: np.ndarray,
        freedom: np.ndarray,
        max_move: float,
        samples: np.ndarray,
        width: float,
        axes: list[int],
        mirror: Plane | None,
    ) -> None:
        require_memory(8 * _MOST_MODES * len(points), f"Moving {len(points):,} vertices", "Use a coarser mesh.")
        self._reach, self._axes = max_move * freedom[:, None], axes
        signs = [0 if mirror is None else -1 if axis == mirror.axis else 1 for axis in axes]
        by_sign = {sign: _modes(points, samples, width, mirror, sign) for sign in set(signs)}
        self._modes = [by_sign[sign] for sign in signs]
        *self._starts, self.size = np.cumsum([modes.shape[1] for modes in self._modes]).tolist()

    def restrain(self, freedom: np.ndarray) -> None:
        self._reach = self._reach * freedom[:, None]

    def unbounded(self, coefficients: np.ndarray) -> np.ndarray:
        """u (V, 3)."""
        sums = np.zeros((len(self._reach), 3))
        for axis, modes, own in zip(self._axes, self._modes, np.split(coefficients, self._starts), strict=True):
            sums[:, axis] = modes @ own.astype(np.float32)
        return sums

    def moves(self, coefficients: np.ndarray) -> np.ndarray:
        """(V, 3)."""
        sums = self.unbounded(coefficients)
        return self._reach * sums * (1 + np.square(sums).sum(1, keepdims=True) ** 2) ** -0.25

    def pulled_back(self, coefficients: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """A derivative (V, 3) by the points, as one by the coefficients."""
        sums, gradient = self.unbounded(coefficients), self._reach * gradient
        squares = np.square(sums).sum(1, keepdims=True)
        factors = (1 + squares**2) ** -0.25
        by_sum = factors * gradient - factors**5 * squares * sums * (sums * gradient).sum(1, keepdims=True)
        columns = by_sum.T.astype(np.float32)
        return np.concatenate(
            [columns[axis] @ own for axis, own in zip(self._axes, self._modes, strict=True)], dtype=float
        )


def _modes(points: np.ndarray, samples: np.ndarray, width: float, mirror: Plane | None, sign: int) -> np.ndarray:
    """(V, K), by Nystrom's method. With a sign, the kernel is even or odd in the mirror."""
    from scipy.spatial.distance import cdist

    def kernel(rows: np.ndarray) -> np.ndarray:
        values = np.exp(cdist(rows, samples, "sqeuclidean") / (-2 * width**2))
        if mirror is not None:
            values += sign * np.exp(cdist(mirror.images(rows), samples, "sqeuclidean") / (-2 * width**2))
        return values

    variances, vectors = (own[..., ::-1][..., :_MOST_MODES] for own in np.linalg.eigh(kernel(samples)))
    is_kept = variances > _FAINTEST_MODE * variances[0]
    weights = vectors[:, is_kept] / np.sqrt(variances[is_kept])
    blocks = np.split(points, range(_ROWS_AT_ONCE, len(points), _ROWS_AT_ONCE))
    return np.concatenate([(kernel(rows) @ weights).astype(np.float32) for rows in blocks])
