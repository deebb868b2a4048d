"""The optimisers and their schedule."""

from typing import Any

import torch

from domino_pipe.config.schema import TrainConfig
from domino_pipe.errors import ConfigError
from domino_pipe.models.contract import Network

_WARM_UP, _DECAY = 0.03, 0.7


def learning_rate(config: TrainConfig, progress: float) -> float:
    """Warms up, holds, then falls in a straight line to the end of the budget, whether that is steps or minutes."""
    return config.learning_rate * min(0.02 + progress / _WARM_UP, 1.0, (1 - progress) / _DECAY + 0.002)


class Muon(torch.optim.Optimizer):
    """Momentum made orthogonal, for matrices of one shape. torch's own works in bfloat16, which most CPUs lack."""

    _step_supports_amp_scaling = True  # the scaler then passes `found_inf`, instead of waiting for the GPU to read it

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            shape = (-1, *group["params"][0].shape[-2:])
            matrices = [matrix.view(shape) for matrix in group["params"]]
            gradients = torch.cat([matrix.grad.view(shape) for matrix in group["params"]])  # (matrices, rows, columns)
            momentum = self.state[group["params"][0]].setdefault("momentum", torch.zeros_like(gradients))
            rate = group["lr"]
            if (overflowed := getattr(self, "found_inf", None)) is not None:
                gradients, rate = torch.where(overflowed > 0, momentum, gradients), rate * (overflowed == 0)
            update = gradients.lerp(momentum.lerp_(gradients, 0.05), 0.95)
            update /= update.norm(dim=(1, 2), keepdim=True) + 1e-9
            for _ in range(4):  # Newton-Schulz steps push every singular value toward 1
                gram = update @ update.mT
                polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
                update = torch.baddbmm(update, polynomial, update, beta=3.4445)
            # This size matches AdamW's steps, so that one learning rate serves both.
            update.mul_(0.2 * max(update.shape[1:]) ** 0.5).add_(torch.cat(matrices), alpha=group["weight_decay"]).mul_(
                rate
            )
            torch._foreach_sub_(matrices, update.split([len(matrix) for matrix in matrices]))


def make_optimizers(network: Network, config: TrainConfig) -> list[torch.optim.Optimizer]:
    """AdamW for every parameter that the model's groups do not give to Muon."""
    groups: dict[str, list[dict[str, Any]]] = {"adamw": [], "muon": []}
    for given in network.parameter_groups():
        group = given | {"params": list(given["params"])}
        kind = group.pop("optimizer", "adamw")
        if kind not in groups:
            raise ConfigError(f"model.factory: a parameter group asks for '{kind}'. Give 'adamw' or 'muon'.")
        groups[kind].append(group)
    grouped = {id(item) for group in (*groups["adamw"], *groups["muon"]) for item in group["params"]}
    trained = [item for item in network.parameters() if item.requires_grad]
    rest = {"params": [item for item in trained if id(item) not in grouped]}
    can_fuse = all(item.device.type in ("cpu", "cuda") and item.is_floating_point() for item in trained)
    defaults: dict[str, Any] = {"lr": config.learning_rate, "weight_decay": config.weight_decay}
    adam_groups = [group for group in (rest, *groups["adamw"]) if group["params"]]
    optimizers: list[torch.optim.Optimizer] = []
    if adam_groups:
        optimizers.append(torch.optim.AdamW(adam_groups, betas=(0.9, 0.99), fused=can_fuse, **defaults))
    if groups["muon"]:
        optimizers.append(Muon(groups["muon"], defaults))
    return optimizers
