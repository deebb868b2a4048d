"""The masked loss."""

import numpy as np
import torch

from domino_pipe.data.batch import Sample
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError
from domino_pipe.training.folds import LEARNERS

# Errors count as squares below this many standard deviations and in proportion above it, so that the mesh's noise
# at sharp edges does not steer the fit.
_KNEE = 0.3


class Loss:
    """Errors are measured in standard deviations, whatever the batch's scaling."""

    def __init__(self, normalization: Normalization, device: torch.device) -> None:
        self._terms = {}
        for part in normalization.parts:
            key = f"{part}_fields"
            deviations = np.array(normalization.statistics[key]["std"]) * normalization.terms(key)[1]
            fields = normalization.fields(part)
            weights = np.array([field.weight / len(field.columns) for field in fields for _ in field.columns])
            terms = np.array([1 / np.where(deviations > 0, deviations, 1), weights / weights.sum()], np.float32)
            self._terms[part] = torch.from_numpy(terms).to(device).unbind()

    def __call__(self, predictions: dict[str, torch.Tensor], batch: Sample) -> dict[str, torch.Tensor]:
        """By part, (B,): each case's mean over its real rows, and 0 for a case that has none."""
        losses = {}
        for part, predicted in predictions.items():
            target, mask = batch.get(f"{part}_fields"), batch[f"{part}_mask"]
            if target is not None and mask is not None:
                units, weights = self._terms[part]
                squares = (torch.where(mask[..., None], predicted - target, 0.0) * units).square()  # (B, N, C)
                penalties = squares / ((squares + _KNEE**2).sqrt() + _KNEE)
                sums = (penalties.sum(-2) @ weights).reshape(-1, len(mask))  # (members, B)
                is_training = predicted.ndim == 4 or predicted.requires_grad  # otherwise the members are averaged
                if (learners := batch.get(LEARNERS)) is not None and is_training:
                    sums = _of_learners(sums, learners)
                losses[part] = sums.mean(0) / mask.sum(1).clamp_min(1)
        return losses


def _of_learners(sums: torch.Tensor, learners: torch.Tensor) -> torch.Tensor:
    """(members, B), weighted by `learners` (B, members), so that a member does not learn the shapes it leaves out."""
    if len(sums) != learners.shape[1]:
        raise ConfigError(
            f"model.members: it is {learners.shape[1]}, but the model, which sets leaves_out_folds, gives the outputs "
            f"of {len(sums)} member(s). Return (members, B, N, C), with run_config.model.members members."
        )
    return sums * learners.T
