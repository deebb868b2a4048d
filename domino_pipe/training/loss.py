"""The pseudo-Huber loss of one case and one part, over its N real rows (or a region's core) and its C columns:

    e[n, c] = (predicted[n, c] - true[n, c]) / sigma[c]
    loss    = (1 / N) sum_n sum_c w[c] (sqrt(e[n, c]^2 + delta^2) - delta)

sigma is the column's standard deviation in the training cases, so the batch's scaling does not matter. The weights w
sum to 1, and the columns of a vector share their field's weight.
"""

import numpy as np
import torch

from domino_pipe.cases.case import PARTS
from domino_pipe.data.batch import Sample
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError
from domino_pipe.training.folds import MEMBER_WEIGHTS

# The loss is quadratic below this many standard deviations and linear above it, so that the mesh's noise at sharp
# edges does not steer the fit.
_DELTA = 0.3
WHOLE_ROWS = {part: f"{part}_whole_rows" for part in PARTS}  # the keys of a shard that hold its sample's N


class Loss:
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
            target, mask = batch.get(f"{part}_fields"), batch.get(f"{part}_core_mask", batch[f"{part}_mask"])
            if target is not None and mask is not None:
                inverse_sigma, weights = self._terms[part]
                squares = (torch.where(mask[..., None], predicted - target, 0.0) * inverse_sigma).square()  # (B, N, C)
                penalties = squares / ((squares + _DELTA**2).sqrt() + _DELTA)  # the same, without cancellation
                sums = (penalties.sum(-2) @ weights).reshape(-1, len(mask))  # (members, B)
                is_training = predicted.ndim == 4 or predicted.requires_grad  # otherwise the members are averaged
                if (by_member := batch.get(MEMBER_WEIGHTS)) is not None and is_training:
                    sums = _weighted(sums, by_member)
                rows = batch.get(WHOLE_ROWS[part])
                losses[part] = sums.mean(0) / (mask.sum(1) if rows is None else rows).clamp_min(1)
        return losses


def _weighted(sums: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """(members, B), weighted by `weights` (B, members), so that a member does not learn the shapes it leaves out."""
    if len(sums) != weights.shape[1]:
        raise ConfigError(
            f"model.members: it is {weights.shape[1]}, but the model, which sets leaves_out_folds, gives the outputs "
            f"of {len(sums)} member(s). Return (members, B, N, C), with run_config.model.members members."
        )
    return sums * weights.T
