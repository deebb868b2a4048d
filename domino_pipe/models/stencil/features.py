"""Reads the body's distance grid between its nodes: around each point, and on a lattice over its bounding box.

The grid is fitted to the body, so its nodes do not slide past edges as a shape is morphed.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from domino_pipe.data.cache.walls import BODY_GRID_SPAN


def read_grid(grid: Tensor, points: Tensor) -> Tensor:
    """Trilinear values (B, N, K) of grid (B, nx, ny, nz) at points (B, N, K, 3), where the body's box spans -1 to 1.

    They are 0 inside the body: what lies there cannot affect the flow.
    """
    places = (points / BODY_GRID_SPAN).flip(-1)[:, None]
    return nn.functional.grid_sample(grid[:, None], places, align_corners=True, padding_mode="border")[:, 0, 0].relu()


class LocalStencil(nn.Module):
    """The geometry around a wall point at several scales: how the distance grows along each axis at each radius.

    With the linear layer behind it, this is a dilated convolution of the grid that is evaluated only where it is read.
    """

    offsets: Tensor
    radii: Tensor

    def __init__(self, radii: Sequence[float]) -> None:
        super().__init__()
        directions = torch.cat([torch.eye(3), -torch.eye(3)])
        self.register_buffer("offsets", torch.cat([torch.zeros(1, 3), *(radius * directions for radius in radii)]))
        self.register_buffer("radii", torch.tensor(list(radii)).repeat_interleave(len(directions)))
        self.width = len(self.radii)

    def forward(self, grid: Tensor, points: Tensor, half: Tensor) -> Tensor:
        """(B, N, width) for points (B, N, 3) in the body's box, whose half sides (B, 1, 3) are in the surface box's."""
        values = read_grid(grid, points[:, :, None] + self.offsets / half[:, None])
        return (values[..., 1:] - values[..., :1]) / self.radii


class ShapeCode(nn.Module):
    """The whole case in one vector: how far the wall lies inside its bounding box, that box's size, and the flow."""

    lattice: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, nodes: Sequence[int], minor_conditions: Sequence[bool]) -> None:
        super().__init__()
        lattice = torch.cartesian_prod(*(torch.linspace(-1, 1, count) for count in nodes))
        self.register_buffer("lattice", lattice[lattice.abs().amax(1) == 1])
        self._minor_conditions = list(minor_conditions)
        self.width = len(self.lattice) + 3 + len(minor_conditions)
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("scale", torch.ones(self.width))

    def forward(self, grid: Tensor, half: Tensor, conditions: Tensor) -> Tensor:
        """(B, width) for the half sides (B, 1, 3) of the body's box, and conditions (B, G)."""
        gaps = read_grid(grid, self.lattice[:, None].expand(len(grid), -1, -1, -1))[..., 0]
        return (torch.cat([gaps, half[:, 0].log(), conditions], dim=1) - self.mean) * self.scale

    def calibrate(self, codes: Tensor) -> None:
        """Standardises by the training cases' codes (cases, width).

        Gaps share one scale, and sizes another, so that a gap that hardly varies is not scaled up until the
        network can memorise its case by it.
        """
        variance, gaps = codes.var(0, correction=0), len(self.lattice)
        self.mean.copy_(codes.mean(0))
        for group in (slice(0, gaps), slice(gaps, gaps + 3)):
            self.scale[group] = (variance[group].sum() / 3).sqrt().clamp_min(0.02).reciprocal()
        for place, is_minor in enumerate(self._minor_conditions, gaps + 3):
            varies = variance[place] > 1e-10 * self.mean[place] ** 2
            self.scale[place] = variance[place].rsqrt() if varies and not is_minor else 1.0
