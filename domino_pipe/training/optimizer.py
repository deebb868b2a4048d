"""The optimisers and their schedule."""

from typing import Any

import torch

from domino_pipe.config.schema import TrainConfig
from domino_pipe.errors import ConfigError
from domino_pipe.models.contract import Network

_WARM_UP, _DECAY = 0.03, 0.7  # shares of the budget


def learning_rate(config: TrainConfig, progress: float) -> float:
    """A trapezoid in p, the share of the budget of steps or minutes that is spent:

    rate = train.learning_rate * min(0.02 + p / 0.03, 1, (1 - p) / 0.7 + 0.002)
    """
    return config.learning_rate * min(0.02 + progress / _WARM_UP, 1.0, (1 - progress) / _DECAY + 0.002)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised. For a matrix W (rows, columns) with the gradient G:

        M <- 0.95 M + 0.05 G
        X <- 0.95 M + 0.05 G, divided by its Frobenius norm
        X <- 3.4445 X - 4.775 (X X^T) X + 2.0315 (X X^T)^2 X, four times
        W <- W - lr (0.2 sqrt(max(rows, columns)) X + weight_decay W)

    The Newton-Schulz steps of the third line keep X's singular vectors, and push its singular values toward 1. The
    factor in the last line gives the size of AdamW's steps, so that one learning rate serves both. A group's matrices
    have one shape, and may have leading axes. torch.optim.Muon takes no such axes, and it works in bfloat16, which
    most CPUs lack.
    """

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
            for _ in range(4):
                gram = update @ update.mT
                polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
                update = torch.baddbmm(update, polynomial, update, beta=3.4445)
            update.mul_(0.2 * max(update.shape[1:]) ** 0.5).add_(torch.cat(matrices), alpha=group["weight_decay"])
            torch._foreach_sub_(matrices, update.mul_(rate).split([len(matrix) for matrix in matrices]))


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
