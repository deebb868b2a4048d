"""Each member of an ensemble leaves out a fold of the shapes, so that its errors on them are those on new shapes."""

from collections.abc import Sequence

import numpy as np
import torch

from domino_pipe.cases.case import Case
from domino_pipe.data.batch import Sample
from domino_pipe.inference.uncertainty.intervals import FEWEST_MEMBERS, FEWEST_SHAPES
from domino_pipe.models.layers import sent

LEARNERS = "learners"  # a training sample's key, (members,): each member's weight in the loss, or 0


def dealt_folds(cases: Sequence[Case], members: int, learnt: set[str], inherited: dict[str, int]) -> dict[str, int]:
    """By geometry, the member that leaves it out. A parent's members have `learnt` all that they did not leave out."""
    geometries = {case.info.geometry["digest"] for case in cases}
    new = sorted(geometries - learnt)  # digests are as good as shuffled
    if members < FEWEST_MEMBERS or len(new) + len(geometries & inherited.keys()) < FEWEST_SHAPES:
        return {geometry: member for geometry, member in inherited.items() if geometry not in geometries}
    return inherited | {geometry: place % members for place, geometry in enumerate(new, len(inherited))}


class Learners:
    """Which members learn from each of a dataset's cases."""

    def __init__(self, cases: Sequence[Case], folds: dict[str, int], members: int) -> None:
        leavers = np.array([folds.get(case.info.geometry["digest"], -1) for case in cases])
        learns = leavers[:, None] != np.arange(members)
        self._weights = (learns / learns.mean(1, keepdims=True)).astype(np.float32)  # (cases, members)
        self._on_device: dict[torch.device, torch.Tensor] = {}

    def added_to(self, sample: Sample) -> Sample:
        index = sample["case_index"]
        assert index is not None
        if index.device not in self._on_device:
            self._on_device[index.device] = sent(self._weights, index.device)
        return sample | {LEARNERS: self._on_device[index.device].index_select(0, index[None])[0]}
