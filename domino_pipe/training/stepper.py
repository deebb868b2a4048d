"""One optimiser step over a global batch, and the validation loss."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from domino_pipe.cases.case import PARTS
from domino_pipe.config.schema import TrainConfig
from domino_pipe.data.batch import Sample
from domino_pipe.data.normalization import Normalization
from domino_pipe.distributed.manager import DistributedManager
from domino_pipe.models.building import run_model
from domino_pipe.runtime.profiling import profile
from domino_pipe.training.loss import Loss
from domino_pipe.training.optimizer import make_optimizers

_AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Stepper:
    def __init__(
        self, model: torch.nn.Module, config: TrainConfig, normalization: Normalization, device: torch.device
    ) -> None:
        self.model, self._config, self._device = model, config, device
        self.optimizers, self._loss = make_optimizers(model, config), Loss(normalization, device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=config.precision == "fp16")
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self._ranks = DistributedManager().world_size
        self._parallel: Any = DistributedManager().wrap(model, find_unused_parameters=False)
        self._forward: Callable[..., Any] = torch.compile(self._parallel) if config.compile else self._parallel

    @profile
    def step(self, batch: Sample, cases_with: dict[str, float], rate: float) -> torch.Tensor:
        """`batch` is this rank's share; `cases_with` counts, over all ranks, the cases that have each part.

        Returns this rank's share (2,) of the surface and volume loss, without waiting for the device.
        """
        if not self.model.training:
            self.model.train()
        for parameter in self._parameters:
            parameter.grad = None
        shares = torch.zeros(len(PARTS), device=self._device)
        for micro_batch, is_last in self._micro_batches(batch):
            with contextlib.nullcontext() if is_last or self._ranks == 1 else self._parallel.no_sync():
                losses = self._losses(self._forward, micro_batch)
                share = torch.stack(
                    [
                        losses[part].sum() / max(cases_with[part], 1) if part in losses else shares.new_zeros(())
                        for part in PARTS
                    ]
                )
                loss = share.sum() * self._ranks  # DDP averages over ranks
                if self._ranks > 1 or not loss.requires_grad:
                    # Every rank must report a gradient for every parameter, even with a part absent.
                    loss = loss + 0 * torch.stack([parameter.sum() for parameter in self._parameters]).sum()
                self.scaler.scale(loss).backward()
            shares += share.detach()
        for parameter in self._parameters:
            if parameter.grad is None:  # as on several ranks
                parameter.grad = torch.zeros_like(parameter)
        for optimizer in self.optimizers:
            self.scaler.unscale_(optimizer)
        norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in self._parameters])  # type: ignore[misc]
        # After an fp16 overflow, a NaN norm would spread to the optimiser that saw no overflow and so does not skip.
        torch.nn.utils.clip_grads_with_norm_(self._parameters, 1.0, norm.nan_to_num(math.inf))
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = rate
            self.scaler.step(optimizer)
        self.scaler.update()
        return shares

    @torch.no_grad()
    def validation_losses(self, batch: Sample) -> dict[str, float]:
        """By part, for a batch of one case."""
        self.model.eval()
        return {part: loss.item() for part, loss in self._losses(self.model, batch).items()}

    def _losses(self, model: Callable[..., Any], batch: Sample) -> dict[str, torch.Tensor]:
        dtype = _AUTOCAST.get(self._config.precision)
        with contextlib.nullcontext() if dtype is None else torch.autocast(self._device.type, dtype):
            predictions = run_model(model, batch)
        return self._loss(predictions, batch)

    def _micro_batches(self, batch: Sample) -> Iterator[tuple[Sample, bool]]:
        count, size = len(batch["surface_min_max"]), self._config.micro_batch_size  # type: ignore[arg-type]
        if count <= size:
            yield batch, True
            return
        for start in range(0, count, size):
            yield (
                {key: None if value is None else value[start : start + size] for key, value in batch.items()},
                start + size >= count,
            )
