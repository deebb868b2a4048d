"""How far a shape lies from the training shapes: at each point of its surface, and as a whole.

A point x has local features z(x), which are standardised. With the examples e of points on the training shapes,

    novelty(x) = min_e |z(x) - e| / far.

A shape has an outline o, which is its volume fraction on a coarse grid. With the mean m of the training outlines, and
the matrix B of their differences from m, a ridge regression leaves

    residual(o)^2 = min_w |o - m - B^T w|^2 + penalty |w|^2,
    strangeness = max(residual(o) / outline_limit, rms(novelty) / surface_limit).

`far` and the two limits come from scoring each training shape against the others.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.cases.case import Case
from domino_pipe.cases.directions import flow_direction
from domino_pipe.data.cache.potential_flow import quadrature_points_of, shift_of
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.keys import FLOW_KEY, SHIFT_KEY
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.models.out_of_distribution import OodScore, TrainingShapes
from domino_pipe.models.potential.descriptors import descriptors_for
from domino_pipe.potential_flow.grid import FlowGrid
from domino_pipe.potential_flow.plane import FlowPlane

_POINTS_A_SHAPE, _EXAMPLES = 256, 4096
_MOST_GEOMETRIES = 256  # that give examples; every case keeps its outline
_POINT_QUANTILE = 0.995  # the share of the points on the training shapes whose novelty is below 1
_OUTLINE_QUANTILE, _MARGIN = 0.95, 1.1  # the limit is this quantile of the training shapes' residuals, times the margin
_RIDGE_PENALTY = 0.01  # as a share of the outlines' variance
_CLEARLY_BETTER = 1.1
_SIMILAR, _ROWS_IN_CACHE = 3, 256
_descriptors = functools.lru_cache(maxsize=2)(descriptors_for)


class DescribedCase(NamedTuple):
    name: str
    geometry: str  # its digest
    outline: Tensor  # (O,)
    features: Tensor  # (P, D), of points drawn by area


def described(grid: FlowGrid | FlowPlane, view: CaseView) -> DescribedCase:
    case, points, descriptors = view.case, quadrature_points_of(view.case, grid), _descriptors(grid)
    body = descriptors.body_of(case, points)
    centers, normals = _probes(points, grid, _POINTS_A_SHAPE)
    features = descriptors.features(body, centers + shift_of(points, case, grid), normals)
    return DescribedCase(case.name, case.info.geometry["digest"], descriptors.outline(body), features)


def _probes(points: QuadraturePoints, grid: FlowGrid | FlowPlane, count: int) -> tuple[Tensor, Tensor]:
    """Centres and normals (count, 3), spread by area over the surface above the ground."""
    areas = points.vectors.norm(dim=1).double() * (grid.exposure(points.centers) + 1e-6)
    marks = (torch.arange(count) + 0.5) / count * areas.sum()
    rows = torch.searchsorted(areas.cumsum(0), marks)
    return points.centers[rows], torch.nn.functional.normalize(points.vectors[rows], dim=1)


class OodScorer:
    """A shape's `inputs` hold its potential flow. `ignoring` is the digest of a training geometry to leave out."""

    def __init__(self, training_shapes: TrainingShapes, grid: FlowGrid | FlowPlane) -> None:
        self._known, self._grid, self._descriptors = training_shapes, grid, _descriptors(grid)
        self._outlines = training_shapes["outlines"].float()

    def novelty(
        self, inputs: Mapping[str, Tensor], centers: Tensor, normals: Tensor, ignoring: str | None = None
    ) -> Tensor:
        """(N,), for surface points (N, 3)."""
        known, body = self._known, self._descriptors.body_in(inputs[FLOW_KEY])
        centers = centers + inputs.get(SHIFT_KEY, 0)
        features = (self._descriptors.features(body, centers, normals) - known["middle"]) * known["scale"]
        return _distances(features, known["examples"][self._others(ignoring)[known["owners"]]]) / known["far"]

    def score(
        self, case: Case, points: QuadraturePoints, inputs: Mapping[str, Tensor], ignoring: str | None = None
    ) -> OodScore:
        known, body = self._known, self._descriptors.body_in(inputs[FLOW_KEY])
        novelty = self.novelty(inputs, *_probes(points, self._grid, 4 * _POINTS_A_SHAPE), ignoring)
        outline = self._descriptors.outline(body)
        distances = (self._outlines - outline).norm(dim=1) / self._outlines.norm(dim=1).clamp_min(1e-9)
        nearest = distances.argsort(stable=True)[:_SIMILAR].tolist()
        similar = [(known["names"][row], float(distances[row])) for row in nearest]
        others = self._outlines[known["distinct"]][self._others(ignoring)]
        axis = int(np.abs(flow_direction(case)).argmax())
        middle = np.mean(case.info.geometry["bounds"], 0) + np.ravel(inputs.get(SHIFT_KEY, 0))
        shifted = self._descriptors.shifted_outlines(body, axis, middle[axis])
        residuals = _residuals(torch.cat([outline[None], shifted]), others) / known["outline_limit"]
        # Either way round it is put where it fits best, so that another origin is not taken for another heading.
        forwards, backwards = residuals[1:].view(2, -1).amin(1).tolist()
        # A shape that fits well is not suspected, or else one that is alike at both ends would be by chance.
        is_backwards = forwards > 0.5 and _CLEARLY_BETTER * backwards < forwards
        return OodScore(max(float(residuals[0]), _rms(novelty) / known["surface_limit"]), similar, is_backwards)

    def misfit(self, case: Case, points: QuadraturePoints) -> float:
        """The outline's share of the strangeness of a shape that has these points, and that case's directions."""
        outline = self._descriptors.outline(self._descriptors.body_of(case, points))
        return float(_residuals(outline[None], self._outlines[self._known["distinct"]])) / self._known["outline_limit"]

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
