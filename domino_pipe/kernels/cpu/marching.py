"""The march of `potential_flow.streamlines`, for when nothing is differentiated."""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.products import multiply


@kernel
def march(slices: Any, origins: Any, left: Any, right: Any, fading: Any, order: Any) -> None:
    """In that order, each of the slices (S, C, n1, n2) gains the one before, as sampled at its origins (S, n1, n2, 2).

    What is sampled is multiplied by the matrices `left` and `right`, and by the slice's `fading`.
    """
    arrived, halfway = np.empty_like(slices[0]), np.empty_like(slices[0])
    rows = len(arrived) * len(left)
    for step in range(1, len(order)):
        place = order[step]
        _sample(slices[order[step - 1]], origins[place], arrived)
        multiply(left, arrived, halfway, True)
        multiply(halfway.reshape(rows, -1), right.reshape(1, -1, len(right)), arrived.reshape(1, rows, -1), False)
        sums, diffused, factor = slices[place].reshape(-1), arrived.reshape(-1), fading[place]
        for cell in range(len(sums)):
            sums[cell] += factor * diffused[cell]


@helper
def _sample(values: Any, origins: Any, result: Any) -> None:
    """As `grid_sample` does, with the border's values beyond it."""
    channels, rows, columns = values.shape
    for row in range(rows):
        for column in range(columns):
            i, below, t = _between(origins[row, column, 1], rows)
            j, beside, u = _between(origins[row, column, 0], columns)
            for channel in range(channels):
                near = values[channel, i, j] + u * (values[channel, i, beside] - values[channel, i, j])
                far = values[channel, below, j] + u * (values[channel, below, beside] - values[channel, below, j])
                result[channel, row, column] = near + t * (far - near)


@helper
def _between(origin: float, count: int) -> Any:
    """Two neighbouring cells, and how far a coordinate from -1 to 1 lies from the first to the second."""
    place = ((origin + np.float32(1)) * np.float32(count) - np.float32(1)) * np.float32(0.5)
    place = min(place, np.float32(count - 1)) if place > 0 else np.float32(0)
    first = min(int(place), count - 2)
    return np.uint64(first), np.uint64(first + 1), place - np.float32(first)
