"""A lower bound on the memory that training takes, so that a size which cannot fit is refused before any work."""

import math
from collections.abc import Collection
from typing import NamedTuple

from domino_pipe.config.schema import Config
from domino_pipe.errors import ConfigError
from domino_pipe.runtime.distributed.manager import DistributedManager
from domino_pipe.runtime.memory import require_memory

LESS_MEMORY = (
    "Lower data.surface_points, data.volume_points, data.flow_resolution, train.micro_batch_size or model.members, or "
    "the network's width and depth."
)
_COPIES_OF_A_WEIGHT = 5  # itself, its gradient and its momentum, and both of those that a checkpoint holds
_FLOATS_OF_A_ROW = 10  # in a batch


class Footprint(NamedTuple):
    """Counts of floats, for all of a network's members together."""

    weights: int = 0
    activations: int = 0  # that the backward pass keeps for each point
    further_points: int = 0  # that the network adds to each sample's own points


def check_training_fits(footprint: Footprint, config: Config, parts: Collection[str], training_cases: int) -> None:
    """For this rank's share of a step on the CPU. `parts` are those that the training cases have."""
    points = sum(getattr(config.data, f"{part}_points") or 0 for part in config.data.parts if part in parts)
    cases = math.ceil(min(config.train.batch_size, training_cases) / DistributedManager().world_size)
    cases_in_a_pass = min(cases, config.train.micro_batch_size)
    activations = cases_in_a_pass * (points + footprint.further_points) * footprint.activations
    size = 4 * (_COPIES_OF_A_WEIGHT * footprint.weights + _FLOATS_OF_A_ROW * cases * points)
    size += (4 if config.train.precision == "fp32" else 2) * activations
    what = f"A training step of {config.model.members:,} member(s) on {cases_in_a_pass} x {points:,} points"
    require_memory(size, what, LESS_MEMORY, ConfigError)
