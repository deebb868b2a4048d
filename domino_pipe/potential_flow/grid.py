"""A grid of cells that is uniform around the bodies and coarsens away from them, and linear maps along its axes."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from domino_pipe.config.schema import Anchor, Box

_GROWTH = 0.55  # the k-th cell beyond the uniform ones is cosh(k * this) times as long
FEWEST_POINTS = 4500  # of quadrature, on a surface
_FINE = 36  # cells to a unit
_MOST_AREA = 16.0  # in square units. A body in the wrong units is not cut into billions.
_FEWEST_CELLS = 6  # a spline spans three, also at half the resolution
_WALL_SLACK = 0.1  # of the surface box's side


@dataclass(frozen=True)
class Axis:
    """One axis. A place is a coordinate in cells, so that cell i spans the places i to i + 1.

    At d cells beyond the uniform ones, the distance from them is step * sinh(growth * d) / growth.
    """

    low: float  # the uniform cells span low to high
    high: float
    even: int
    before: int  # growing cells; with none, the side is a wall
    after: int

    @property
    def count(self) -> int:
        return self.before + self.even + self.after

    @property
    def step(self) -> float:
        return (self.high - self.low) / self.even

    def places(self, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """The places of coordinates, and their derivatives by the coordinates."""
        inner = coordinates.clamp(self.low, self.high)
        beyond = (coordinates - inner) * (_GROWTH / self.step)
        places = self.before + (inner - self.low) / self.step + beyond.asinh() / _GROWTH
        return places.clamp(0, self.count), (1 + beyond.square()).rsqrt() / self.step

    @functools.cached_property
    def edges(self) -> np.ndarray:
        """(count + 1,)."""
        places = np.arange(-self.before, self.even + self.after + 1.0)
        inner = places.clip(0, self.even)
        return self.low + self.step * (inner + np.sinh(_GROWTH * (places - inner)) / _GROWTH)

    def paired(self) -> np.ndarray:
        """The edges of half as many cells, each equally many places long."""
        return np.interp(np.linspace(0, self.count, self.count // 2 + 1), np.arange(self.count + 1), self.edges)

    @property
    def centers(self) -> np.ndarray:
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.edges)


@dataclass(frozen=True)
class FlowGrid:
    """`unit` is the length in which features are measured: the geometric mean of the surface box's sides."""

    axes: tuple[Axis, ...]
    unit: float
    has_circulation: bool = False  # whether a wing's flow on it meets the Kutta condition
    anchor: Anchor | None = None  # where a body's nose or tail is put on it

    @classmethod
    def around(cls, surface_box: Box, volume_box: Box, resolution: int) -> "FlowGrid":
        """Uniform in the surface box, with `resolution` cells to a unit.

        A side of the volume box that does not stand clear of the surface box is a wall, as the ground is.
        """
        unit = float(np.ptp(surface_box, axis=0).prod() ** (1 / 3))
        axes = []
        for low, high, outer_low, outer_high in zip(*surface_box, *volume_box, strict=True):
            slack = _WALL_SLACK * (high - low)
            walls = abs(low - outer_low) < slack, abs(outer_high - high) < slack
            start, stop = outer_low if walls[0] else low, outer_high if walls[1] else high
            even = max(round((stop - start) / unit * resolution), _FEWEST_CELLS)
            reaches = max(start - outer_low, unit), max(outer_high - stop, unit)
            counts = [math.ceil(math.asinh(_GROWTH * reach * even / (stop - start)) / _GROWTH) for reach in reaches]
            axes.append(Axis(start, stop, even, 0 if walls[0] else counts[0], 0 if walls[1] else counts[1]))
        return cls(tuple(axes), unit)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.count for axis in self.axes)

    @property
    def cell(self) -> float:
        """The side of a cell around the bodies."""
        return self.axes[0].step

    @property
    def walls(self) -> list[tuple[int, float]]:
        """Each one's axis and coordinate."""
        ends = [((axis.before, axis.low), (axis.after, axis.high)) for axis in self.axes]
        return [(at, place) for at, own in enumerate(ends) for growing, place in own if not growing]

    def ground(self, up: np.ndarray) -> tuple[int, float] | None:
        """The wall beneath the bodies, if there is one. `up` (3,) is a signed axis."""
        at = int(np.abs(up).argmax())
        lowest = at, self.axes[at].low if up[at] > 0 else self.axes[at].high
        return lowest if lowest in self.walls else None

    @property
    def is_fine(self) -> bool:
        """Whether a body spans so many cells that some sums over it may skip or pool them."""
        return self.unit > _FINE * self.axes[0].step

    def point_spacing(self, area: float) -> float:
        """The spacing of the quadrature points on a surface of that whole area."""
        by_the_cells = self.axes[0].step * max(math.sqrt(area / _MOST_AREA) / self.unit, 1)
        return min(by_the_cells, math.sqrt(area / FEWEST_POINTS))

    def places(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """For points (..., 3): their places, held within the grid, and the cells to a length there (..., 3)."""
        places, rates = zip(*(axis.places(points[..., at]) for at, axis in enumerate(self.axes)), strict=True)
        return torch.stack(places, -1), torch.stack(rates, -1)

    def shares(self, places: Tensor) -> Tensor:
        """Places (..., 3) as shares of each axis, from 0 to 1."""
        return torch.stack([own / count for own, count in zip(places.unbind(-1), self.shape, strict=True)], -1)

    def exposure(self, points: Tensor) -> Tensor:
        """(...): 1 for points (..., 3) within the walls, falling smoothly to 0 for those beyond, as in the ground."""
        share = torch.ones_like(points[..., 0])
        for gaps in self.gaps_to_walls(points):
            share = share * smooth_step(0.5 + 2 * gaps / self.axes[0].step)
        return share

    def gaps_to_walls(self, points: Tensor) -> list[Tensor]:
        """For each wall, how far points (..., 3) lie before it."""
        gaps = []
        for axis, coordinates in zip(self.axes, points.unbind(-1), strict=True):
            gaps += [] if axis.before else [coordinates - axis.low]
            gaps += [] if axis.after else [axis.high - coordinates]
        return gaps


def smooth_step(values: Tensor) -> Tensor:
    """0 below 0 and 1 above 1, with no kink."""
    values = values.clamp(0, 1)
    return values.square() * (3 - 2 * values)


def midway(values: Tensor, axis: int) -> Tensor:
    """The means of neighbours along an axis."""
    count = values.shape[axis] - 1
    return (values.narrow(axis, 0, count) + values.narrow(axis, 1, count)) / 2


def blurring(edges: np.ndarray, width: float, targets: np.ndarray | None = None) -> np.ndarray:
    """The matrix (targets, cells) of a Gaussian blur of that standard deviation. By default, at the cells' centres."""
    targets = (edges[1:] + edges[:-1]) / 2 if targets is None else targets
    weights = torch.from_numpy((edges - targets[:, None]) / (width * math.sqrt(2))).erf().diff().numpy()
    return _flushed_to_zero(weights / weights.sum(1, keepdims=True))


def carrying(edges: np.ndarray, reach: float) -> np.ndarray:
    """The matrix (cells, cells) of the mean over lower coordinates, weighted by exp(-distance / reach).

    A negative reach takes the higher coordinates.
    """
    centers = (edges[1:] + edges[:-1]) / 2
    distances = np.maximum((centers[:, None] - edges) / reach, 0)
    return _flushed_to_zero(np.abs(np.diff(np.exp(-distances), axis=1)))


def _flushed_to_zero(weights: np.ndarray) -> np.ndarray:
    """Products of tiny weights would be subnormal numbers, which processors handle a hundred times more slowly."""
    return np.where(weights > 1e-7, weights, 0.0)
