"""Sends `kill -9` at random moments to `prepare`, as it adds or replaces cases in a bucket.

After each kill, every case that can be seen must be whole, and none may be lost. After the restart, the bucket must
equal a local store bit for bit.
"""

import argparse
import contextlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import domino_pipe as dp
from benchmarks.kills import files
from benchmarks.loopback import s3_server, variables
from domino_pipe.config.loading import load_config
from domino_pipe.demo import RAW
from domino_pipe.store.groups import verify
from domino_pipe.store.remote.buckets import bucket_at
from domino_pipe.store.stores import store_at

_NAMES = ("run_1", "run_2", "run_9")
_PROGRAM = """
import sys, domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.ingest import reading
print(flush=True)
dp.prepare(*sys.argv[1:3], load_config("demo", sys.argv[3:]))
print(flush=True)
"""


def prepared(raw: Path, address: str, seed: int, kill_after: float | None = None) -> float | None:
    """Its seconds since the imports, or None if the kill came first."""
    words = [sys.executable, "-c", _PROGRAM, raw, address, f"raw.seed={seed}", "raw.overwrite=true"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        start = time.monotonic()
        if kill_after is not None:
            time.sleep(kill_after)
            process.kill()
        return time.monotonic() - start if process.stdout.readline() else None


def objects(address: str) -> dict:
    parent, _, name = address.rpartition("/")
    return {Path(key): bucket_at(address).get(key).content for key in bucket_at(parent).objects(name)}


def torture(work: Path, address: str, rounds: int) -> int:
    raw, chance, equal, killed, attempt = work / "raw", random.Random(0), 0, 0, 0
    for name in _NAMES:
        shutil.copytree(RAW / name, raw / name)
    for seed in (0, 1):
        dp.prepare(raw, work / str(seed), load_config("demo", [f"raw.seed={seed}"]))
        dp.prepare(raw, f"{address}/warm_{seed}", "demo")  # a fresh server may stall, which would pass for work
    durations = [prepared(raw, f"{address}/timed", seed) for seed in (0, 1)]
    while killed < rounds:
        seed, attempt = killed % 2, attempt + 1  # 1 replaces 0
        store = f"{address}/{attempt}"
        if seed:
            dp.prepare(raw, store, "demo")
        if prepared(raw, store, seed, chance.uniform(0, durations[seed])) is None:
            killed += 1
            seen = store_at(store).cases()
            for group in seen.values():
                verify(group.open())
            dp.prepare(raw, store, load_config("demo", [f"raw.seed={seed}", "raw.overwrite=true"]))
            equal += (not seed or len(seen) == len(_NAMES)) and objects(store) == files(work / str(seed))
    print(f"prepare to a bucket: {equal} of {rounds} equal a local store after kill -9")
    return equal


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--address", help="an empty folder in a bucket; by default, one on a server that is started")
    parser.add_argument("--weed", help="SeaweedFS's program, to be that server; by default, moto")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        if args.address is None:
            os.environ.update(variables(stack.enter_context(s3_server(Path(scratch, "served"), args.weed))))
        raise SystemExit(torture(Path(scratch), args.address or "s3://bucket/kills", args.rounds) < args.rounds)
