"""The grid on which a bare shape's flow is predicted."""

import numpy as np

from domino_pipe.data.normalization import Normalization

_GRID_CELLS = 40_000


def grid_axes(normalization: Normalization) -> list[np.ndarray]:
    """The node coordinates along each axis of a grid of nearly cubic cells that fills the volume box, or its plane."""
    (low, high), is_span = np.array(normalization.volume_box), np.arange(3) == normalization.span_axis
    spacing = (np.prod((high - low)[~is_span]) / _GRID_CELLS) ** (1 / (~is_span).sum())
    counts = np.where(is_span, 1, np.maximum(np.round((high - low) / spacing), 2)).astype(int)
    low[is_span], high[is_span] = -spacing / 2, spacing / 2
    return [np.linspace(start, stop, count + 1) for start, stop, count in zip(low, high, counts, strict=True)]


def grid_centers(normalization: Normalization) -> np.ndarray:
    """(N, 3), with x running fastest, as VTK orders cells."""
    x, y, z = ((axis[1:] + axis[:-1]) / 2 for axis in grid_axes(normalization))
    return np.stack(np.meshgrid(z, y, x, indexing="ij")[::-1], axis=-1).reshape(-1, 3).astype(np.float32)
