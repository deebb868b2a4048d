"""Each member of an ensemble leaves out a fold of the shapes, so that its errors on them are those on new shapes."""

from collections.abc import Sequence

import torch

from domino_pipe.cases.case import Case
from domino_pipe.inference.uncertainty.intervals import FEWEST_MEMBERS, FEWEST_SHAPES

MEMBER_WEIGHTS = "member_weights"  # the key of a training sample that holds its case's row of `member_weights`


def assigned_folds(cases: Sequence[Case], members: int, learnt: set[str], inherited: dict[str, int]) -> dict[str, int]:
    """By geometry, the member that leaves it out.

    `learnt` holds the geometries of a parent run, and `inherited` holds its folds. Only new geometries get new folds.
    """
    geometries = {case.info.geometry["digest"] for case in cases}
    new = sorted(geometries - learnt)  # digests are as good as shuffled
    if members < FEWEST_MEMBERS or len(new) + len(geometries & inherited.keys()) < FEWEST_SHAPES:
        return {geometry: member for geometry, member in inherited.items() if geometry not in geometries}
    return inherited | {geometry: place % members for place, geometry in enumerate(new, len(inherited))}


def member_weights(cases: Sequence[Case], folds: dict[str, int], members: int) -> torch.Tensor:
    """(cases, members): 0 where the member leaves the case out. The other weights of a row make its mean 1."""
    left_out_by = torch.tensor([folds.get(case.info.geometry["digest"], -1) for case in cases])
    learns = (left_out_by[:, None] != torch.arange(members)).double()
    return (learns / learns.mean(1, keepdim=True)).float()
