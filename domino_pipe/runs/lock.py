"""Keeps a second job out of a run folder, without `flock`, which cluster file systems often lack."""

import contextlib
import errno
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from flufl.lock import Lock, NotLockedError, TimeOutError

from domino_pipe.errors import ConfigError, warn
from domino_pipe.runtime.files import is_running, remove, writing

HEARTBEAT_SECONDS, SILENCE_SECONDS = 2, 90  # the silence outlasts NFS's attribute cache
_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EMLINK, errno.EXDEV, errno.EINVAL, errno.EIO)


def _owner_is_alive(lock: Lock) -> bool:
    host, pid, _ = lock.details
    expiration = lock.expiration
    last_beat = (expiration - lock.lifetime).timestamp()
    if host == lock.hostname:
        # A process that started after the last beat was only given the owner's number.
        return is_running(pid) and psutil.Process(pid).create_time() < last_beat + HEARTBEAT_SECONDS
    # Hosts' clocks differ, so the silence is timed here, unless it is far too long to be a clock's error.
    deadline = time.monotonic() + SILENCE_SECONDS
    while time.monotonic() < deadline and time.time() - last_beat < 10 * SILENCE_SECONDS:
        time.sleep(HEARTBEAT_SECONDS / 4)
        if lock.expiration != expiration:
            return True
    return False


def _acquire(lock: Lock, run: Path) -> None:
    with contextlib.suppress(FileNotFoundError, NotLockedError, psutil.Error):
        claim = run / Path(Path(lock.lockfile).read_text()).name
        if _owner_is_alive(lock):
            raise TimeOutError
        claim.unlink()  # of several jobs that find the owner dead, only one gets past this
        remove(Path(lock.lockfile))
    try:
        lock.lock(timeout=1)
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS:
            raise
        warn(f"{run}: its file system has no hard links, so it cannot be locked. Start no second job in this folder.")


@contextlib.contextmanager
def locked(run: Path) -> Iterator[None]:
    """Holds the run folder, which it makes. A dead job's lock is taken over.

    Raises:
        ConfigError: A live job holds the folder.
    """
    # The separator must not occur in the folder's path, as the default "|" may.
    lock = Lock(str(run.absolute() / ".lock"), lifetime=SILENCE_SECONDS, separator="+=+")
    try:
        with writing(run):
            run.mkdir(parents=True, exist_ok=True)
            _acquire(lock, run)
    except TimeOutError:
        raise ConfigError(
            f"{run}: another job is training in this folder. Wait for it, stop it, or choose another --out."
        ) from None
    for numbered_lock in run.glob(".lock-*"):  # left by killed jobs of version 0.1.0
        remove(numbered_lock)
    released = threading.Event()

    def beat() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                lock.refresh(unconditionally=True)

    threading.Thread(target=beat, name="domino-lock", daemon=True).start()
    try:
        yield
    finally:
        released.set()
        with contextlib.suppress(OSError):
            lock.unlock(unconditionally=True)
