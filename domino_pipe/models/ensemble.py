"""Several copies of any model, which learn separately and are averaged."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from domino_pipe.data.batch import Sample
from domino_pipe.models.contract import Network, Outputs


class Ensemble(Network):
    """The members see the same samples, and differ by their initial weights."""

    def __init__(self, members: Sequence[Network]) -> None:
        super().__init__(torch.nn.ModuleList(member.module for member in members))
        self._members = list(members)
        self.exact_keys, self.reads_graph = members[0].exact_keys, members[0].reads_graph
        self.batch_keys, self.decodes = members[0].batch_keys, members[0].decodes
        self.couples_points, self.augments = members[0].couples_points, members[0].augments

    def encode(self, batch: Sample) -> list[Any]:
        return [member.encode(batch) for member in self._members]

    def decode(self, state: list[Any], batch: Sample) -> Outputs:
        outputs = [member.decode(own, batch) for member, own in zip(self._members, state, strict=True)]
        volumes, surfaces = zip(*outputs, strict=True)
        return _stacked(volumes), _stacked(surfaces)

    def calibrate(self, batches: Any) -> None:
        for member in self._members:
            member.calibrate(batches)

    def augment(self, sample: Sample, generator: np.random.Generator) -> Sample:
        return self._members[0].augment(sample, generator)

    def random_inputs(self, generator: np.random.Generator) -> dict[str, np.ndarray]:
        return self._members[0].random_inputs(generator)

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [group for member in self._members for group in member.parameter_groups()]


def _stacked(outputs: Iterable[Tensor | None]) -> Tensor | None:
    """(members, B, N, C)."""
    present = [output if output.ndim == 4 else output[None] for output in outputs if output is not None]
    return torch.cat(present) if present else None
