"""Logs a line when the program has waited long for something, so that no wait looks like a hang."""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Iterator

from domino_pipe.errors import log

_waits: dict[tuple[str, int], float] = {}  # by message and thread: when the message is due
os.register_at_fork(after_in_child=_waits.clear)


@contextlib.contextmanager
def announced_if_long(message: str, seconds: float) -> Iterator[None]:
    """Logs the message if the block lasts that long. Threads that wait side by side with one message share a line."""
    _start_watching(os.getpid())
    wait = message, threading.get_ident()
    _waits[wait] = time.monotonic() + seconds
    try:
        yield
    finally:
        _waits.pop(wait, None)


@functools.cache
def _start_watching(pid: int) -> None:
    """One thread of each process serves all waits: ranks meet at every step, and a timer for each would slow them."""
    threading.Thread(target=_watch, name="domino-waits", daemon=True).start()


def _watch() -> None:
    while True:
        time.sleep(0.5)
        waits = _waits.copy()
        overdue = {message for (message, _), due in waits.items() if time.monotonic() >= due}
        for wait in waits:
            if wait[0] in overdue:
                _waits.pop(wait, None)
        for message in overdue:
            log.warning(message)
