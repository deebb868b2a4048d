"""Turns a 2-D case's table of panels (the batch key `ideal_flow`) into features of points, and into probes.

A point x at a distance d from the wall has the wall's normal n. Lengths are in the plane's unit. The features are:

    x, and 1 on the surface or 0 in the volume                  3
    m = n exp(-d / 0.15), and its parts along and across U      4
    exp(-d / s)                                                 for each s of `_BODY_SCALES`
    the flow columns of the panels near x that face along n     a mean, weighted by the inverse distance to the fourth
    the panels' velocity along and across U, and its Cp         3, and none on the surface
    exp(-|psi| / s), and tanh(psi / 0.05)                       where psi is 0 on the streamline that the wake follows
"""

import math

import torch
from torch import Tensor, nn

from domino_pipe.models.potential.features import Points, decay
from domino_pipe.potential_flow.panels import turned_left
from domino_pipe.potential_flow.plane import FLOW_COLUMNS, PANEL_COLUMNS, FlowPlane

_BODY_SCALES, _WAKE_SCALES, _NORMAL_SCALE = (3e-5, 3e-4, 0.002, 0.008, 0.03, 0.1, 0.3), (0.005, 0.03), 0.15
_LENGTH, _STREAM, _STREAM_FUNCTION = map(PANEL_COLUMNS.index, ("length", "stream_x", "stream_function"))
_VORTICITY = len(PANEL_COLUMNS)


class PlaneReader(nn.Module):
    """It has the members of `FlowReader`, and likewise no weights."""

    width = 11 + len(_BODY_SCALES) + len(FLOW_COLUMNS) + len(_WAKE_SCALES)

    def __init__(self, plane: FlowPlane) -> None:
        super().__init__()
        self._plane = plane

    def grids(self, flow: Tensor) -> Tensor:
        """(B, P, columns). A CPU skips the rows that only fill the table up; asking a GPU would wait for it."""
        return flow[:, : int((flow[..., _LENGTH] > 0).sum(1).max())] if flow.is_cpu else flow

    def forward(self, panels: Tensor, points: Points) -> Tensor:
        """(B, N, width)."""
        places, distances = self._plane.places(points.positions), points.distances / self._plane.unit
        normals, lengths = self._plane.in_plane(points.normals), panels[:, None, :, _LENGTH]
        offsets = [places[..., axis, None] - panels[:, None, :, axis] for axis in range(2)]  # each (B, N, P)
        squares = offsets[0].square() + offsets[1].square()
        facing = (1.02 + normals @ panels[..., 2:4].mT).square()
        weights = facing * lengths / (squares + (0.02 * lengths).square() + 1e-12).square()
        nearby = (weights / weights.sum(-1, keepdim=True)) @ panels[..., _STREAM_FUNCTION:]
        stream = panels[:, :1, _STREAM : _STREAM + 2]
        wind_axes = torch.cat([stream, turned_left(stream)], 1).mT  # (B, 2, 2)

        # Each panel acts as a vortex with a core of its own length.
        cores, strengths = squares + (lengths / 2).square() + 1e-12, panels[..., _VORTICITY, None] * lengths.mT
        induced = torch.cat([(offset / cores) @ strengths for offset in offsets], -1) / (2 * math.pi)
        velocity = (stream + turned_left(induced)) @ wind_axes
        psi = (places @ wind_axes)[..., 1:] - cores.log() @ strengths / (4 * math.pi) - nearby[..., :1]
        of_the_flow = [velocity, 1 - velocity.square().sum(-1, keepdim=True), (psi / 0.05).tanh()]
        of_the_flow += [decay(-psi.abs() / scale) for scale in _WAKE_SCALES]

        normals = normals * decay(-distances / _NORMAL_SCALE)
        features = [places, points.on_surface, normals, normals @ wind_axes, nearby[..., 1:]]
        features += [decay(-distances / scale) for scale in _BODY_SCALES]
        return torch.cat([*features, torch.cat(of_the_flow, -1) * (1 - points.on_surface)], -1)

    def drawn_probes(self, panels: Tensor, draws: Tensor) -> Points:
        """A probe for each of `draws` (B, P), which are shares of the outline's length."""
        totals = (panels[..., _LENGTH] * 2.0**32).long().cumsum(1).to(draws.dtype)  # CUDA repeats only whole sums
        rows = torch.searchsorted(totals, draws * totals[:, -1:]).clamp_max(totals.shape[1] - 1)
        return self._probes_of(panels.gather(1, rows[..., None].expand(-1, -1, 4)))

    def all_probes(self, panels: Tensor) -> tuple[Points, Tensor]:
        """The panels' middles, and their weights (B, P)."""
        return self._probes_of(panels), panels[..., _LENGTH]

    def _probes_of(self, panels: Tensor) -> Points:
        return Points.of_surface(self._plane.points(panels[..., :2]), self._plane.in_space(panels[..., 2:4]))
