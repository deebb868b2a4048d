"""Keeps a second job out of a run folder, without `flock`, which cluster file systems often lack."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from domino_pipe.errors import ConfigError
from domino_pipe.runtime.files import HOST, is_running, remove, temporary_name, writing

HEARTBEAT_SECONDS, SILENCE_SECONDS = 2.0, 90.0  # the silence outlasts NFS's attribute cache


def _identity(pid: int) -> str:
    """The start time tells a live owner from another process that was given its number."""
    return f"{HOST} {pid} {psutil.Process(pid).create_time() - psutil.boot_time():.0f}"


def _is_held(lock: Path) -> bool:
    try:
        owner = lock.read_text()
        host, pid, _ = owner.split()
        if host == HOST and not is_running(int(pid)):
            return False
        if host == HOST and owner == _identity(int(pid)):
            return True
        beat, deadline = lock.stat().st_mtime_ns, time.monotonic() + SILENCE_SECONDS
        while time.monotonic() < deadline and time.time() - beat / 1e9 < 10 * SILENCE_SECONDS:
            time.sleep(HEARTBEAT_SECONDS / 4)
            if lock.stat().st_mtime_ns != beat:
                return True
    except (OSError, ValueError, psutil.Error):
        pass
    return False


@contextlib.contextmanager
def locked(run: Path) -> Iterator[None]:
    """Locks are numbered, and the highest counts. Taking over a dead job's means being first to make the next."""
    with writing(run):
        run.mkdir(parents=True, exist_ok=True)
        older = sorted(
            (path for path in run.glob(".lock-*") if path.name[6:].isdigit()), key=lambda path: int(path.name[6:])
        )
        lock, claim = run / f".lock-{int(older[-1].name[6:]) + 1 if older else 0}", temporary_name(run / "lock")
        busy = ConfigError(
            f"{run}: another job is training in this folder. Wait for it, stop it, or choose another --out."
        )
        if older and _is_held(older[-1]):
            raise busy
        try:
            claim.write_text(_identity(os.getpid()))
            _publish(claim, lock)
        except FileExistsError:
            raise busy from None
        finally:
            remove(claim)
    for path in older:
        remove(path)
    released = threading.Event()

    def beat() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(lock)

    threading.Thread(target=beat, name="domino-lock", daemon=True).start()
    try:
        yield
    finally:
        released.set()
        remove(lock)


def _publish(claim: Path, lock: Path) -> None:
    try:
        lock.hardlink_to(claim)
    except FileExistsError:
        raise
    except OSError:  # a file system without hard links
        with lock.open("x") as file:
            file.write(claim.read_text())
