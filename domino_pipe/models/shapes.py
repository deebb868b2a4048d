"""What inference needs of a shape as a whole. It depends on the batch keys that a model reads."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.keys import FLOW_KEY, PACKED_FLOW_KEYS
from domino_pipe.data.normalization import Normalization
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.geometry.refinement import usual_tile_size
from domino_pipe.models.out_of_distribution import TrainingShapes
from domino_pipe.models.potential.shapes import FlowShapes


class PlainShapes:
    """For a model that reads no potential flow. `FlowShapes` has the same members, and more to say.

    Attributes:
        keys: The batch keys that `inputs` gives.
        cell: The smallest length that the model resolves, or 0. Far narrower gaps count as closed.
    """

    keys: tuple[str, ...] = ()
    cell = 0.0

    def spacing(self, area: float) -> float:
        """The distance between the quadrature points on a surface of that whole area."""
        return usual_tile_size(area) / 2

    def tile_size(self, area: float) -> float:
        """The longest edge of the tiles on which the fields are written."""
        return usual_tile_size(area)

    def summary(self, cases: Sequence[Case]) -> str | None:
        """What a user should know of the inputs that these training cases get."""
        return None

    def warnings(self, case: Case, points: QuadraturePoints) -> list[str]:
        """What a user should know of the inputs that a new shape gets."""
        return []

    def ideal_lift(self, case: Case, points: QuadraturePoints) -> Tensor | None:
        """(): the lift over the dynamic pressure by a theory that needs no training, if the model has one."""
        return None

    def inputs(self, case: Case, points: QuadraturePoints) -> dict[str, Tensor]:
        """The keys that are differentiable functions of the quadrature points, without a batch axis."""
        return {}

    def cached_inputs(self, view: CaseView) -> dict[str, Tensor]:
        """The same keys for a stored case, if the view holds them in any form."""
        return {}

    def exposure(self, centers: Tensor, solved_extent: list[list[float]] | None) -> Tensor:
        """(P,): 1 for points (P, 3) in the air, and 0 for those in the ground."""
        return torch.ones_like(centers[:, 0])

    def training_shapes(self, data: DoMINODataset) -> TrainingShapes | None:
        """What the out-of-distribution score needs of the training cases."""
        return None

    def scorer(self, training_shapes: TrainingShapes | None) -> None:
        """What gives a new shape its out-of-distribution score, and its points their novelty."""


def shapes_for(keys: Collection[str], normalization: Normalization, config: DataConfig) -> PlainShapes | FlowShapes:
    reads_flow = FLOW_KEY in keys or all(key in keys for key in PACKED_FLOW_KEYS)
    return FlowShapes(normalization, config) if reads_flow else PlainShapes()
