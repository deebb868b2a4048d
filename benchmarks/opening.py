"""How long a dataset of very many cases takes to open: for the first time, and again in a new process."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import domino_pipe as dp
from benchmarks.measuring import in_new_process, seconds
from domino_pipe.demo import RAW

_TIMED_IMPORT = "import time; start = time.perf_counter(); import torch; print(time.perf_counter() - start)"


def write_many_cases(store: Path, count: int) -> Path:
    """Hard links to one of the demo's cases."""
    if not (store / f"run_{count - 1}.zarr").exists():
        with tempfile.TemporaryDirectory(dir=store.parent) as folder:
            shutil.copytree(RAW / "run_1", Path(folder, "raw/run_1"))
            dp.prepare(Path(folder, "raw"), Path(folder, "one"), "demo")
            for number in range(count):
                shutil.copytree(Path(folder, "one/run_1.zarr"), store / f"run_{number}.zarr", copy_function=os.link)
    return store


def first(store: str, cache: str) -> dict:
    """The first opening in this process. The imports are off the clock."""
    config, kind = dp.DataConfig(device="cpu", cache_dir=cache), dp.DoMINODataset
    return {"seconds": seconds(lambda: kind(store, config))}


def timed(work: str, count: int) -> dict:
    common = {"store": write_many_cases(Path(work, f"many_{count}"), count), "cache": Path(work, "cache-many")}
    shutil.rmtree(common["cache"], ignore_errors=True)
    found = {"cases": count, "first": in_new_process("opening", "first", **common)["seconds"]}
    times = []
    for _ in range(5):
        torch = float(subprocess.check_output([sys.executable, "-c", _TIMED_IMPORT]))
        times.append((in_new_process("opening", "first", **common)["seconds"], torch))
    return found | dict(zip(("again", "torch"), np.median(times, axis=0).tolist(), strict=True))
