"""Cuts large triangles into small pieces."""

import numpy as np

# Forces are sums over these pieces, so their size, not the STL's, sets the accuracy.
_PIECES = 20_000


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
