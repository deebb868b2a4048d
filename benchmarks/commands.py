"""Benchmarks of whole commands: a training run's wait for data, and `--help`."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import domino_pipe as dp
from benchmarks.measuring import median_seconds


def data_wait(raw: str, folder: str, device: str = "cpu", steps: int = 200) -> dict:
    """Preset `ahmed_rans`, with nothing filled ahead; the first fifth of the steps is left out."""
    from domino_pipe.runs.journal import read_journal

    store, run = Path(folder, "cases"), Path(folder, "run")
    shutil.rmtree(run, ignore_errors=True)
    if not store.exists():
        dp.prepare(raw, store, "ahmed_rans")
    settings = {"train.steps": steps, "train.validations": 1, "data.device": device}
    dp.train(store, run, "ahmed_rans", overrides=settings | {"model.name": "stencil"})
    records = [record for record in read_journal(run) if record["step"] > steps // 5]
    return {
        "share": float(np.mean([record["data_wait"] for record in records])),
        "loss": [read_journal(run)[0]["loss"], records[-1]["loss"]],
    }


def help_time() -> dict:
    return {
        "seconds": median_seconds(
            lambda _: subprocess.run([sys.executable, "-m", "domino_pipe", "--help"], capture_output=True, check=True),
            7,
        )
    }
