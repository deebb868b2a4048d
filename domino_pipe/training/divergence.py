"""Tells a run that has blown up from one that is only learning slowly."""

import math
from pathlib import Path

from domino_pipe.errors import ConfigError

# Losses are in standard deviations of the fields, so that a model which knows nothing has about 1 for each part.
_IGNORANT_LOSS, _TOLERATED_FACTOR = 2.0, 10.0


def has_diverged(loss: float, first_loss: float) -> bool:
    """True for NaN too."""
    return not loss <= _TOLERATED_FACTOR * max(first_loss if math.isfinite(first_loss) else 0.0, _IGNORANT_LOSS)


def diverged(run: Path, step: int, symptom: str) -> ConfigError:
    return ConfigError(
        f"{run}: training has diverged at step {step}: {symptom}. Lower train.learning_rate, or with fp16 use bf16, "
        "and train into a new folder. The saved checkpoints are from before that, and intact."
    )
