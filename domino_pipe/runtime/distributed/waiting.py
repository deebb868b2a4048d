"""Says so when this rank has waited long for the others, so that no wait looks like a hang."""

import contextlib
import functools
import threading
import time
from collections.abc import Iterator

from domino_pipe.errors import log

SECONDS_OF_SILENCE = 10.0
_waits: dict[str, float] = {}  # when to say each message


@contextlib.contextmanager
def announced_if_long(message: str) -> Iterator[None]:
    _start_watching()
    _waits[message] = time.monotonic() + SECONDS_OF_SILENCE
    try:
        yield
    finally:
        _waits.pop(message, None)


@functools.cache
def _start_watching() -> None:
    """One thread serves all waits: ranks meet at every step, and a timer for each would slow it."""
    threading.Thread(target=_watch, name="domino-waits", daemon=True).start()


def _watch() -> None:
    while True:
        time.sleep(0.5)
        for message, due in _waits.copy().items():
            if time.monotonic() >= due:
                _waits.pop(message, None)
                log.warning(message)
