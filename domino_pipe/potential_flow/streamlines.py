"""Integrals along streamlines, found by marching downstream one slice of the grid at a time.

Along the main axis x, each integral I of a source q follows dI/dx = q - I / L. The step is semi-Lagrangian: a cell
takes I from the point where its streamline crossed the previous slice, slightly blurred.
"""

import itertools

import numpy as np
import torch
from torch import Tensor

from domino_pipe.kernels.cpu.marching import march
from domino_pipe.potential_flow.grid import FlowGrid, blurring
from domino_pipe.potential_flow.products import suit_kernels

_DECAY_LENGTH = 0.8  # L, in the grid's units
_SLOWEST = 0.4  # of the march, which would stall where the air does
_SMALL_SUM = 0.02  # larger ones count by their logarithm
_FLOOR = 1e-6  # keeps fading sums from becoming subnormal numbers, which are slow


class StreamlineIntegral:
    def __init__(self, grid: FlowGrid, like: Tensor) -> None:
        self._widths = [like.new_tensor(axis.widths / grid.unit) for axis in grid.axes]
        self._diffusion = [like.new_tensor(blurring(axis.edges, axis.step / 2)) for axis in grid.axes]

    def __call__(self, sources: Tensor, velocity: Tensor, axis: int, sign: int) -> Tensor:
        """log(1 + I / small) for sources (C, nx, ny, nz), in a velocity (3, nx, ny, nz) along `sign` times `axis`."""
        first, second = (other for other in range(3) if other != axis)
        steps, order = self._widths[axis], range(sources.shape[1 + axis])[::sign]
        origins = self._origins(velocity.movedim(1 + axis, 1), axis, first, second)
        gains = (sources.movedim(1 + axis, 0) * steps[:, None, None, None] + _FLOOR).contiguous()
        terms = origins, self._diffusion[first], self._diffusion[second].T, torch.exp(-steps / _DECAY_LENGTH)
        if suit_kernels(gains, origins):
            march(gains.numpy(), *(own.contiguous().numpy() for own in terms), np.array(order))
            sums = gains
        else:
            sums = _marched(gains, *terms, order)
        return torch.log1p(sums.movedim(0, 1 + axis) / _SMALL_SUM)

    def _origins(self, velocity: Tensor, axis: int, first: int, second: int) -> Tensor:
        """(slices, n1, n2, 2): where each cell's air crossed the slice before, in `grid_sample`'s terms."""
        times = self._widths[axis][:, None, None] * (velocity[axis].square() + _SLOWEST**2).rsqrt()
        shares = []
        for across, shape in ((second, (-1,)), (first, (-1, 1))):
            widths = self._widths[across]
            places = torch.arange(len(widths), device=widths.device).view(shape) + 0.5
            shares.append((places - velocity[across] * times / widths.view(shape)) / len(widths))
        return 2 * torch.stack(shares, -1) - 1


def _marched(gains: Tensor, origins: Tensor, left: Tensor, right: Tensor, fading: Tensor, order: range) -> Tensor:
    """What `march` makes of the gains (S, C, n1, n2), by torch."""
    slices, places, factors = list(gains.unbind()), origins.unbind(), fading.tolist()
    for before, place in itertools.pairwise(order):
        arrived = torch.nn.functional.grid_sample(
            slices[before][None], places[place][None], padding_mode="border", align_corners=False
        )
        slices[place] = slices[place].add(left @ arrived[0] @ right, alpha=factors[place])
    return torch.stack(slices)
