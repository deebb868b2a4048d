"""Sends `kill -9` at random moments to `prepare`, the cache fill and `train`, and compares each restart with an
unbroken run, bit for bit. `benchmarks/bucket_kills.py` does the same in a bucket.

Each command runs in a fork of this process, which has done its imports: every kill then lands in real work.
"""

import argparse
import contextlib
import io
import os
import random
import shutil
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import domino_pipe as dp
from domino_pipe.cli import main
from domino_pipe.demo import RAW


def quietly(words: list) -> int:
    with contextlib.redirect_stderr(io.StringIO()):
        return main(list(map(str, words)))


def forked(words: list, kill_after: float | None = None) -> int:
    """The exit status, negative if the kill came first."""
    child = os.fork()
    if child == 0:
        try:
            os._exit(quietly(words))
        finally:
            os._exit(70)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def files(folder: Path) -> dict:
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def training_state(run: Path) -> object:
    def plain(value: object) -> object:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(plain, value))
        return value.numpy().tobytes() if isinstance(value, torch.Tensor) else value

    states = [dp.load_checkpoint(run / name) for name in ("latest.pt", "best.pt")]
    return [plain({key: state[key] for key in ("step", "model", "optimizers", "loader")}) for state in states]


def torture(words: list, output: Path, result: Callable[[Path], object], rounds: int, chance: random.Random) -> int:
    """How many restarts equal the unbroken run."""
    assert quietly(words) == 0
    expected = result(output)
    shutil.rmtree(output)
    start = time.monotonic()
    assert forked(words) == 0
    duration, killed, equal = time.monotonic() - start, 0, 0
    while killed < rounds:
        shutil.rmtree(output)
        if forked(words, chance.uniform(0, duration)) < 0:
            killed += 1
            equal += forked(words) == 0 and result(output) == expected
    print(f"{words[0]}: {equal} of {rounds} equal an unbroken run after kill -9", flush=True)
    return equal


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--out", type=Path, help="a folder for scratch files")
    args = parser.parse_args()
    os.environ["DOMINO_PIPE_THREADS"] = "1"  # torch's thread pool does not survive a fork
    with tempfile.TemporaryDirectory(dir=args.out) as scratch:
        folder, chance = Path(scratch), random.Random(0)
        for name in ("run_1", "run_2", "run_9", "run_10"):
            shutil.copytree(RAW / name, folder / "raw" / name)
        settings = [
            "--config",
            "demo",
            "data.flow_resolution=12",
            "data.device=cpu",
            "model.options.width=16",
            "train.steps=16",
            "train.validations=5",
        ]
        stages = [
            (["prepare", folder / "raw", folder / "cases", *settings], folder / "cases", files),
            (["cache", folder / "cases", *settings], folder / "cases.cache", files),
            (["train", folder / "cases", "--out", folder / "run", *settings], folder / "run", training_state),
        ]
        counts = [torture(*stage, args.rounds, chance) for stage in stages]
    raise SystemExit(min(counts) < args.rounds)
