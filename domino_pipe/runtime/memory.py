"""How much memory this process may still take, so that impossible sizes are refused at once."""

import contextlib
import ctypes
import re
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil

from domino_pipe.errors import ConfigError, DataError

_CHECKED_FROM = 1 << 28  # smaller requests are not worth the system calls
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_NO_MEMORY = re.compile(r"can't allocate memory|out of memory|bad_alloc")  # torch raises these as RuntimeErrors


def available_memory() -> int:
    """Bytes, under the machine's memory, a cgroup's cap and `ulimit`, whichever is tightest."""
    limits = [psutil.virtual_memory().available]
    usage = psutil.Process().memory_info()
    for kind, used in ((resource.RLIMIT_AS, usage.vms), (resource.RLIMIT_DATA, getattr(usage, "data", usage.rss))):
        cap = resource.getrlimit(kind)[0]
        if cap != resource.RLIM_INFINITY:
            limits.append(cap - used)
    limits += [cap - usage.rss for cap in _cgroup_caps()]
    return max(min(limits), 0)


def require_memory(size: int, what: str, remedy: str, error: type[Exception] = DataError) -> None:
    if size > _CHECKED_FROM and size > (free := available_memory()):
        raise error(
            f"{what} needs about {size / 1e9:.1f} GB of memory, over the limit of {free / 1e9:.1f} GB free. {remedy}"
        )


@contextlib.contextmanager
def within_memory(what: str, remedy: str) -> Iterator[None]:
    """Turns a failed allocation, on the CPU or on a GPU, into a ConfigError. A model's needs cannot be foreseen."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not _NO_MEMORY.search(str(error)):
            raise
        cause = " ".join(str(error).split())[:200] or "an allocation failed"
        raise ConfigError(f"{what} needs more memory than is free ({cause}). {remedy}") from None


def _cgroup_caps() -> list[int]:
    membership = Path("/proc/self/cgroup")
    caps = []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        for folder in (Path(group), *Path(group).parents):
            file = Path(
                f"/sys/fs/cgroup/{controllers}{folder}", "memory.limit_in_bytes" if controllers else "memory.max"
            )
            try:
                caps.append(int(file.read_text()))
            except (OSError, ValueError):
                continue
    return caps


def keep_freed_memory() -> None:
    """For a command that repeats one job. glibc would give back each job's pages, and the next would fault them in."""
    if option := getattr(ctypes.CDLL(None), "mallopt", None):
        option(_M_MMAP_THRESHOLD, 32 << 20)
        option(_M_TRIM_THRESHOLD, 256 << 20)


def release_freed_memory() -> None:
    """glibc keeps the pages of freed arrays under 32 MB, so one build after another would add up."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
