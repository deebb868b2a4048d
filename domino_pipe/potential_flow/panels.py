"""Potential flow around a 2-D outline, by a panel method.

Each straight panel j carries a constant vorticity g_j, which is also the speed along it, anticlockwise. With the unit
stream U, the stream function at each panel's middle x_i equals a constant c of that panel's loop:

    U x x_i - sum_j g_j / (2 pi) * integral over panel j of ln|x_i - s| ds = c.

That leaves each loop's circulation open. Where a loop has a sharp trailing edge, the Kutta condition sets it: the flow
leaves both sides of the edge at one speed. Any other loop gets none. All is smooth in the outline and in the stream.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.geometry.outlines import plane_axes
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.potential_flow.grid import smooth_step

MOST_PANELS = 384
# In a loop's chords: how near its rear end the speeds are compared, and how near it the edge's angle is measured.
_EDGE_REACH, _WEDGE_REACH = 0.001, 0.05
_WEDGE_SLOPES = (0.8, 1.3)  # of the thickness by the length. Between the two, a trailing edge fades to a blunt end.


class Panels(NamedTuple):
    """In float64, in the plane's own two axes, loop after loop."""

    starts: Tensor  # (P, 2)
    ends: Tensor  # (P, 2)
    loops: Tensor  # (P, K): 1 in the column of each one's loop

    @classmethod
    def of(cls, points: QuadraturePoints, span_axis: int, aft: np.ndarray) -> "Panels":
        """Each loop begins at its end that lies farthest along `aft` (3,). Too many points share panels."""
        assert points.loops is not None
        plane = plane_axes(span_axis)
        centers, steps = points.centers[:, plane].double(), turned_left(points.vectors[:, plane].double())
        starts = centers - steps / 2
        depths, loops = starts.detach().numpy() @ aft[plane], range(points.loops[-1] + 1)
        orders = [np.flatnonzero(points.loops == loop) for loop in loops]
        orders = _thinned([np.roll(rows, -depths[rows].argmax()) for rows in orders], steps.detach().numpy())
        firsts, seconds = np.concatenate(orders), np.concatenate([np.roll(rows, -1) for rows in orders])
        return cls(starts[firsts], starts[seconds], starts.new_tensor(points.loops[firsts, None] == loops))

    @property
    def middles(self) -> Tensor:
        return (self.starts + self.ends) / 2

    @property
    def lengths(self) -> Tensor:
        return ((self.ends - self.starts).square().sum(1) + 1e-24).sqrt()

    @property
    def normals(self) -> Tensor:
        return turned_left(self.starts - self.ends) / self.lengths[:, None]


class TrailingEdges(NamedTuple):
    sharpness: Tensor  # (K,): 1 for a loop with a sharp trailing edge, falling smoothly to 0 for one with a blunt end
    weights: Tensor  # (K, P), by which the vorticities sum to the difference of the speeds on the edge's two sides

    @classmethod
    def of(cls, panels: Panels, aft: Tensor) -> "TrailingEdges":
        """`aft` (2,) is the body's own axis, so that the edge does not move with the angle of attack."""
        elsewhere, depths = panels.loops.T.log(), panels.starts @ aft
        chords = (panels.lengths @ panels.loops / 2)[:, None]
        tips = (depths / (_EDGE_REACH * chords) + elsewhere).softmax(1) @ panels.starts
        distances = ((panels.middles - tips[:, None]).square().sum(-1) + 1e-24).sqrt() / chords  # (K, P)
        near = panels.loops.T * panels.lengths * (-(distances / _WEDGE_REACH).square()).exp()
        heading = torch.nn.functional.normalize(tips * near.sum(1, keepdim=True) - near @ panels.middles, dim=1)
        slopes = (near * (heading @ panels.normals.T)).sum(1) / (_WEDGE_REACH * chords[:, 0])
        sharpness = smooth_step((slopes - _WEDGE_SLOPES[1]) / (_WEDGE_SLOPES[0] - _WEDGE_SLOPES[1]))
        facing, closeness = (
            turned_left(heading) @ panels.normals.T,
            elsewhere + panels.lengths.log() - distances / _EDGE_REACH,
        )
        sides = [(closeness + 4 * ((sign * facing).relu() + 1e-30).log()).softmax(1) for sign in (1, -1)]
        return cls(sharpness, sides[0] + sides[1])


class Solution(NamedTuple):
    """Vorticities (P,), in a stream of unit speed."""

    vorticity: Tensor
    by_angle: Tensor  # its derivative by the angle of the stream, in radians
    by_circulation: Tensor  # its derivative by the circulation of all loops with a trailing edge
    stream_function: Tensor  # (K,), on each loop


def panels_and_edges(points: QuadraturePoints, span_axis: int, aft: np.ndarray) -> tuple[Panels, TrailingEdges]:
    """Of an outline, in its own lengths. `aft` (3,) is the body's axis."""
    panels = Panels.of(points, span_axis, aft)
    return panels, TrailingEdges.of(panels, panels.starts.new_tensor(aft[plane_axes(span_axis)]))


def solved(panels: Panels, stream: Tensor, edges: TrailingEdges) -> Solution:
    """`stream` (2,) is a unit vector."""
    count, loops = panels.loops.shape
    circulations = panels.loops.T * panels.lengths
    matrix = torch.cat(
        [torch.cat([_influences(panels), -panels.loops], 1), torch.nn.functional.pad(circulations, (0, loops))]
    )
    streams = torch.stack([stream, turned_left(stream)])
    free_streams = -panels.middles @ turned_left(streams).T
    # Two streams without circulation, and then a unit circulation of each loop in still air.
    bases = torch.linalg.solve(matrix, torch.block_diag(free_streams, torch.eye(loops).to(stream)))
    mismatches = edges.weights @ bases[:count]
    mismatches = mismatches * (edges.sharpness / mismatches[:, 2:].diagonal())[:, None]
    amounts = torch.linalg.solve(mismatches[:, 2:] + (1 - edges.sharpness).diag(), -mismatches[:, :2])
    flows = bases[:, :2] + bases[:, 2:] @ amounts
    return Solution(flows[:count, 0], flows[:count, 1], bases[:count, 2:] @ edges.sharpness, flows[count:, 0])


def turned_left(vectors: Tensor) -> Tensor:
    """(..., 2), by a right angle."""
    return torch.stack([-vectors[..., 1], vectors[..., 0]], -1)


def _influences(panels: Panels) -> Tensor:
    """(P, P): the stream function at each middle, of a unit vorticity on each panel.

    At x along a panel of length l and y beside it, where its ends are r1 and r2 away and span the angle t:

        integral of ln r ds = x ln r1 - (x - l) ln r2 - l + y t.
    """
    first, second = panels.middles[:, None] - panels.starts, panels.middles[:, None] - panels.ends
    lengths, tangents = panels.lengths, turned_left(panels.normals)
    x, y = (first * tangents).sum(-1), (first * turned_left(tangents)).sum(-1)
    angles = torch.atan2(y * lengths, (first * second).sum(-1))
    log_first, log_second = ((own.square().sum(-1) + 1e-30).log() / 2 for own in (first, second))
    return -(x * log_first - (x - lengths) * log_second - lengths + y * angles) / (2 * math.pi)


def _thinned(orders: list[np.ndarray], steps: np.ndarray) -> list[np.ndarray]:
    """Those rows of each loop at which a panel begins. They crowd where the outline turns, so corners stay."""
    if sum(map(len, orders)) <= MOST_PANELS:
        return orders
    kept, share = [], MOST_PANELS // len(orders)
    for rows in orders:
        directions = steps[rows] @ [1, 1j]
        lengths, turns = np.abs(directions), np.abs(np.angle(directions / np.roll(directions, 1)))
        along = np.cumsum(lengths) - lengths
        near_the_ends = np.arccos(0.99 - 1.98 * along / lengths.sum()) / np.pi
        effort = 2 * near_the_ends + np.cumsum(np.minimum(turns, 0.2)) / np.pi
        slots = (effort - effort[0]) / (effort[-1] - effort[0]) * (share - 1)
        kept.append(rows[np.unique(slots.astype(int), return_index=True)[1]])
    return kept
