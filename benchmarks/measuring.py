"""Clocks and counters that our side and the peer's share. Only NumPy is imported, so that the peer's venv can use
it."""

import contextlib
import ctypes
import json
import mmap
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(work: Callable[[int], object], repeats: int, before: Callable[[], object] = lambda: None) -> float:
    """`work` gets the repeat's number. `before` runs off the clock."""
    times = []
    for repeat in range(repeats):
        before()
        times.append(seconds(lambda repeat=repeat: work(repeat)))
    return float(np.median(times))


def read_every_byte(batch: dict) -> int:
    """So that no lazy view or mapping can leave work outside the clock."""
    arrays = [value.numpy().reshape(-1) for value in batch.values() if value is not None]
    return sum(int(array.view(np.uint32 if array.itemsize >= 4 else np.uint8).max(initial=0)) for array in arrays)


def _proc(file: str, *names: str, process: str = "self") -> list[int]:
    lines = Path("/proc", process, file).read_text().splitlines()
    values = dict(line.split(":") for line in lines if line.count(":") == 1)
    return [int(values[name].split()[0]) for name in names]


def reads_so_far() -> np.ndarray:
    """This process's read calls, and their bytes."""
    return np.array(_proc("io", "syscr", "rchar"))


def disk_reads_so_far() -> int:
    """The bytes that this process has had fetched from a disk."""
    return _proc("io", "read_bytes")[0]


def private_bytes() -> int:
    return 1024 * sum(_proc("status", "RssAnon", "RssShmem"))


def family_bytes() -> int:
    """The private memory of this process and its children. A page that they share since a fork counts once."""
    children = []
    for file in Path("/proc/self/task").glob("*/children"):
        with contextlib.suppress(OSError):  # its thread has ended
            children += file.read_text().split()
    total = 0
    for process in ["self", *children] if children else []:
        with contextlib.suppress(OSError, KeyError):
            total += 1024 * sum(_proc("smaps_rollup", "Pss_Anon", "Pss_Shmem", process=process))
    return max(total, private_bytes())


class PeakMemory:
    """The most private memory that this process and its children held during the block, sampled every 5 ms."""

    def __enter__(self) -> "PeakMemory":
        self.bytes, self._done = family_bytes(), threading.Event()
        self._watcher = threading.Thread(target=self._watch)
        self._watcher.start()
        return self

    def _watch(self) -> None:
        while not self._done.wait(0.005):
            self.bytes = max(self.bytes, family_bytes())

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._watcher.join()
        self.bytes = max(self.bytes, family_bytes())


def files_under(*folders: Path) -> list[Path]:
    return [path for folder in folders for path in folder.rglob("*") if path.is_file()]


def disk_bytes(*folders: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in files_under(*folders))


def drop_from_page_cache(*folders: Path) -> None:
    """Needs no root. This process first lets go of the pages that it has mapped, since those would stay."""
    inside = tuple(str(folder.resolve()) for folder in folders)
    for line in Path("/proc/self/maps").read_text().splitlines():
        addresses, access, *_, name = line.split(maxsplit=5)
        if name.startswith(inside) and access.endswith("s"):
            start, stop = (int(address, 16) for address in addresses.split("-"))
            ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED)
    for path in files_under(*folders):
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def in_new_process(
    module: str,
    task: str,
    python: str = sys.executable,
    environment: dict | None = None,
    on_one_core: bool = False,
    **arguments: object,
) -> dict:
    """Calls a benchmark's function in a process of its own, so that memory and warm-up do not carry over."""
    print(f"... {module}.{task}", file=sys.stderr, flush=True)
    code = (
        f"import json, sys; from benchmarks.{module} import {task}; print('\\n' + "
        f"json.dumps({task}(**json.loads(sys.argv[1]))))"
    )
    variables = os.environ | {"PYTHONPATH": str(ROOT)} | (environment or {})
    pinning = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))] if on_one_core else []
    done = subprocess.run(
        [*pinning, python, "-c", code, json.dumps(arguments, default=str)],
        env=variables,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise SystemExit(f"{module}.{task} failed:\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}")
    return json.loads(done.stdout.splitlines()[-1])
