"""This rank's share of the cores, and one pool that runs GIL-free kernels on them."""

import contextlib
import functools
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from domino_pipe.runtime.distributed.launchers import detect_launch


def thread_count() -> int:
    """Ranks on one machine divide its cores. DOMINO_PIPE_THREADS, then OMP_NUM_THREADS, override that."""
    launch = detect_launch()
    under_torchrun = launch.launcher == "torchrun"
    # torchrun sets OMP_NUM_THREADS=1 on its own, which would leave most of a node idle.
    chosen = _count_in("DOMINO_PIPE_THREADS") or (None if under_torchrun else _count_in("OMP_NUM_THREADS"))
    if chosen:
        return chosen
    machine = min(os.cpu_count() or 1, _container_cores())
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    # Unbound SLURM tasks each see all the job's cores. A torchrun that no srun started stands for all the tasks.
    if not under_torchrun or "SLURM_STEP_NUM_TASKS" in os.environ:
        allowed = min(allowed, _count_in("SLURM_CPUS_PER_TASK") or allowed)
    if under_torchrun:
        return max(min(allowed, machine) // launch.local_size, 1)
    # mpirun and srun may already have bound each rank to cores of its own.
    return max(min(allowed, machine // launch.local_size), 1)


def _count_in(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return max(int(text), 1) if text.isdigit() else None


@functools.cache
def _container_cores() -> int:
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return -(-int(quota) // int(period))
    except (OSError, ValueError):
        return 1 << 16


@contextlib.contextmanager
def one_torch_thread() -> Iterator[None]:
    """During the block, torch uses no further threads for the calling thread's work."""
    torch = sys.modules["torch"]
    former = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(former)


def parallel_ranges(work: Callable[[int, int], object], count: int, grain: int, most: int = 1 << 16) -> None:
    """Calls `work(start, stop)` on chunks of `range(count)`, each `grain` long, on at most `most` threads at once."""
    starts, held = iter(range(0, count, grain)), [work]

    def drain() -> None:
        for start in starts:  # under the GIL, each start goes to exactly one thread
            held[0](start, min(start + grain, count))

    helper_count = min(thread_count(), most, -(-count // grain)) - 1 if count > grain else 0
    if helper_count == 0:
        return drain()
    helpers = [_pool().submit(drain) for _ in range(helper_count)]
    try:
        drain()
    finally:
        deque(starts, maxlen=0)  # after an error, the remaining chunks are dropped
        # The caller works too and cancels helpers that never started, so nested calls cannot deadlock.
        for helper in helpers:
            if not helper.cancel():
                helper.result()
        held.clear()  # a cancelled helper stays in a busy pool's queue, and would keep the work's arrays alive


def parallel_each(work: Callable[[Any], object], items: Sequence[Any]) -> None:
    """Calls `work(item)` on each item, in their order as threads come free."""
    parallel_ranges(lambda place, _: work(items[place]), len(items), 1)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(thread_count() - 1, 1), "domino-kernel")


os.register_at_fork(after_in_child=_pool.cache_clear)
