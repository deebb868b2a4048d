"""Where a bare shape is predicted: on small pieces of its triangles, and on a grid of the flow."""

import numpy as np

from domino_pipe.config.schema import Box

# Forces are sums over these pieces, so their size, not the STL's, sets the accuracy.
_PIECES = 20_000
_GRID_CELLS = 40_000


def refined_triangles(vertices: np.ndarray, faces: np.ndarray, area: float) -> tuple[np.ndarray, np.ndarray]:
    """Corners (P, 3, 3) of pieces that tile the triangles, and the face (P,) of each. Long edges are halved in turn."""
    longest_allowed = 4 * area / _PIECES  # squared
    corners, owners = vertices[faces].astype(np.float64), np.arange(len(faces))
    finished = []
    while len(corners):
        edges = corners[:, [1, 2, 0]] - corners
        squares = np.einsum("ijk,ijk->ij", edges, edges)
        is_long = squares.max(axis=1) > longest_allowed
        finished.append((corners[~is_long], owners[~is_long]))
        turn = (squares[is_long].argmax(axis=1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(corners[is_long], turn[..., None], axis=1).transpose(1, 0, 2)
        middle = (a + b) / 2
        corners = np.concatenate([np.stack([a, middle, c], axis=1), np.stack([middle, b, c], axis=1)])
        owners = np.tile(owners[is_long], 2)
    pieces, faces_of_pieces = zip(*finished, strict=True)
    return np.concatenate(pieces).astype(np.float32), np.concatenate(faces_of_pieces)


def grid_axes(box: Box) -> list[np.ndarray]:
    """The node coordinates along each axis of a grid of nearly cubic cells that fills the box."""
    low, high = np.array(box)
    counts = np.maximum(np.round((high - low) / (np.prod(high - low) / _GRID_CELLS) ** (1 / 3)), 2).astype(int)
    return [np.linspace(start, stop, count + 1) for start, stop, count in zip(low, high, counts, strict=True)]


def grid_centers(box: Box) -> np.ndarray:
    """(N, 3), with x running fastest, as VTK orders cells."""
    x, y, z = ((axis[1:] + axis[:-1]) / 2 for axis in grid_axes(box))
    return np.stack(np.meshgrid(z, y, x, indexing="ij")[::-1], axis=-1).reshape(-1, 3).astype(np.float32)
