"""A vortex lattice on a wing's planform, which gives the circulation that meets the Kutta condition.

Each panel carries a horseshoe vortex: a bound piece at a quarter of the panel's chord, and two legs that trail aft. At
three quarters of each panel's chord the flow must follow the camber surface z(x, y). With the unit stream U, and the
upwash w that all the vortices induce:

    w + U_z - U_x dz/dx - U_y dz/dy = 0.

That choice of points makes the load vanish at the trailing edge. A wall, such as the ground, adds the vortices' images.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from domino_pipe.potential_flow.wing import Wing

_STRIPS, _ROWS = 24, 6
_STEP = 0.02  # of the chord, for the camber's slopes
_NEAREST_WALL = 0.1  # of the mean chord. Nearer than its panels are long, a lattice is singular.


class Wall(NamedTuple):
    axis: int  # of the body's: 1 or 2
    place: float


class Lattice(NamedTuple):
    wing: Wing
    edges: Tensor  # (strips + 1,): their y
    strengths: Tensor  # (strips, rows): each vortex's circulation, in a unit stream

    @classmethod
    def of(cls, wing: Wing, stream: Sequence[float], walls: Sequence[Wall] = ()) -> "Lattice":
        """`stream` is in the body's axes."""
        # Strips that crowd toward the tips, each tested at its middle angle, converge with few of them.
        angles = torch.linspace(0, math.pi, 2 * _STRIPS + 1, dtype=wing.middle.dtype, device=wing.middle.device)
        places = wing.middle - wing.half_span * angles.cos()
        edges, middles = places[::2, None], places[1::2, None]
        shares = (middles - edges[:-1]) / edges.diff(dim=0)
        bound, behind = (wing.station(edges, _along(places, share)) for share in (0.25, 0.75))
        x, step = torch.lerp(behind[:-1], behind[1:], shares), _STEP * wing.chord(middles)
        tested = wing.station(middles, _along(places, 0.75))
        slope_x = (wing.height(tested + step, middles) - wing.height(tested - step, middles)) / (2 * step)
        sideways = edges.diff(dim=0) / 20
        slope_y = (wing.height(tested, middles + sideways) - wing.height(tested, middles - sideways)) / (2 * sideways)
        level = wing.height(tested, middles).mean()
        corners, points = (
            torch.stack(torch.broadcast_tensors(*own, level), -1) for own in ((bound, edges), (x, middles))
        )
        points, upwash = points.flatten(0, 1), _upwash(points.flatten(0, 1), corners)
        for wall in walls:
            upwash = upwash - _upwash(points, _image(corners, wall, _NEAREST_WALL * wing.chords.mean()))
        needed = stream[0] * slope_x + stream[1] * slope_y - stream[2]
        strengths = torch.linalg.solve(upwash, needed.flatten()).view(_STRIPS, _ROWS)
        return cls(wing, edges[:, 0], wing.certainty * strengths)

    def lift_area(self) -> Tensor:
        """The lift over the dynamic pressure, by the theorem of Kutta and Joukowski."""
        return 2 * self.edges.diff() @ self.strengths.sum(1)

    def jump(self, x: Tensor, y: Tensor, cell: float) -> Tensor:
        """(X, Y): the potential above the camber surface or the wake, less that below, as smooth as a grid needs.

        It is the circulation of all the vortices that lie upstream of the places x (X,) and y (Y,).
        """
        gaps = self.edges.diff()
        widths = (torch.cat([gaps[:1], (gaps[1:] + gaps[:-1]) / 2, gaps[-1:]]).square() / 4 + cell**2 / 2).sqrt()
        past_edges = torch.special.ndtr((y[:, None] - self.edges) / widths)
        strengths = -past_edges.diff(dim=1) @ self.strengths  # (Y, rows)
        places = self.wing.station(y[:, None], _along(y, 0.25))
        lengths = ((self.wing.chord(y)[:, None] / _ROWS).square() / 4 + cell**2 / 2).sqrt()
        return (torch.special.ndtr((x[:, None, None] - places) / lengths) * strengths).sum(-1)


def _along(like: Tensor, share: float) -> Tensor:
    """(rows,): the places on the chord at that share of each panel."""
    return (torch.arange(_ROWS, dtype=like.dtype, device=like.device) + share) * (2 / _ROWS) - 1


def _image(corners: Tensor, wall: Wall, least_gap: Tensor) -> Tensor:
    coordinates = list(corners.unbind(-1))
    gaps = coordinates[wall.axis] - wall.place
    if wall.axis == 2:
        gaps = torch.hypot(gaps, least_gap)
    coordinates[wall.axis] = coordinates[wall.axis] - 2 * gaps
    return torch.stack(coordinates, -1)


def _upwash(points: Tensor, corners: Tensor) -> Tensor:
    """(P, strips * rows), at points (P, 3), from unit vortices between corners (strips + 1, rows, 3).

    By Biot and Savart, with the vectors a and b from a vortex's corners to the point, and e pointing aft:

        4 pi v = (a x b) (1/|a| + 1/|b|) / (|a| |b| + a . b) + leg(a) - leg(b),    leg(a) = a x e / (|a| (|a| - a . e))
    """
    offsets = points[:, None, None] - corners
    lengths, (aft, side, up) = offsets.norm(dim=-1), offsets.unbind(-1)
    legs = -side * (lengths + aft) / (lengths * (side.square() + up.square() + 1e-30))  # the same, with no cancelling
    a, b, length_a, length_b = offsets[:, :-1], offsets[:, 1:], lengths[:, :-1], lengths[:, 1:]
    crossed = a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    bound = crossed * (1 / length_a + 1 / length_b) / (length_a * length_b + (a * b).sum(-1))
    return (bound - legs.diff(dim=1)).flatten(1) / (4 * math.pi)
