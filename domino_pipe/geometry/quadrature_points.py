"""A surface's quadrature points, as differentiable functions of its vertices."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.geometry.quadrature import quadrature_of


class QuadraturePoints(NamedTuple):
    faces: np.ndarray  # (P,) the triangle that each lies in
    centers: Tensor  # (P, 3)
    vectors: Tensor  # (P, 3): each one's area times its normal

    @classmethod
    def of(cls, vertices: np.ndarray | Tensor, faces: np.ndarray, size: float) -> "QuadraturePoints":
        """Of float32 vertices (V, 3), by which they may be differentiated, and triangles (F, 3)."""
        points = vertices if isinstance(vertices, Tensor) else torch.tensor(vertices, device="cpu")
        owners, weights, shares = map(torch.from_numpy, quadrature_of(points.detach().numpy(), faces, size))
        a, b, c = (points.index_select(0, torch.from_numpy(corner.astype(np.int64))) for corner in faces.T)
        first, second = b - a, c - a
        vectors = torch.linalg.cross(first, second).index_select(0, owners) * (shares[:, None] / 2)
        steps = first.index_select(0, owners) * weights[:, 1:2] + second.index_select(0, owners) * weights[:, 2:]
        return cls(owners.numpy(), a.index_select(0, owners) + steps, vectors)

    def areas_and_normals(self) -> tuple[Tensor, Tensor]:
        """(P,) and (P, 3)."""
        areas = (self.vectors.square().sum(1) + 1e-36).sqrt()
        return areas, self.vectors / areas[:, None]
