"""The two reasons to stop early: a signal, after which training finishes its step and saves, and divergence."""

import math
import os
import signal
import threading
from pathlib import Path
from typing import Any, Self

from domino_pipe.errors import ConfigError
from domino_pipe.runtime.distributed.manager import DistributedManager

SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
# Losses are in standard deviations of the fields, so that an untrained model has about 1 for each part.
_UNTRAINED_LOSS, _TOLERATED_FACTOR = 2.0, 10.0


def check_loss(loss: float, usual_loss: float, run: Path, step: int, symptom: str) -> None:
    """Refuses a loss that is NaN or far above the usual one. `symptom` holds the words that lead up to its value."""
    if not loss <= _TOLERATED_FACTOR * max(usual_loss if math.isfinite(usual_loss) else 0.0, _UNTRAINED_LOSS):
        raise ConfigError(
            f"{run}: training has diverged at step {step}: {symptom} {loss:.3g}. Lower train.learning_rate, or with "
            "fp16 use bf16, and train into a new folder. The saved checkpoints are from before that, and intact."
        )


class StopRequests:
    """Takes over the signals while it is entered. In a single process, a second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self._received: set[int] = set()
        self._former: dict[int, Any] = {}
        self._torchrun = os.getppid() if "TORCHELASTIC_RUN_ID" in os.environ else None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._former = {number: signal.signal(number, self._note) for number in SIGNALS}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._former.items():
            signal.signal(number, handler)

    def seen(self) -> list[bool]:
        """For each of SIGNALS."""
        # torchrun dies of SIGUSR1 without passing it on. Its orphans would train on, and hold the run's lock.
        if self._torchrun not in (None, os.getppid()):
            self._received.add(signal.SIGTERM)
        return [number in self._received for number in SIGNALS]

    def _note(self, number: int, _: object) -> None:
        if number == signal.SIGINT and number in self._received and DistributedManager().world_size == 1:
            raise KeyboardInterrupt
        self._received.add(number)
