"""Steps until the budget is spent, with validation, records and checkpoints, on any number of ranks."""

import contextlib
import math
import signal
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from domino_pipe.cases.case import PARTS
from domino_pipe.data.batch import Sample, collate
from domino_pipe.data.loader import Loader
from domino_pipe.errors import ConfigError, DataError, Stopped, log
from domino_pipe.kernels.sampling import random_key
from domino_pipe.models.footprint import LESS_MEMORY
from domino_pipe.runs.checkpoint import BEST, LATEST, save_checkpoint
from domino_pipe.runs.folder import check_run_folder, output_folder, write_settings
from domino_pipe.runs.journal import Journal
from domino_pipe.runtime.devices import device_guard, resolve_device
from domino_pipe.runtime.distributed.manager import (
    failing_together,
    gather_from_ranks,
    join_ranks,
    peers_alive,
    raise_on_all_ranks,
    sum_over_ranks,
)
from domino_pipe.runtime.forks import one_torch_thread_if_forked
from domino_pipe.runtime.memory import keep_freed_memory, within_memory
from domino_pipe.runtime.progress import Progress
from domino_pipe.runtime.threads import thread_count
from domino_pipe.store.stores import Addresses
from domino_pipe.training.calibration import calibrate_intervals
from domino_pipe.training.optimizer import learning_rate
from domino_pipe.training.settings import Request
from domino_pipe.training.setup import Setup, set_up
from domino_pipe.training.stepper import Stepper
from domino_pipe.training.stopping import SIGNALS, StopRequests, check_loss

Callback = Callable[[dict[str, Any]], object]
_RECORDS, _SECONDS_BETWEEN_RECORDS = 200, 15.0


def train_run(store: Addresses, run: Path, request: Request, callbacks: Sequence[Callback] = ()) -> Setup:
    """Trains into the folder `run`, or resumes it."""
    device = resolve_device(request.config().data.device)
    stop_requests = StopRequests()
    is_first = join_ranks(device).rank == 0
    torch.set_num_threads(thread_count())
    one_torch_thread_if_forked()
    keep_freed_memory()
    with contextlib.ExitStack() as stack:
        stack.enter_context(device_guard(device))
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        with failing_together():
            if is_first:
                stack.enter_context(output_folder(run))
                check_run_folder(run)
        with failing_together(), within_memory("Training", LESS_MEMORY):
            setup, journal = set_up(store, run, request), None
        with failing_together():
            if is_first:
                write_settings(run, setup.facts, request.file)
                journal = Journal(run, setup.resumed["step"] if setup.resumed else 0)
                stack.callback(journal.close)
        with within_memory("Training", LESS_MEMORY), peers_alive(), stop_requests:
            _Trainer(setup, run, stop_requests, journal, callbacks if is_first else ()).run()
        with within_memory("Calibrating the intervals", LESS_MEMORY), peers_alive():
            calibrate_intervals(run, setup, request.trusted_model())
    return setup


@dataclass
class _Position:
    """How far the run has come."""

    step: int = 0
    seconds: float = 0.0
    best_loss: float = math.inf
    first_loss: float | None = None


@dataclass
class _Window:
    """The steps since the last record."""

    began: float  # in the run's seconds
    losses: torch.Tensor  # (3,): the sums of the surface and volume losses, and the count of steps that had finite ones
    steps: int = 0
    waited: float = 0.0
    clock: float = field(default_factory=lambda: time.monotonic())


class _SyncedBatch(NamedTuple):
    """A batch, with what all ranks have agreed on before the step."""

    batch: Sample  # this rank's share
    cases_with: dict[str, float]  # by part, over all ranks
    signal: int  # 0 unless some rank was told to stop


class _Trainer:
    """`journal` is None on every rank but the first."""

    def __init__(
        self,
        setup: Setup,
        run: Path,
        stop_requests: StopRequests,
        journal: Journal | None,
        callbacks: Sequence[Callback],
    ) -> None:
        self._setup, self._run, self._config = setup, run, setup.config.train
        self._stop_requests, self._journal, self._callbacks = stop_requests, journal, callbacks
        self._manager, self._device = join_ranks(), setup.training.device
        self._loader = Loader(setup.training, self._config.batch_size, point_shards=self._config.point_shards)
        self._stepper = Stepper(setup.network, self._config, setup.training.normalization, self._device)
        self._at = _Position()
        if setup.resumed:
            self._at = _Position(setup.resumed["step"], **setup.resumed["position"])
            self._loader.load_state_dict(setup.resumed["loader"])
            self._stepper.load_state(setup.resumed)
            log.info(f"Resuming {run} from step {self._at.step}.")
        self._zero = time.monotonic() - self._at.seconds
        self._saved_at = self._at.seconds
        self._window = self._new_window()
        self._shown: dict[str, float] = {}

    def run(self) -> None:
        at, setup = self._at, self._setup
        parameters = sum(parameter.numel() for parameter in setup.network.parameters())
        ranks = f"{self._manager.world_size} x {self._device.type}"
        log.info(f"Training {parameters:,} parameters on {len(setup.training)} cases, on {ranks}.")
        with Progress("train") as bar:
            while self._progress() < 1:
                self._step(bar)
        log.info(f"{self._run}: trained for {at.step} steps in {at.seconds / 60:.1f} minutes.")

    def _step(self, bar: Progress) -> None:
        at, config, before = self._at, self._config, self._progress()
        synced, rate = self._next_batch(), learning_rate(config, before)
        seed = random_key(self._setup.config.data.seed, at.step, self._manager.rank) >> 1
        shares = self._stepper.step(synced.batch, synced.cases_with, rate, seed)
        is_finite = shares.isfinite().all()  # under fp16, a step that overflows is skipped
        self._window.losses += torch.cat([torch.where(is_finite, shares, 0.0), is_finite[None]])
        self._window.steps += 1
        at.step += 1

        progress = self._progress()
        validates = int(progress * config.validations) > int(before * config.validations) or progress >= 1
        saves = validates or synced.signal > 0 or at.seconds - self._saved_at >= config.checkpoint_seconds
        is_due = int(progress * _RECORDS) > int(before * _RECORDS)
        is_overdue = at.seconds - self._window.began > _SECONDS_BETWEEN_RECORDS
        if saves or is_due or is_overdue or at.first_loss is None:
            self._log_and_save(synced, rate, validates, saves)
            bar.update(progress, ", ".join([f"step {at.step}", *(f"{k} {v:.4f}" for k, v in self._shown.items())]))
        if synced.signal and progress < 1:
            name = signal.Signals(synced.signal).name
            raise Stopped(
                f"{name}: saved step {at.step} in {self._run}. Run the same command to carry on.", synced.signal
            )

    def _progress(self) -> float:
        config, at = self._config, self._at
        return min(at.step / config.steps if config.steps else at.seconds / (60 * config.minutes), 1.0)

    def _new_window(self) -> _Window:
        return _Window(self._at.seconds, torch.zeros(len(PARTS) + 1, device=self._device))

    def _next_batch(self) -> _SyncedBatch:
        """Takes the next batch, then agrees with the other ranks on the clock, on any fault, and on any signal."""
        data, error, asked = self._setup.training, None, time.monotonic()
        try:
            share, batch = self._loader.next_batch()
            cases = share.cases if share.shard.number == 0 else ()  # each counts once
            counts = [sum(f"{part}_fields" in data.case(index).arrays for index in cases) for part in PARTS]
        except (DataError, ConfigError) as fault:
            error, counts = fault, [0, 0]
        self._window.waited += time.monotonic() - asked
        clock = time.monotonic() - self._zero if self._manager.rank == 0 else 0.0
        mine = [clock, error is not None, *counts, *self._stop_requests.seen()]
        self._at.seconds, faults, surfaces, volumes, *signals = sum_over_ranks(list(map(float, mine)))
        if faults:
            raise_on_all_ranks(error)
        received = [number for number, seen in zip(SIGNALS, signals, strict=True) if seen]
        return _SyncedBatch(batch, {"surface": surfaces, "volume": volumes}, received[0] if received else 0)

    def _log_and_save(self, synced: _SyncedBatch, rate: float, validates: bool, saves: bool) -> None:
        """Writes a record, and perhaps validates and saves. Only here does the host wait for the device."""
        at, window, losses = self._at, self._window, self._mean_losses()
        record = {"step": at.step, "seconds": round(at.seconds, 2), "learning_rate": rate, "loss": sum(losses.values())}
        record |= {f"{part}_loss": losses[part] for part in self._setup.training.config.parts}
        record["data_wait"] = round(window.waited / (time.monotonic() - window.clock), 4)
        if at.first_loss is None:
            at.first_loss = record["loss"]
        check_loss(record["loss"], at.first_loss, self._run, at.step, "the loss is")
        if saves:
            self._check_weights(synced, max(at.first_loss, record["loss"]))
        is_best = validates and self._validate(record)
        self._shown |= {name: record[name] for name in ("loss", "val_loss") if name in record}
        with failing_together():
            if self._journal is not None:
                self._journal.add(record)
                # The best goes first: a kill between the two then only repeats some steps.
                for name in [BEST] * is_best + [LATEST] * saves:
                    save_checkpoint(self._state(), self._run / name)
            for callback in self._callbacks:
                callback(dict(record))
        self._window = self._new_window()
        self._saved_at = at.seconds if saves else self._saved_at

    def _mean_losses(self) -> dict[str, float]:
        """By part, over the window and all ranks. NaN unless most steps were finite."""
        sums, finite_steps = self._window.losses[:-1], self._window.losses[-1]
        means = torch.where(2 * finite_steps > self._window.steps, sums / finite_steps, math.nan)
        return dict(zip(PARTS, sum_over_ranks(means.tolist()), strict=True))

    def _check_weights(self, synced: _SyncedBatch, usual_loss: float) -> None:
        """No loss has yet shown what the last step did, so its batch is tried again before the weights are saved."""
        is_finite = all(bool(tensor.isfinite().all()) for tensor in self._setup.network.parameters())
        with failing_together():
            share = self._stepper.loss_of(synced.batch, synced.cases_with) if is_finite else math.nan
        (loss,) = sum_over_ranks([share])
        check_loss(loss, usual_loss, self._run, self._at.step, "its weights give a loss of")

    def _validate(self, record: dict[str, Any]) -> bool:
        """Adds the loss on a fixed sample of each validation case to the record. True if that is the best so far."""
        data = self._setup.validation
        if data is None:
            return True
        with failing_together():
            mine = range(self._manager.rank, len(data), self._manager.world_size)
            cases = [self._stepper.validation_losses(collate([data.sample(index)])) for index in mine]
        cases = [losses for share in gather_from_ranks(cases) for losses in share]
        by_part = [[losses[part] for losses in cases if part in losses] for part in PARTS]
        if not any(by_part):
            return True
        record["val_loss"] = sum(statistics.fmean(losses) for losses in by_part if losses)
        is_best = record["val_loss"] < self._at.best_loss
        self._at.best_loss = min(self._at.best_loss, record["val_loss"])
        return is_best

    def _state(self) -> dict[str, Any]:
        position = asdict(self._at)
        return {
            **self._setup.facts,
            **self._stepper.state(),
            "step": position.pop("step"),
            "position": position,
            "loader": self._loader.state_dict(),
            "residuals": None,
        }
