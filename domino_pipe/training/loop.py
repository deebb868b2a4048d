"""`train`: steps until the budget is spent, with validation, logs and checkpoints, on any number of ranks."""

import contextlib
import math
import signal
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
import yaml

from domino_pipe.cases.case import PARTS
from domino_pipe.config.loading import ConfigSource, load_config
from domino_pipe.data.batch import Sample, collate
from domino_pipe.data.loader import Loader
from domino_pipe.distributed.manager import (
    failing_together,
    join_ranks,
    peers_alive,
    raise_on_all_ranks,
    sum_over_ranks,
)
from domino_pipe.errors import ConfigError, DataError, Stopped, log
from domino_pipe.kernels.sampling import random_key
from domino_pipe.runs.checkpoint import BEST, LATEST, save_checkpoint
from domino_pipe.runs.journal import Journal
from domino_pipe.runs.lock import locked
from domino_pipe.runtime.devices import device_guard, resolve_device
from domino_pipe.runtime.files import sweep, write_json, write_text
from domino_pipe.runtime.progress import Progress
from domino_pipe.runtime.threads import thread_count
from domino_pipe.training.optimizer import learning_rate
from domino_pipe.training.setup import Setup, set_up
from domino_pipe.training.stepper import Stepper
from domino_pipe.training.stopping import SIGNALS, StopRequests

_RECORDS, _SECONDS_BETWEEN_RECORDS = 200, 15.0


@dataclass
class _Position:
    step: int = 0
    seconds: float = 0.0
    validations: int = 0
    best_loss: float = math.inf


def train(store: Path, run: Path, config: ConfigSource = None, overrides: Sequence[str] = ()) -> None:
    """Trains into the folder `run`, or resumes it."""
    device = resolve_device(load_config(config, overrides).data.device)
    requests = StopRequests()
    manager = join_ranks(device)
    torch.set_num_threads(thread_count())
    with contextlib.ExitStack() as stack:
        stack.enter_context(device_guard(device))
        if not run.exists():
            stack.callback(_remove_if_empty, run)
        with failing_together():
            if manager.rank == 0:
                stack.enter_context(locked(run))
                sweep(run)
        with failing_together():
            setup = set_up(store, run, config, overrides)
        with peers_alive(), requests:
            _Trainer(setup, run, requests, stack).run()


def _remove_if_empty(run: Path) -> None:
    with contextlib.suppress(OSError):
        run.rmdir()


class _Trainer:
    def __init__(self, setup: Setup, run: Path, requests: StopRequests, stack: contextlib.ExitStack) -> None:
        self._setup, self._run, self._config, self._manager = setup, run, setup.config.train, join_ranks()
        self._requests = requests
        self._loader = Loader(setup.training, self._config.batch_size)
        self._stepper = Stepper(setup.model, self._config, setup.training.normalization, setup.training.device)
        self._at = _Position()
        if saved := setup.resumed:
            self._at = _Position(saved["step"], **saved["position"])
            self._loader.load_state_dict(saved["loader"])
            for optimizer, state in zip(self._stepper.optimizers, saved["optimizers"], strict=True):
                optimizer.load_state_dict(state)
            if saved["scaler"]:
                self._stepper.scaler.load_state_dict(saved["scaler"])
            self._at.validations = int(self._progress() * self._config.validations)
            log.info(f"Resuming {run} from step {self._at.step}.")
        self._zero = time.monotonic() - self._at.seconds
        self._saved_at = self._recorded_at = self._at.seconds
        self._loss_sum, self._summed_steps = torch.zeros(len(PARTS), device=setup.training.device), 0
        self._waited, self._summing_since = 0.0, time.monotonic()
        self._shown: dict[str, float] = {}
        self._journal: Journal | None = None
        with failing_together():
            if self._manager.rank == 0:
                write_text(
                    run / "config.yaml", yaml.safe_dump(setup.facts["config"], sort_keys=False, default_flow_style=None)
                )
                write_json(run / "split.json", setup.split)
                self._journal = Journal(run, self._at.step)
                stack.callback(self._journal.close)
        parameters = sum(parameter.numel() for parameter in setup.model.parameters())
        log.info(
            f"Training {parameters:,} parameters on {len(setup.training)} cases, "
            f"on {self._manager.world_size} x {setup.training.device.type}."
        )

    def run(self) -> None:
        at, config, seed = self._at, self._config, self._setup.config.data.seed
        with Progress("train") as bar:
            while (before := self._progress()) < 1:
                batch, cases_with, stop = self._meet()
                if self._setup.config.model.factory is not None:  # a user's dropout must repeat after a resume
                    torch.manual_seed(random_key(seed, at.step, self._manager.rank) >> 1)
                self._loss_sum += self._stepper.step(batch, cases_with, learning_rate(config, before))
                at.step, self._summed_steps = at.step + 1, self._summed_steps + 1
                progress = self._progress()
                validates = int(progress * config.validations) > at.validations or progress >= 1
                saves = validates or stop > 0 or at.seconds - self._saved_at >= config.checkpoint_seconds
                if (
                    saves
                    or int(progress * _RECORDS) > int(before * _RECORDS)
                    or at.seconds - self._recorded_at > _SECONDS_BETWEEN_RECORDS
                ):
                    self._take_stock(learning_rate(config, before), validates, saves)
                    bar.update(
                        progress,
                        f"step {at.step}, " + ", ".join(f"{name} {value:.4f}" for name, value in self._shown.items()),
                    )
                if stop and progress < 1:
                    raise Stopped(
                        f"{signal.Signals(stop).name}: saved step {at.step} in {self._run}. "
                        "Run the same command to carry on.",
                        stop,
                    )
        log.info(f"{self._run}: trained for {at.step} steps in {at.seconds / 60:.1f} minutes.")

    def _progress(self) -> float:
        config, at = self._config, self._at
        return min(at.step / config.steps if config.steps else at.seconds / (60 * config.minutes), 1.0)

    def _meet(self) -> tuple[Sample, dict[str, float], int]:
        """Takes the next batch, then agrees with the other ranks on the clock, on any fault, and on any signal."""
        data, error, asked = self._setup.training, None, time.monotonic()
        batch: Sample = {}
        cases: tuple[int, ...] = ()
        try:
            (_, cases, _), batch = self._loader.next_batch()
        except (DataError, ConfigError) as fault:
            error = fault
        self._waited += time.monotonic() - asked
        counts = [float(sum(f"{part}_fields" in data.case(index).arrays for index in cases)) for part in PARTS]
        clock = time.monotonic() - self._zero if self._manager.rank == 0 else 0.0
        signals = map(float, self._requests.seen())
        self._at.seconds, faults, *rest = sum_over_ranks([clock, float(error is not None), *counts, *signals])
        if faults:
            raise_on_all_ranks(error)
        stop = next((number for number, seen in zip(SIGNALS, rest[len(PARTS) :], strict=True) if seen), 0)
        return batch, dict(zip(PARTS, rest, strict=False)), stop

    def _take_stock(self, rate: float, validates: bool, saves: bool) -> None:
        """The only place where the host waits for the device."""
        at = self._at
        losses = sum_over_ranks((self._loss_sum / self._summed_steps).tolist())
        if not math.isfinite(sum(losses)) and not self._stepper.scaler.is_enabled():
            raise ConfigError(
                f"{self._run}: the loss is not finite at step {at.step}. "
                "Lower train.learning_rate; the saved checkpoints are intact."
            )
        record = {"seconds": round(at.seconds, 2), "learning_rate": rate, "loss": sum(losses)}
        record |= {
            f"{part}_loss": loss
            for part, loss in zip(PARTS, losses, strict=True)
            if part in self._setup.training.config.parts
        }
        record["data_wait"] = round(self._waited / (time.monotonic() - self._summing_since), 4)
        is_best = False
        if validates:
            at.validations = int(self._progress() * self._config.validations)
            if (loss := self._validate()) is not None:
                record["val_loss"], is_best, at.best_loss = loss, loss < at.best_loss, min(loss, at.best_loss)
            is_best |= loss is None
        self._shown |= {name: record[name] for name in ("loss", "val_loss") if name in record}
        with failing_together():
            if self._journal is not None:
                self._journal.add(at.step, record)
                # The best goes first: a kill between the two then only repeats some steps.
                for name in [BEST] * is_best + [LATEST] * saves:
                    save_checkpoint(self._state(), self._run / name)
        self._loss_sum.zero_()
        self._summed_steps, self._waited, self._summing_since, self._recorded_at = 0, 0.0, time.monotonic(), at.seconds
        self._saved_at = at.seconds if saves else self._saved_at

    def _validate(self) -> float | None:
        """The loss on a fixed sample of each validation case, each counted once."""
        data, sums = self._setup.validation, dict.fromkeys(PARTS, (0.0, 0.0))
        if data is None:
            return None
        with failing_together():
            for index in range(self._manager.rank, len(data), self._manager.world_size):
                for part, loss in self._stepper.validation_losses(collate([data.sample(index)])).items():
                    sums[part] = sums[part][0] + loss, sums[part][1] + 1
        totals = sum_over_ranks([value for pair in sums.values() for value in pair])
        return (
            sum(total / count for total, count in zip(totals[::2], totals[1::2], strict=True) if count)
            if any(totals[1::2])
            else None
        )

    def _state(self) -> dict[str, Any]:
        weights, position = self._setup.model.state_dict(), asdict(self._at)
        if not all(bool(tensor.isfinite().all()) for tensor in self._setup.model.parameters()):
            raise ConfigError(
                f"{self._run}: the weights are not finite at step {self._at.step}. "
                "Lower train.learning_rate; the saved checkpoints are intact."
            )
        return self._setup.facts | {
            "step": position.pop("step"),
            "position": position,
            "model": dict(weights),
            "optimizers": [optimizer.state_dict() for optimizer in self._stepper.optimizers],
            "scaler": self._stepper.scaler.state_dict(),
            "loader": self._loader.state_dict(),
        }
