"""Reads a distance grid between its nodes: around each point, and on a lattice fitted to the body."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def read_grid(grid: Tensor, points: Tensor) -> Tensor:
    """Trilinear values (B, N, K) of grid (B, nx, ny, nz) at points (B, N, K, 3), whose box spans -1 to 1."""
    return nn.functional.grid_sample(
        grid[:, None], points.flip(-1)[:, None], align_corners=True, padding_mode="border"
    )[:, 0, 0]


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

    def forward(self, grid: Tensor, points: Tensor) -> Tensor:
        """(B, N, width) for points (B, N, 3) in the grid's coordinates."""
        values = read_grid(grid, points[:, :, None] + self.offsets)
        return (values[..., 1:] - values[..., :1]) / self.radii


class ShapeCode(nn.Module):
    """The whole case in one vector: how far the wall lies inside its own bounding box, that box's size, and the flow.

    The lattice moves with the box, so a nose radius or a slant changes the code smoothly, whatever the grid's phase.
    """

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

    def forward(self, grid: Tensor, body: Tensor, conditions: Tensor) -> Tensor:
        """(B, width) for the body's box (B, 2, 3) in the grid's coordinates, and conditions (B, G)."""
        center, half = body.mean(1, keepdim=True), (body[:, 1:] - body[:, :1]) / 2
        gaps = read_grid(grid, (center + self.lattice * half)[:, :, None])[..., 0]
        return (torch.cat([gaps, half[:, 0].clamp_min(1e-3).log(), conditions], dim=1) - self.mean) * self.scale

    def calibrate(self, codes: Tensor) -> None:
        """Standardises by the training cases' codes (cases, width).

        Gaps share one scale, and sizes another, so that a gap that hardly varies is not blown up into a name for
        its case.
        """
        variance, gaps = codes.var(0, correction=0), len(self.lattice)
        self.mean.copy_(codes.mean(0))
        for group in (slice(0, gaps), slice(gaps, gaps + 3)):
            self.scale[group] = (variance[group].sum() / 3).sqrt().clamp_min(0.02).reciprocal()
        for place, is_minor in enumerate(self._minor_conditions, gaps + 3):
            varies = variance[place] > 1e-10 * self.mean[place] ** 2
            self.scale[place] = variance[place].rsqrt() if varies and not is_minor else 1.0
