"""Slides a body along the stream until its nose or its tail lies at one place on the grid.

A blunt face looks a little different at each place within a cell. Training shapes often all end at one place, so a
network cannot learn to ignore that. Once anchored, a body gets the same flow wherever it stands along the stream.
"""

import numpy as np
from torch import Tensor

from domino_pipe.config.schema import Anchor, End
from domino_pipe.geometry.quadrature_points import QuadraturePoints

ENDS: tuple[End, End] = ("nose", "tail")
_REACH = 0.01  # of the square root of the wetted area


def place_of(end: End, points: QuadraturePoints, aft: np.ndarray) -> Tensor:
    """(): how far along `aft` (3,) that end lies. The skin that faces that way counts by exp(-distance / reach)."""
    sign = 1 if end == "tail" else -1
    outward = points.centers.new_tensor(sign * aft).double()
    depths, facing = points.centers.double() @ outward, (points.vectors.double() @ outward).relu()
    reach = _REACH * points.areas_and_normals()[0].sum().sqrt()
    weights = (facing + 1e-30) * ((depths - depths.max().detach()) / reach).exp()
    return sign * weights @ depths / weights.sum()


def shift_to(anchor: Anchor | None, points: QuadraturePoints, aft: np.ndarray) -> Tensor:
    """(1, 3): the move that puts the body's end at the anchor's place."""
    if anchor is None:
        return points.centers.new_zeros(1, 3)
    return (anchor[1] - place_of(anchor[0], points, aft)).float() * points.centers.new_tensor(aft[None])
