"""Locks between jobs, on any file system: they need neither `flock` nor hard links, which clusters often lack.

A lock is filelock's lease: a file that its owner touches every second. It is taken over at once if the owner was a
process on this host that has died, and after 90 seconds without a touch if the owner ran on another host.
"""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import SoftFileLease, Timeout

from domino_pipe.errors import ConfigError
from domino_pipe.runtime.files import writing

HEARTBEAT_SECONDS, SILENCE_SECONDS = 1.0, 90.0  # the silence outlasts NFS's attribute cache
FOLDER_LOCK = ".job.lock"


def locked(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Makes the folder, and keeps other jobs out of it.

    Raises:
        ConfigError: A live job holds the folder.
    """
    return _held(folder / FOLDER_LOCK, waits=False)


def in_turn(path: Path) -> contextlib.AbstractContextManager[None]:
    """Waits until no other job holds the lock file at `path`, and then holds it."""
    return _held(path, waits=True)


@contextlib.contextmanager
def _held(path: Path, waits: bool) -> Iterator[None]:
    """filelock cannot tell whether an owner on another host is alive without waiting, so its heartbeat is watched."""
    lease = SoftFileLease(path.absolute(), lease_duration=SILENCE_SECONDS, heartbeat_interval=HEARTBEAT_SECONDS)
    last_beat, silent_since = None, time.monotonic()
    with writing(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        while True:
            with contextlib.suppress(Timeout):
                lease.acquire(timeout=HEARTBEAT_SECONDS / 4, poll_interval=0.01)
                break
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                if last_beat not in (None, status.st_mtime_ns) and not waits:
                    raise ConfigError(
                        f"{path.parent}: another job is writing to this folder. Wait for it, stop it, or choose "
                        "another --out."
                    )
                if last_beat != status.st_mtime_ns:
                    last_beat, silent_since = status.st_mtime_ns, time.monotonic()
                elif status.st_size == 0 and time.monotonic() - silent_since > 5 * HEARTBEAT_SECONDS:
                    path.unlink()  # its owner died before it could write its name, and filelock would wait for ever
    try:
        yield
    finally:
        lease.release()
