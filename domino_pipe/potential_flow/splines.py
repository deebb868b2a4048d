"""B-splines between points and a grid's cells. They are smooth, so no result jumps as a point crosses a cell.

Points lie along the last axis while weights are worked out, since short last axes are several times slower.
"""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from domino_pipe.kernels.cpu.simd import LANES
from domino_pipe.kernels.cpu.splines import read_quadratic, spread_cubic
from domino_pipe.potential_flow.products import suit_kernels

_PLACES_AT_ONCE = 1 << 12
_QUADRATIC = np.array([[0.5, -1, 0.5], [0.5, 1, -1], [0, 0, 0.5]])  # each cell's weight, by powers of the offset
_QUADRATIC_SLOPES = _QUADRATIC @ np.diag([1.0, 2.0], -1)


def spread_normals(places: Tensor, vectors: Tensor, shape: Sequence[int]) -> Tensor:
    """The source term (nx, ny, nz) of area vectors a (N, 3) at the grid coordinates p (N, 3).

    Cell c gets sum_n a_n . grad B(p_n - c), where B is the tricubic B-spline.
    """
    if suit_kernels(places, vectors):
        sums = np.zeros(shape, np.float32)
        spread_cubic(places.contiguous().numpy(), vectors.contiguous().numpy(), sums)
        return torch.from_numpy(sums)
    chunks = zip(places.split(_PLACES_AT_ONCE), vectors.split(_PLACES_AT_ONCE), strict=True)
    return functools.reduce(torch.add, (_spread(*chunk, shape) for chunk in chunks))


def _spread(places: Tensor, vectors: Tensor, shape: Sequence[int]) -> Tensor:
    shifted = places.T.contiguous() - 1.5
    first = shifted.floor()
    t = shifted - first
    s = 1 - t
    x, y, z = torch.stack([s * s * s, 4 + t * t * (3 * t - 6), 4 + s * s * (3 * s - 6), t * t * t], 1) / 6  # (4, N)
    slopes = torch.stack([-s * s, t * (3 * t - 4), s * (4 - 3 * s), t * t], 1)
    dx, dy, dz = slopes * (vectors.T.contiguous()[:, None] / 2)
    terms = _outer(dx, _outer(y, z)) + _outer(x, _outer(dy, z) + _outer(y, dz))  # (64, N)
    i, j, k = (_reflected(own, count) for own, count in zip(first.long(), shape, strict=True))
    cells = (i[:, None, None] * shape[1] + j[:, None]) * shape[2] + k
    return places.new_zeros(shape).flatten().scatter_add(0, cells.flatten(), terms.flatten()).view(*shape)


class SplineReader(nn.Module):
    """Interpolates fields f as sum_c f_c B(p - c), where B is the triquadratic B-spline.

    Within a cell of an end, the last polynomial is continued.
    """

    weights: Tensor  # (27, 4 * 27): from the powers of a point's offsets to the weights of 27 cells, four times

    def __init__(self) -> None:
        super().__init__()
        blocks = []
        for sloped in (None, 0, 1, 2):
            factors = [_QUADRATIC_SLOPES if axis == sloped else _QUADRATIC for axis in range(3)]
            blocks.append(functools.reduce(np.kron, factors).T)
        self.register_buffer("weights", torch.tensor(np.hstack(blocks), dtype=torch.float32), persistent=False)

    def forward(self, fields: Tensor, shares: Tensor) -> Tensor:
        """Reads fields (B, nx, ny, nz, C) at grid coordinates (B, N, 3) that are scaled to run from 0 to 1.

        Gives (B, N, 4, C): the values, and then their derivatives per cell along the three axes.
        """
        cases, *shape, channels = fields.shape
        if suit_kernels(fields, shares) and channels >= LANES:
            readings = np.empty((*shares.shape[:2], 4, channels), np.float32)
            for own in zip(fields.contiguous().numpy(), shares.contiguous().numpy(), readings, strict=True):
                read_quadratic(*own)
            return torch.from_numpy(readings)
        three = torch.arange(3, device=fields.device)
        cells, steps, powers = torch.arange(cases, device=fields.device)[:, None], three[:1], []
        for share, count in zip(shares.unbind(-1), shape, strict=True):
            first = (share.detach() * count - 1).floor().nan_to_num().clamp(0, count - 3)
            offset = (share * count - 1 - first).flatten()
            powers.append(torch.stack([torch.ones_like(offset), offset, offset * offset]))
            cells, steps = cells * count + first.long(), (steps[:, None] * count + three).flatten()
        taps = _outer(powers[0], _outer(powers[1], powers[2])).T @ self.weights
        rows = cells.int().view(-1, 1) + steps.int().repeat(4)
        sums = nn.functional.embedding_bag(
            rows.view(-1, 27), fields.reshape(-1, channels), mode="sum", per_sample_weights=taps.view(-1, 27)
        )
        return sums.view(cases, -1, 4, channels)


def _outer(a: Tensor, b: Tensor) -> Tensor:
    """(m * n, N), of (m, N) and (n, N)."""
    return (a[:, None] * b).flatten(0, 1)


def _reflected(first: Tensor, count: int) -> Tensor:
    """(4, N): the cells from `first` on, mirrored at the axis's ends."""
    numbers = first + torch.arange(4, device=first.device)[:, None]
    numbers = torch.maximum(numbers, -1 - numbers)
    return torch.minimum(numbers, 2 * count - 1 - numbers)
