"""Integrals along streamlines, found by marching downstream one slice of the grid at a time.

Along the main axis x, each integral I of a source q follows dI/dx = q - I / L. The step is semi-Lagrangian: a cell
takes I from the point where its streamline crossed the previous slice, slightly blurred.
"""

import torch
from torch import Tensor

from domino_pipe.potential_flow.grid import FlowGrid, blurring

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
        steps, count = self._widths[axis], sources.shape[1 + axis]
        origins = self._origins(velocity.movedim(1 + axis, 1), axis, first, second).unbind()
        gains = (sources.movedim(1 + axis, 0) * steps[:, None, None, None] + _FLOOR).unbind()
        fading = torch.exp(-steps / _DECAY_LENGTH).tolist()
        sums, slices = torch.zeros_like(gains[0]), list(gains)
        for place in range(count)[::sign]:
            arrived = torch.nn.functional.grid_sample(
                sums[None], origins[place][None], padding_mode="border", align_corners=False
            )
            diffused = self._diffusion[first] @ arrived[0] @ self._diffusion[second].T
            sums = slices[place] = gains[place].add(diffused, alpha=fading[place])
        return torch.log1p(torch.stack(slices, 1 + axis) / _SMALL_SUM)

    def _origins(self, velocity: Tensor, axis: int, first: int, second: int) -> Tensor:
        """(slices, n1, n2, 2): where each cell's air crossed the slice before, in `grid_sample`'s terms."""
        times = self._widths[axis][:, None, None] * (velocity[axis].square() + _SLOWEST**2).rsqrt()
        shares = []
        for across, shape in ((second, (-1,)), (first, (-1, 1))):
            widths = self._widths[across]
            places = torch.arange(len(widths), device=widths.device).view(shape) + 0.5
            shares.append((places - velocity[across] * times / widths.view(shape)) / len(widths))
        return 2 * torch.stack(shares, -1) - 1
