"""Keeps torch from hanging in a forked child, where its pool's threads are gone and it would wait for them."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from domino_pipe.runtime.threads import one_torch_thread

_FIRST_PID = os.getpid()
_FORKED_WITHOUT_EXEC = 0x40  # among the flags of /proc/PID/stat


@functools.cache
def _is_forked(pid: int) -> bool:
    """Linux's flag also shows a fork that happened before this module was imported."""
    stat = Path("/proc/self/stat")
    flags = int(stat.read_bytes().rpartition(b")")[2].split()[6]) if stat.exists() else 0
    return pid != _FIRST_PID or bool(flags & _FORKED_WITHOUT_EXEC)


def one_torch_thread_if_forked() -> None:
    """Like `torch_safe_after_fork`, but lasting. Use it where several threads of ours will call torch."""
    if _is_forked(os.getpid()):
        sys.modules["torch"].set_num_threads(1)


@contextlib.contextmanager
def torch_safe_after_fork() -> Iterator[None]:
    """In a forked child, torch works on one thread during the block. Elsewhere nothing changes."""
    is_at_risk = sys.modules.get("torch") is not None and _is_forked(os.getpid())
    with one_torch_thread() if is_at_risk else contextlib.nullcontext():
        yield
