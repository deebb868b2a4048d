"""A shape as a whole, for any model that reads its potential flow. `models.shapes.PlainShapes` explains the members."""

import torch
from torch import Tensor

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.cache.potential_flow import FLOW_KEY, flow_around, flow_grid_of
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.normalization import Normalization
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.models.out_of_distribution import TrainingShapes
from domino_pipe.models.potential.out_of_distribution import Descriptors, OodScorer, fitted
from domino_pipe.runtime.distributed.manager import DistributedManager
from domino_pipe.runtime.progress import Progress

_TILE_TO_SPACING = 1.5


class FlowShapes:
    keys = (FLOW_KEY,)

    def __init__(self, normalization: Normalization, config: DataConfig) -> None:
        self._grid = flow_grid_of(normalization, config)
        self.cell, self.spacing = self._grid.cell, self._grid.point_spacing

    def tile_size(self, area: float) -> float:
        return _TILE_TO_SPACING * self.spacing(area)

    def inputs(self, case: Case, points: QuadraturePoints) -> dict[str, Tensor]:
        return {FLOW_KEY: flow_around(points, case, self._grid)}

    def exposure(self, centers: Tensor, solved_extent: list[list[float]] | None) -> Tensor:
        """A side of the grid that cuts through the solver's own surface cells is no wall, and hides nothing."""
        if solved_extent and self._grid.exposure(torch.tensor(solved_extent)).min() >= 0.25:
            return self._grid.exposure(centers)
        return torch.ones_like(centers[:, 0])

    def training_shapes(self, data: DoMINODataset) -> TrainingShapes | None:
        """The ranks share the work of caching each case's flow. Only the first rank gets a result."""
        manager, descriptors = DistributedManager(), Descriptors(self._grid)
        share = range(manager.rank, len(data), manager.world_size)
        order = [*share, *sorted(set(range(len(data))).difference(share))] if manager.rank == 0 else share
        described = {}
        with Progress("shapes") as progress:
            for done, index in enumerate(order, 1):
                described[index] = data.with_view(index, lambda _, view: descriptors.of_case(view))
                progress.update(done / len(order), f"{done}/{len(order)} cases")
        return fitted([described[index] for index in sorted(described)]) if manager.rank == 0 else None

    def scorer(self, training_shapes: TrainingShapes | None) -> OodScorer | None:
        return OodScorer(training_shapes, self._grid) if training_shapes else None
