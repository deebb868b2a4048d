"""The grid on which a bare shape's flow is predicted."""

import numpy as np

from domino_pipe.config.schema import Box

_GRID_CELLS = 40_000


def grid_axes(box: Box) -> list[np.ndarray]:
    """The node coordinates along each axis of a grid of nearly cubic cells that fills the box."""
    low, high = np.array(box)
    spacing = (np.prod(high - low) / _GRID_CELLS) ** (1 / 3)
    counts = np.maximum(np.round((high - low) / spacing), 2).astype(int)
    return [np.linspace(start, stop, count + 1) for start, stop, count in zip(low, high, counts, strict=True)]


def grid_centers(box: Box) -> np.ndarray:
    """(N, 3), with x running fastest, as VTK orders cells."""
    x, y, z = ((axis[1:] + axis[:-1]) / 2 for axis in grid_axes(box))
    return np.stack(np.meshgrid(z, y, x, indexing="ij")[::-1], axis=-1).reshape(-1, 3).astype(np.float32)
