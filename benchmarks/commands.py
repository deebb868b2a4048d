"""Benchmarks of whole commands: `prepare`, a training run's wait for data, and `--help`."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyvista as pv

import domino_pipe as dp
from benchmarks.measuring import PeakMemory, files_under, median_seconds, seconds
from domino_pipe.demo import RAW


def prepare(raw: str, store: str, config: str = "ahmed_rans") -> dict:
    shutil.rmtree(store, ignore_errors=True)
    dp.prepare(RAW, store, "ahmed_rans")  # it compiles
    shutil.rmtree(store)
    with PeakMemory() as peak:  # off the clock, since counting the readers' pages slows them
        dp.prepare(raw, store, config)
    shutil.rmtree(store)
    elapsed = seconds(lambda: dp.prepare(raw, store, config))
    shutil.rmtree(store)
    return {
        "seconds": elapsed,
        "peak_memory": peak.bytes,
        "file_bytes": sum(path.stat().st_size for path in files_under(Path(raw))),
    }


def only_read(raw: str) -> dict:
    meshes = [path for path in files_under(Path(raw)) if path.suffix in (".stl", ".vtp", ".vtu")]
    pv.read(RAW / "run_1/volume_1.vtu")
    with PeakMemory() as peak:
        elapsed = seconds(lambda: [pv.read(path).n_cells for path in meshes])
    return {"seconds": elapsed, "peak_memory": peak.bytes}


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
