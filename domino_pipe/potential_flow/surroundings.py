"""What lies around each place: fields on a grid, blurred and carried along its axes, at half its resolution."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from domino_pipe.potential_flow.grid import FlowGrid, blurring, carrying
from domino_pipe.potential_flow.products import along_each


class View(NamedTuple):
    """One channel of the result. Lengths are in the grid's units."""

    source: int
    blur: float | tuple[float, float, float] = 0.0
    axis: int = 0
    reach: float = 0.0  # how far it is carried along `axis`; backwards if negative


class Surroundings(nn.Module):
    def __init__(self, grid: FlowGrid, views: Sequence[View]) -> None:
        super().__init__()
        self.register_buffer("sources", torch.tensor([view.source for view in views]), persistent=False)
        for at, axis in enumerate(grid.axes):
            pairs = axis.paired()
            halving = blurring(axis.edges, axis.step, (pairs[1:] + pairs[:-1]) / 2)
            maps = [_map_along(at, pairs / grid.unit, view) for view in views]
            self.register_buffer(f"halving_{at}", torch.tensor(halving, dtype=torch.float32), persistent=False)
            self.register_buffer(f"maps_{at}", torch.tensor(np.array(maps), dtype=torch.float32), persistent=False)

    def halved(self, fields: Tensor) -> Tensor:
        """Of fields (..., nx, ny, nz)."""
        return along_each(fields, [self.get_buffer(f"halving_{at}") for at in range(3)])

    def forward(self, halved: Tensor) -> Tensor:
        """Of halved fields (B, sources, mx, my, mz): (B, mx, my, mz, views)."""
        views = halved.movedim(0, -1).index_select(0, self.get_buffer("sources"))  # (views, mx, my, mz, B)
        for at in range(3):  # each product takes the leading axis, and leaves it last
            turned = views.flatten(2).mT @ self.get_buffer(f"maps_{at}").mT
            views = turned.unflatten(1, views.shape[2:])
        return views.movedim(0, -1).contiguous()


def _map_along(at: int, edges: np.ndarray, view: View) -> np.ndarray:
    if view.reach and view.axis == at:
        return carrying(edges, view.reach)
    width = np.broadcast_to(view.blur, 3)[at]
    return blurring(edges, width) if width else np.eye(len(edges) - 1)
