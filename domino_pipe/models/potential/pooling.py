"""The quick way to an ensemble's surface fields on a fine grid, which is smooth in the points.

One member answers at every point x. The others differ little from it, so all answer only at a few pooled points y_k,
and their differences are interpolated back:

    f_m(x) = f_0(x) + sum_k w_k(x) (f_m(y_k) - f_0(y_k)).
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from domino_pipe.models.potential.network import Potential
from domino_pipe.potential_flow.grid import FlowGrid

_CELLS = 2  # of the grid, between two nodes
_LEAST_FACING = 0.3  # of a normal's squared component; under a third, so that some axis always has more


def pooled_fields(
    model: Potential, state: Any, fields_at: Callable[..., Tensor], centers: Tensor, normals: Tensor, areas: Tensor
) -> Tensor:
    """Each member's fields (M, P, C) at the points (P, 3). `fields_at(state, centers, normals)` runs the network."""
    first = model.first_member_of(state) if model.grid.is_fine else None
    if first is None or not isinstance(model.grid, FlowGrid):
        return fields_at(state, centers, normals)
    shift = 0 if state.shift is None else state.shift[0].cpu()
    pooling = Pooling(model.grid, centers + shift, normals, areas)
    pooled = fields_at(state, pooling.centers - shift, pooling.normals)
    differences = pooling.spread((pooled - pooled[0]).transpose(0, 1).flatten(1))
    return fields_at(first, centers, normals) + differences.unflatten(1, (len(pooled), -1)).transpose(0, 1).contiguous()


class Pooling:
    """Each point is shared among the eight nodes around it, and at each node, among the axes that it faces along.

    Attributes:
        centers: (K, 3) of the pooled points.
        normals: (K, 3).
    """

    def __init__(self, grid: FlowGrid, centers: Tensor, normals: Tensor, areas: Tensor) -> None:
        facing = (normals.square() - _LEAST_FACING).relu().square()
        facing = facing / facing.sum(1, keepdim=True).clamp_min(1e-9)
        points, axes = facing.nonzero(as_tuple=True)
        shape = [count // _CELLS + 2 for count in grid.shape]
        places = grid.places(centers)[0].index_select(0, points).T.contiguous() / _CELLS  # (3, S)
        first = places.detach().floor()
        x, y, z = torch.stack([1 - (places - first), places - first], 1)
        weights = ((x[:, None] * y)[:, :, None] * (z * facing[points, axes])).flatten(0, 2)  # (8, S)
        i, j, k = first.long()
        lowest = (((2 * axes + (normals[points, axes] > 0)) * shape[0] + i) * shape[1] + j) * shape[2] + k
        steps = [(a * shape[1] + b) * shape[2] + c for a, b, c in itertools.product(range(2), repeat=3)]
        nodes = lowest.int() + torch.tensor(steps, dtype=torch.int32, device="cpu")[:, None]
        is_met = torch.zeros(6 * math.prod(shape), dtype=torch.bool, device="cpu")
        is_met.numpy()[nodes.numpy()] = True
        rows = (is_met.cumsum(0) - 1).index_select(0, nodes.flatten()).view_as(nodes)

        amounts = torch.cat([centers.T, normals.T, torch.ones_like(areas)[None]]).mul(areas).index_select(1, points)
        sums = centers.new_zeros(len(amounts), int(is_met.sum()))
        for own_rows, own_weights in zip(rows, weights, strict=True):
            # The nearest points count most, or the pooled point would sink under a curved surface.
            sums.scatter_add_(1, own_rows.expand_as(amounts), amounts * (own_weights.pow(3) + 1e-9))
        is_used = sums[-1] > 1e-11 * sums[-1].max()
        means = (sums[:-1, is_used] / sums[-1, is_used]).T
        self.centers, self.normals = means[:, :3], nn.functional.normalize(means[:, 3:], dim=1)
        self._rows = (is_used.cumsum(0) - 1).clamp_min(0).index_select(0, rows.T.flatten())
        self._weights = weights.T.flatten()
        self._starts = 8 * torch.searchsorted(points.contiguous(), torch.arange(len(centers), device="cpu"))

    def spread(self, values: Tensor) -> Tensor:
        """From the pooled points (K, C) to the points (P, C)."""
        return nn.functional.embedding_bag(
            self._rows, values.contiguous(), self._starts, mode="sum", per_sample_weights=self._weights
        )
