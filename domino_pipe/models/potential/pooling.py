"""Merges a surface's pieces into a few points, and spreads values at those back over the pieces, all smoothly."""

import itertools
import math

import torch
from torch import Tensor, nn

from domino_pipe.potential_flow.grid import FlowGrid

_CELLS = 2  # of the grid, between two nodes
_LEAST_FACING = 0.3  # of a normal's squared component; under a third, so that some axis always has more


class Merging:
    """Each piece is shared among the eight nodes around it, and at each node, among the axes that it faces along.

    Attributes:
        centers: (K, 3) of the merged points.
        normals: (K, 3).
    """

    def __init__(self, grid: FlowGrid, centers: Tensor, normals: Tensor, areas: Tensor) -> None:
        facing = (normals.square() - _LEAST_FACING).relu().square()
        facing = facing / facing.sum(1, keepdim=True).clamp_min(1e-9)
        pieces, axes = facing.nonzero(as_tuple=True)
        shape = [count // _CELLS + 2 for count in grid.shape]
        places = grid.places(centers)[0].index_select(0, pieces).T.contiguous() / _CELLS  # (3, S)
        first = places.detach().floor()
        x, y, z = torch.stack([1 - (places - first), places - first], 1)
        weights = ((x[:, None] * y)[:, :, None] * (z * facing[pieces, axes])).flatten(0, 2)  # (8, S)
        i, j, k = first.long()
        lowest = (((2 * axes + (normals[pieces, axes] > 0)) * shape[0] + i) * shape[1] + j) * shape[2] + k
        steps = [(a * shape[1] + b) * shape[2] + c for a, b, c in itertools.product(range(2), repeat=3)]
        nodes = lowest.int() + torch.tensor(steps, dtype=torch.int32, device="cpu")[:, None]
        is_met = torch.zeros(6 * math.prod(shape), dtype=torch.bool, device="cpu")
        is_met.numpy()[nodes.numpy()] = True
        rows = (is_met.cumsum(0) - 1).index_select(0, nodes.flatten()).view_as(nodes)

        amounts = torch.cat([centers.T, normals.T, torch.ones_like(areas)[None]]).mul(areas).index_select(1, pieces)
        sums = centers.new_zeros(len(amounts), int(is_met.sum()))
        for own_rows, own_weights in zip(rows, weights, strict=True):
            # The nearest pieces count most, or the point would sink under a curved surface.
            sums.scatter_add_(1, own_rows.expand_as(amounts), amounts * (own_weights.pow(3) + 1e-9))
        is_used = sums[-1] > 1e-11 * sums[-1].max()
        means = (sums[:-1, is_used] / sums[-1, is_used]).T
        self.centers, self.normals = means[:, :3], nn.functional.normalize(means[:, 3:], dim=1)
        self._rows = (is_used.cumsum(0) - 1).clamp_min(0).index_select(0, rows.T.flatten())
        self._weights = weights.T.flatten()
        self._starts = 8 * torch.searchsorted(pieces.contiguous(), torch.arange(len(centers), device="cpu"))

    def spread(self, values: Tensor) -> Tensor:
        """From the merged points (K, C) to the pieces (P, C)."""
        return nn.functional.embedding_bag(
            self._rows, values.contiguous(), self._starts, mode="sum", per_sample_weights=self._weights
        )
