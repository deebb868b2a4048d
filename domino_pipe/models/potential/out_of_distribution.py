"""How far a shape lies from the training shapes: at each point of its surface, and as a whole.

A point x has local features z(x), which are standardised. With the examples e of points on the training shapes,

    novelty(x) = min_e |z(x) - e| / far.

A shape has an outline o, which is its volume fraction on a coarse grid. With the mean m of the training outlines, and
the matrix B of their differences from m, a ridge regression leaves

    residual(o)^2 = min_w |o - m - B^T w|^2 + penalty |w|^2,
    strangeness = max(residual(o) / outline_limit, rms(novelty) / surface_limit).

`far` and the two limits come from scoring each training shape against the others.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.cases.case import Case
from domino_pipe.data.cache.potential_flow import (
    flow_direction,
    fraction_around,
    quadrature_points_of,
    volume_fraction_of,
)
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.keys import FLOW_KEY
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.models.out_of_distribution import OodScore, TrainingShapes
from domino_pipe.potential_flow.grid import FlowGrid, blurring
from domino_pipe.potential_flow.products import along, along_each
from domino_pipe.potential_flow.splines import SplineReader
from domino_pipe.potential_flow.surroundings import Surroundings, View

_BLURRED = (View(0), View(0, 0.08), View(0, 0.2))
_CARRIED = tuple(View(0, axis=axis, reach=reach) for axis in range(3) for reach in (0.4, -0.4))
_POINTS_A_SHAPE, _EXAMPLES = 256, 4096
_MOST_GEOMETRIES = 256  # that give examples; every case keeps its outline
_POINT_QUANTILE = 0.995  # the share of the points on the training shapes whose novelty is below 1
_OUTLINE_QUANTILE, _MARGIN = 0.95, 1.1  # the limit is this quantile of the training shapes' residuals, times the margin
_RIDGE_PENALTY = 0.01  # as a share of the outlines' variance
_CLEARLY_BETTER = 1.1
_SHIFTS = np.linspace(-0.3, 0.3, 21)  # in the grid's units
_OUTLINE_STEP, _SIMILAR = 0.1, 3
_ROWS_READ_AT_ONCE, _ROWS_IN_CACHE = 1 << 14, 256


class DescribedCase(NamedTuple):
    name: str
    geometry: str  # its digest
    outline: Tensor  # (O,)
    features: Tensor  # (P, D), of points drawn by area


class Descriptors:
    """Describes a shape by its volume fraction (nx, ny, nz) alone."""

    def __init__(self, grid: FlowGrid) -> None:
        self._grid, self._surroundings = grid, Surroundings(grid, (*_BLURRED, *_CARRIED))
        self._read = SplineReader()

    def of_case(self, view: CaseView) -> DescribedCase:
        case, points = view.case, quadrature_points_of(view.case, self._grid)
        fraction = fraction_around(points, self._grid)  # the cache may hold only a rounded one
        features = self.features(fraction, *self.probes(points, _POINTS_A_SHAPE))
        return DescribedCase(case.name, case.info.geometry["digest"], self.outline(fraction), features)

    def outline(self, fraction: Tensor) -> Tensor:
        """(O,): the volume fraction on a coarse grid."""
        return along_each(fraction, [self._coarsening(axis) for axis in range(3)]).flatten()

    def shifted_outlines(self, fraction: Tensor, axis: int, middle: float) -> Tensor:
        """(2 * shifts, O): those of the shape shifted along an axis, first as it is and then turned round."""
        shifts = _SHIFTS * self._grid.unit
        matrices = [self._coarsening(at) for at in range(3)]
        shifted = torch.cat([self._coarsening(axis, 1, shifts), self._coarsening(axis, -1, 2 * middle + shifts)])
        for at in {0, 1, 2} - {axis}:  # first, since they shrink the field
            fraction = along(fraction, matrices[at], at)
        return along(fraction, shifted, axis).unflatten(axis, (-1, len(matrices[axis]))).movedim(axis, 0).flatten(1)

    def features(self, fraction: Tensor, centers: Tensor, normals: Tensor) -> Tensor:
        """(N, D), for surface points (N, 3): the position, the normal, and blurs of the volume fraction there."""
        views = self._surroundings(self._surroundings.halved(fraction[None, None]))
        shares = self._grid.shares(self._grid.places(centers)[0])
        readings = torch.cat([self._read(views, own[None])[0] for own in shares.split(_ROWS_READ_AT_ONCE)])
        return torch.cat([centers, normals, readings[:, 0], readings[:, 1:, : len(_BLURRED)].flatten(1)], 1)

    def probes(self, points: QuadraturePoints, count: int) -> tuple[Tensor, Tensor]:
        """Centres and normals (count, 3), spread by area over the surface above the ground."""
        areas = points.vectors.norm(dim=1).double() * (self._grid.exposure(points.centers) + 1e-6)
        marks = (torch.arange(count) + 0.5) / count * areas.sum()
        rows = torch.searchsorted(areas.cumsum(0), marks)
        return points.centers[rows], torch.nn.functional.normalize(points.vectors[rows], dim=1)

    def _coarsening(self, at: int, sign: int = 1, offsets: Any = 0.0) -> Tensor:
        """(targets, cells) along one axis. Each target x reads the grid at sign * x + offset, for each offset."""
        axis, step = self._grid.axes[at], _OUTLINE_STEP * self._grid.unit
        targets = np.linspace(axis.low, axis.high, round((axis.high - axis.low) / step) + 1)
        targets = np.add.outer(offsets, sign * targets).ravel().clip(axis.edges[0], axis.edges[-1])
        return torch.tensor(blurring(axis.edges, step / 2, targets), dtype=torch.float32)


class OodScorer:
    """A shape's `inputs` hold its potential flow. `ignoring` is the digest of a training geometry to leave out."""

    def __init__(self, training_shapes: TrainingShapes, grid: FlowGrid) -> None:
        self._known, self._descriptors = training_shapes, Descriptors(grid)
        self._outlines = training_shapes["outlines"].float()

    def novelty(
        self, inputs: Mapping[str, Tensor], centers: Tensor, normals: Tensor, ignoring: str | None = None
    ) -> Tensor:
        """(N,), for surface points (N, 3)."""
        known, fraction = self._known, volume_fraction_of(inputs[FLOW_KEY].numpy())
        features = (self._descriptors.features(fraction, centers, normals) - known["middle"]) * known["scale"]
        return _distances(features, known["examples"][self._others(ignoring)[known["owners"]]]) / known["far"]

    def score(
        self, case: Case, points: QuadraturePoints, inputs: Mapping[str, Tensor], ignoring: str | None = None
    ) -> OodScore:
        known, fraction = self._known, volume_fraction_of(inputs[FLOW_KEY].numpy())
        novelty = self.novelty(inputs, *self._descriptors.probes(points, 4 * _POINTS_A_SHAPE), ignoring)
        outline = self._descriptors.outline(fraction)
        distances = (self._outlines - outline).norm(dim=1) / self._outlines.norm(dim=1).clamp_min(1e-9)
        nearest = distances.argsort(stable=True)[:_SIMILAR].tolist()
        similar = [(known["names"][row], float(distances[row])) for row in nearest]
        others = self._outlines[known["distinct"]][self._others(ignoring)]
        axis = int(np.abs(flow_direction(case)).argmax())
        shifted = self._descriptors.shifted_outlines(fraction, axis, np.mean(case.info.geometry["bounds"], 0)[axis])
        residuals = _residuals(torch.cat([outline[None], shifted]), others) / known["outline_limit"]
        # Either way round it is put where it fits best, so that another origin is not taken for another heading.
        forwards, backwards = residuals[1:].view(2, -1).amin(1).tolist()
        # A shape that fits well is not suspected, or else one that is alike at both ends would be by chance.
        is_backwards = forwards > 0.5 and _CLEARLY_BETTER * backwards < forwards
        return OodScore(max(float(residuals[0]), _rms(novelty) / known["surface_limit"]), similar, is_backwards)

    def _others(self, ignoring: str | None) -> Tensor:
        """A mask (G,) of the distinct geometries."""
        return torch.tensor([geometry != ignoring for geometry in self._known["geometries"]])


def fitted(cases: Sequence[DescribedCase]) -> TrainingShapes | None:
    """Each geometry is scored against the others, so it takes two."""
    rows = list({case.geometry: row for row, case in enumerate(cases)}.values())
    if len(rows) < 2:
        return None
    rows = rows[:: -(-len(rows) // _MOST_GEOMETRIES)]
    all_outlines, numbers = torch.stack([case.outline for case in cases]), torch.arange(len(rows))
    outlines = all_outlines[rows]
    residuals = [float(_residuals(own[None], outlines[numbers != at])) for at, own in enumerate(outlines)]
    features = torch.cat([cases[row].features for row in rows])
    middle, scale = features.mean(0), 1 / features.std(0).clamp_min(1e-6)
    features = (features - middle) * scale
    kept = _farthest_points(features, _EXAMPLES)
    examples, owners = features[kept], kept // _POINTS_A_SHAPE
    left_out = [_distances(own, examples[owners != at]) for at, own in enumerate(features.split(_POINTS_A_SHAPE))]
    far = max(float(torch.stack(left_out).quantile(_POINT_QUANTILE)), 1e-6)
    return TrainingShapes(
        names=[case.name for case in cases],
        outlines=all_outlines.half(),
        distinct=torch.tensor(rows),
        geometries=[cases[row].geometry for row in rows],
        middle=middle,
        scale=scale,
        examples=examples,
        owners=owners,
        far=far,
        surface_limit=_MARGIN * max(1e-6, *(_rms(own / far) for own in left_out)),
        outline_limit=_MARGIN * max(1e-6, float(np.quantile(residuals, _OUTLINE_QUANTILE))),
    )


def _residuals(outlines: Tensor, known: Tensor) -> Tensor:
    """(K,): those of the ridge regression of each of the outlines (K, O) on the known ones (N, O)."""
    middle = known.mean(0)
    basis, rests = (known - middle).double(), (outlines - middle).double().T
    products, overlaps = basis @ basis.T, basis @ rests
    penalty = _RIDGE_PENALTY * products.diag().mean() + 1e-12
    weights = torch.linalg.solve(products + penalty * torch.eye(len(known)), overlaps)
    return (rests.square().sum(0) - (overlaps * weights).sum(0)).clamp_min(0).sqrt()


def _rms(values: Tensor) -> float:
    return float(values.square().mean().sqrt())


def _distances(features: Tensor, examples: Tensor) -> Tensor:
    """(N,), from features (N, D) to the nearest of the examples (E, D).

    The nearest e minimises |e|^2 - 2 z . e. Adding |z|^2 to that would lose a small distance to rounding.
    """
    if not len(examples):
        return torch.full((len(features),), torch.inf)
    squares, blocks = examples.square().sum(1), features.split(_ROWS_IN_CACHE)
    nearest = [torch.addmm(squares, block, examples.T, alpha=-2).numpy().argmin(1) for block in blocks]
    return (features - examples[np.concatenate(nearest)]).norm(dim=1)


def _farthest_points(features: Tensor, count: int) -> Tensor:
    """At most `count` row numbers, by farthest-point sampling, which keeps the rare features too."""
    if len(features) <= count:
        return torch.arange(len(features))
    sizes, columns = features.square().sum(1), features.T.contiguous()
    gaps, rows = torch.full((len(features),), torch.inf), [0]
    for _ in range(count - 1):
        torch.minimum(gaps, torch.addmv(sizes + sizes[rows[-1]], columns.T, features[rows[-1]], alpha=-2), out=gaps)
        rows.append(int(gaps.numpy().argmax()))
    return torch.tensor(rows)
