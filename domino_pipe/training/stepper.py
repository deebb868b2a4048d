"""One optimiser step over a global batch, and losses without a step."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import torch

from domino_pipe.cases.case import PARTS
from domino_pipe.config.schema import TrainConfig
from domino_pipe.data.batch import Sample
from domino_pipe.data.normalization import Normalization
from domino_pipe.models.contract import Network, seed_generators
from domino_pipe.runs.description import Checkpoint
from domino_pipe.runtime.distributed.manager import DistributedManager
from domino_pipe.runtime.profiling import profile
from domino_pipe.training.loss import Loss
from domino_pipe.training.optimizer import make_optimizers

_AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Stepper:
    def __init__(
        self, network: Network, config: TrainConfig, normalization: Normalization, device: torch.device
    ) -> None:
        self._network, self._config, self._device = network, config, device
        self._optimizers, self._loss = make_optimizers(network, config), Loss(normalization, device)
        self._scaler = torch.amp.GradScaler(device.type, enabled=config.precision == "fp16")
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._ranks = DistributedManager().world_size
        self._parallel: Any = DistributedManager().wrap(network, find_unused_parameters=False)
        self._forward: Callable[..., Any] = torch.compile(self._parallel) if config.compile else self._parallel
        network.train()

    @profile
    def step(self, batch: Sample, cases_with: dict[str, float], rate: float, seed: int = 0) -> torch.Tensor:
        """`batch` is this rank's share; `cases_with` counts, over all ranks, the cases that have each part.

        Returns this rank's share (2,) of the surface and volume loss, without waiting for the device.
        """
        seed_generators(self._device, seed)  # a model's dropout must repeat after a resume
        if not self._network.training:
            self._network.train()
        for parameter in self._parameters:
            parameter.grad = None
        *others, last = self._micro_batches(batch)
        with self._parallel.no_sync() if self._ranks > 1 else contextlib.nullcontext():
            shares = [self._backward(micro_batch, cases_with) for micro_batch in others]
        shares.append(self._backward(last, cases_with))
        self._clip_gradients()
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate * group.get("lr_scale", 1.0)
            self._scaler.step(optimizer)
        self._scaler.update()
        return torch.stack(shares).sum(0)

    @torch.no_grad()
    def loss_of(self, batch: Sample, cases_with: dict[str, float]) -> float:
        """This rank's share of the loss, with the weights as they are now."""
        self._network.eval()
        shares = [self._shares(self._network, micro_batch, cases_with) for micro_batch in self._micro_batches(batch)]
        return torch.stack(shares).sum().item()

    @torch.no_grad()
    def validation_losses(self, batch: Sample) -> dict[str, float]:
        """By part, for a batch of one case."""
        self._network.eval()
        return {part: loss.item() for part, loss in self._losses(self._network, batch).items()}

    def state(self) -> dict[str, Any]:
        return {
            "model": dict(self._network.module.state_dict()),
            "optimizers": [optimizer.state_dict() for optimizer in self._optimizers],
            "scaler": self._scaler.state_dict(),
        }

    def load_state(self, saved: Checkpoint) -> None:
        """Of the optimisers and the scaler. The weights are loaded before."""
        for optimizer, state in zip(self._optimizers, saved["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        if saved["scaler"]:
            self._scaler.load_state_dict(saved["scaler"])

    def _backward(self, batch: Sample, cases_with: dict[str, float]) -> torch.Tensor:
        shares = self._shares(self._forward, batch, cases_with)
        loss = shares.sum() * self._ranks  # DDP averages over ranks
        if self._ranks > 1 or not loss.requires_grad:
            # Every rank must report a gradient for every parameter, even with a part absent.
            loss = loss + 0 * torch.stack([parameter.sum().real for parameter in self._parameters]).sum()
        self._scaler.scale(loss).backward()
        return shares.detach()

    def _clip_gradients(self) -> None:
        for parameter in self._parameters:
            if parameter.grad is None:  # as on several ranks
                parameter.grad = torch.zeros_like(parameter)
        for optimizer in self._optimizers:
            self._scaler.unscale_(optimizer)
        norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in self._parameters])  # type: ignore[misc]
        # After an fp16 overflow, a NaN norm would spread to the optimiser that saw no overflow and so does not skip.
        torch.nn.utils.clip_grads_with_norm_(self._parameters, 1.0, norm.nan_to_num(math.inf))

    def _shares(self, model: Callable[..., Any], batch: Sample, cases_with: dict[str, float]) -> torch.Tensor:
        """(2,): what these cases add to the mean loss of each part."""
        losses, nothing = self._losses(model, batch), torch.zeros((), device=self._device)
        return torch.stack([losses.get(part, nothing).sum() / max(cases_with[part], 1) for part in PARTS])

    def _losses(self, model: Callable[..., Any], batch: Sample) -> dict[str, torch.Tensor]:
        dtype = _AUTOCAST.get(self._config.precision)
        with contextlib.nullcontext() if dtype is None else torch.autocast(self._device.type, dtype):
            predictions = model(batch)
        return self._loss(predictions, batch)

    def _micro_batches(self, batch: Sample) -> list[Sample]:
        count = next(len(value) for value in batch.values() if value is not None)
        size = self._config.micro_batch_size
        if count <= size:
            return [batch]
        spans = [slice(start, start + size) for start in range(0, count, size)]
        return [{key: None if value is None else value[span] for key, value in batch.items()} for span in spans]
