"""The optimisers and their schedule."""

from typing import Any

import torch

from domino_pipe.config.schema import TrainConfig
from domino_pipe.models.surrogate import Surrogate

_WARM_UP, _DECAY = 0.03, 0.7


def learning_rate(config: TrainConfig, progress: float) -> float:
    """Warms up, holds, then falls in a straight line to the end of the budget, whether that is steps or minutes."""
    return config.learning_rate * min(0.02 + progress / _WARM_UP, 1.0, (1 - progress) / _DECAY + 0.002)


class Muon(torch.optim.Optimizer):
    """Momentum made orthogonal, for stacks of square matrices. torch's own works in bfloat16, which most CPUs lack."""

    _step_supports_amp_scaling = True  # the scaler then passes `found_inf`, instead of waiting for the GPU to read it

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices = group["params"]
            gradients = torch.cat([matrix.grad for matrix in matrices])  # (layers * members, W, W)
            momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradients))
            rate = group["lr"]
            if (overflowed := getattr(self, "found_inf", None)) is not None:
                gradients, rate = torch.where(overflowed > 0, momentum, gradients), rate * (overflowed == 0)
            update = gradients.lerp(momentum.lerp_(gradients, 0.05), 0.95)
            update /= update.norm(dim=(1, 2), keepdim=True) + 1e-9
            for _ in range(4):  # Newton-Schulz steps push every singular value toward 1
                gram = update @ update.mT
                update = torch.baddbmm(
                    update, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), update, beta=3.4445
                )
            # This size matches AdamW's steps, so that one learning rate serves both.
            update.mul_(0.2 * update.shape[1] ** 0.5).add_(torch.cat(matrices), alpha=group["weight_decay"]).mul_(rate)
            torch._foreach_sub_(matrices, update.chunk(len(matrices)))


def make_optimizers(model: torch.nn.Module, config: TrainConfig) -> list[torch.optim.Optimizer]:
    """Muon for the built-in trunk, and AdamW for everything else."""
    matrices = model.trunk_matrices() if isinstance(model, Surrogate) else []
    rest = [
        item for item in model.parameters() if item.requires_grad and all(item is not matrix for matrix in matrices)
    ]
    fused = all(item.device.type in ("cpu", "cuda") for item in rest)
    adam = torch.optim.AdamW(rest, config.learning_rate, (0.9, 0.99), weight_decay=config.weight_decay, fused=fused)
    return (
        [adam, Muon(matrices, {"lr": config.learning_rate, "weight_decay": config.weight_decay})]
        if matrices
        else [adam]
    )
