"""A surface's quadrature points, as differentiable functions of its vertices."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.geometry.outlines import flat_axis, is_outline
from domino_pipe.geometry.quadrature import quadrature_of

_FEWEST_PIECES = 50  # of an outline


class QuadraturePoints(NamedTuple):
    faces: np.ndarray  # (P,) the triangle that each lies in
    centers: Tensor  # (P, 3)
    vectors: Tensor  # (P, 3): each one's area times its normal
    loops: np.ndarray | None = None  # (P,) on a 2-D outline: the loop that each lies in. They follow each other there.

    @classmethod
    def of(cls, vertices: np.ndarray | Tensor, faces: np.ndarray, size: float) -> "QuadraturePoints":
        """Of float32 vertices (V, 3), by which they may be differentiated, and the faces that `Case.mesh` gives."""
        points = vertices if isinstance(vertices, Tensor) else torch.tensor(vertices, device="cpu")
        if is_outline(faces):
            return cls._of_outline(points, faces, size)
        owners, weights, shares = map(torch.from_numpy, quadrature_of(points.detach().numpy(), faces, size))
        a, b, c = (points.index_select(0, torch.from_numpy(corner.astype(np.int64))) for corner in faces.T)
        first, second = b - a, c - a
        vectors = torch.linalg.cross(first, second).index_select(0, owners) * (shares[:, None] / 2)
        steps = first.index_select(0, owners) * weights[:, 1:2] + second.index_select(0, owners) * weights[:, 2:]
        return cls(owners.numpy(), a.index_select(0, owners) + steps, vectors)

    @classmethod
    def _of_outline(cls, points: Tensor, segments: np.ndarray, size: float) -> "QuadraturePoints":
        """The middles of the segments, of which the long ones are cut into equal pieces."""
        starts, ends = points[torch.from_numpy(segments.T.astype(np.int64))]
        lengths = (ends - starts).detach().norm(dim=1).numpy()
        counts = np.ceil(lengths / min(size, lengths.sum() / _FEWEST_PIECES)).astype(np.int64)
        owners = np.arange(len(segments)).repeat(counts)
        numbers = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
        steps = (ends - starts)[owners] / points.new_tensor(counts[owners, None])
        centers = starts[owners] + steps * points.new_tensor(numbers[:, None] + 0.5)
        span = points.new_tensor(np.arange(3) == flat_axis(points.detach().numpy())).expand_as(steps)
        loops = np.cumsum(np.append(0, segments[1:, 0] != segments[:-1, 1]))
        return cls(owners, centers, torch.linalg.cross(steps, span), loops[owners])

    def areas_and_normals(self) -> tuple[Tensor, Tensor]:
        """(P,) and (P, 3)."""
        areas = (self.vectors.square().sum(1) + 1e-36).sqrt()
        return areas, self.vectors / areas[:, None]
