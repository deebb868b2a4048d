"""A shape as a whole, for any model that reads its potential flow. `models.shapes.PlainShapes` explains the members."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.cache.potential_flow import flow_around, flow_grid_of, flow_in, shift_of
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.keys import FLOW_KEY, SHIFT_KEY
from domino_pipe.data.normalization import Normalization
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.models.out_of_distribution import TrainingShapes
from domino_pipe.models.potential.out_of_distribution import OodScorer, described, fitted
from domino_pipe.models.potential.wings import flow_summary, ideal_lift, is_wing
from domino_pipe.runtime.distributed.manager import DistributedManager

_TILE_TO_SPACING = 1.5


class FlowShapes:
    def __init__(self, normalization: Normalization, config: DataConfig) -> None:
        self._grid = flow_grid_of(normalization, config)
        self.keys = (FLOW_KEY, SHIFT_KEY) if self._grid.anchor else (FLOW_KEY,)
        self.cell, self.spacing = self._grid.cell, self._grid.point_spacing

    def tile_size(self, area: float) -> float:
        return _TILE_TO_SPACING * self.spacing(area)

    def summary(self, cases: Sequence[Case]) -> str | None:
        return flow_summary(cases, self._grid)

    def warnings(self, case: Case, points: QuadraturePoints) -> list[str]:
        if not self._grid.has_circulation or is_wing(case, points):
            return []
        return [
            "the model learnt lift from the circulation of wings, and this shape gets little or none, since it is not "
            "one wing with a sharp trailing edge. Unless some training shapes are like it, check its lift with CFD."
        ]

    def ideal_lift(self, case: Case, points: QuadraturePoints) -> Tensor | None:
        return ideal_lift(case, points, self._grid)

    def inputs(self, case: Case, points: QuadraturePoints) -> dict[str, Tensor]:
        shift = {SHIFT_KEY: shift_of(points, case, self._grid)} if self._grid.anchor else {}
        return {FLOW_KEY: flow_around(points, case, self._grid)} | shift

    def cached_inputs(self, view: CaseView) -> dict[str, Tensor]:
        arrays = view.flow()
        if (flow := flow_in(arrays)) is None or (self._grid.anchor and SHIFT_KEY not in arrays):
            return {}
        return {FLOW_KEY: flow} | {key: torch.tensor(arrays[key][:], device="cpu") for key in self.keys[1:]}

    def exposure(self, centers: Tensor, solved_extent: list[list[float]] | None) -> Tensor:
        """A side of the grid that cuts through the solver's own surface cells is no wall, and hides nothing."""
        if solved_extent and self._grid.exposure(torch.tensor(solved_extent)).min() >= 0.25:
            return self._grid.exposure(centers)
        return torch.ones_like(centers[:, 0])

    def training_shapes(self, data: DoMINODataset) -> TrainingShapes | None:
        """Only the first rank gets a result."""
        if DistributedManager().rank != 0:
            return None
        return fitted(data.on_all_cores("shapes", range(len(data)), functools.partial(described, self._grid)))

    def scorer(self, training_shapes: TrainingShapes | None) -> OodScorer | None:
        return OodScorer(training_shapes, self._grid) if training_shapes else None
