"""How jobs that write to one store keep out of each other's way, on a disk and in a bucket alike.

A job writes a small file that says what it wants to do, and only then looks for rivals' files. Of two rivals, at least
one thus sees the other, and the later one gives way. That needs no locks and no conditional writes, which many object
stores lack. A job rewrites its file every few seconds, so that other hosts can tell that it is alive.
"""

import contextlib
import json
import os
import re
import threading
import time
import uuid
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from domino_pipe.errors import ConfigError, DataError, listing, log
from domino_pipe.runtime import lock
from domino_pipe.runtime.files import ABANDONED_SECONDS, HOST, is_running
from domino_pipe.store.description import digest

PREFIX = ".claim-"
_HEARTBEAT_SECONDS, _LONGEST_PAUSE = 3.0, 1.0
_NAME = re.compile(rf"{re.escape(PREFIX)}(\d{{20}})-(\w+)-(\w+)-(\w+)-(\d+)")
_ALL_CASES = "job"
_ours: set[str] = set()  # the claims that this process holds or waits for


class ClaimFiles(Protocol):
    """Where a store keeps its claims. It prints as the store's address."""

    def claims(self) -> dict[str, float]:
        """When each was last written."""

    def read_claim(self, name: str) -> bytes:
        """Empty if it is gone."""

    def write_claim(self, name: str, content: bytes) -> None: ...

    def remove_claim(self, name: str) -> None: ...


class _Claim(NamedTuple):
    """Claims on one topic are rivals if they have a case in common, and differ in their work."""

    name: str  # it sorts by the time at which the claim was made
    topic: str
    work: str
    host: str
    pid: int


def job_claim(store: ClaimFiles, cases: list[str], settings: str) -> contextlib.AbstractContextManager[None]:
    """Keeps out jobs that would write any of these cases with other settings, as the store would end as a mix of both.

    Raises:
        ConfigError: Such a job is at work.
    """
    return _held(store, _ALL_CASES, settings, cases, waits=False)


def case_claim(store: ClaimFiles, case: str) -> contextlib.AbstractContextManager[None]:
    """Waits until no other writer is putting that case in its place, and then keeps the others waiting."""
    return _held(store, digest(case)[:16], uuid.uuid4().hex[:16], [case], waits=True)


def remove_dead_claims(store: ClaimFiles) -> None:
    _Rivals(store, _Claim("", "", "", HOST, os.getpid()), []).find()


@contextlib.contextmanager
def _held(store: ClaimFiles, topic: str, work: str, cases: list[str], waits: bool) -> Iterator[None]:
    name = f"{PREFIX}{time.time_ns():020}-{topic}-{work}-{HOST}-{os.getpid()}"
    content, rivals = json.dumps(cases).encode(), _Rivals(store, _Claim(name, topic, work, HOST, os.getpid()), cases)
    _ours.add(name)
    try:
        while True:
            with _announced(store, name, content):
                while (found := rivals.find()) and not any(rival.name < name for rival in found):
                    rivals.pause()  # they came later, and will give way unless they have begun already
                if not found:
                    yield
                    return
            while earlier := [rival for rival in rivals.find() if rival.name < name]:
                if not waits:
                    rivals.refuse_if_alive(earlier[0])
                rivals.pause()
    finally:
        _ours.discard(name)


@contextlib.contextmanager
def _announced(store: ClaimFiles, name: str, content: bytes) -> Iterator[None]:
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(DataError):  # the work itself will meet the same fault
                store.write_claim(name, content)

    heart = threading.Thread(target=beat, name="domino-claim", daemon=True)
    heart.start()
    try:
        store.write_claim(name, content)
        yield
    finally:
        ended.set()
        heart.join()
        _remove(store, name)


class _Rivals:
    """Watches the claims that stand against one's own, and removes those of dead jobs."""

    def __init__(self, store: ClaimFiles, own: _Claim, cases: list[str]) -> None:
        self._store, self._own, self._cases = store, own, set(cases)
        self._shared: dict[str, set[str]] = {}  # by claim: the cases that it has in common with ours
        self._last_beat: dict[str, tuple[float, float]] = {}  # by claim: its time of writing, and when that was new
        self._beating: set[str] = set()
        self._pause, self._has_logged = 0.01, False

    def find(self) -> list[_Claim]:
        rivals = []
        for name, written in self._store.claims().items():
            if parts := _NAME.fullmatch(name):
                claim = _Claim(name, parts[2], parts[3], parts[4], int(parts[5]))
                if self._is_dead(claim, written):
                    _remove(self._store, name)
                elif claim.topic == self._own.topic and claim.work != self._own.work and self._shared_cases(name):
                    rivals.append(claim)
        return rivals

    def pause(self) -> None:
        if self._pause == _LONGEST_PAUSE and not self._has_logged:
            self._has_logged = True
            log.info(
                f"{self._store}: waiting for another job that writes {listing(sorted(self._cases), 3)}. If that job "
                f"was killed on another host, this one goes on after {lock.SILENCE_SECONDS:.0f} seconds."
            )
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def refuse_if_alive(self, rival: _Claim) -> None:
        if rival.host == HOST or rival.name in self._beating:
            raise ConfigError(
                f"{self._store}: another job is preparing {listing(sorted(self._shared[rival.name]))} from other "
                "files or settings. Wait for it, stop it, or choose another store."
            )

    def _is_dead(self, claim: _Claim, written: float) -> bool:
        if claim.host == HOST and claim.pid == os.getpid():
            return claim.name not in _ours
        if claim.host == HOST and not is_running(claim.pid):
            return True
        last_written, silent_since = self._last_beat.setdefault(claim.name, (written, time.monotonic()))
        if written != last_written:
            self._last_beat[claim.name] = written, time.monotonic()
            self._beating.add(claim.name)
            return False
        return time.monotonic() - silent_since > lock.SILENCE_SECONDS or time.time() - written > ABANDONED_SECONDS

    def _shared_cases(self, name: str) -> set[str]:
        if name not in self._shared:
            content = self._store.read_claim(name)
            with contextlib.suppress(ValueError):  # it is gone, or its job has yet to finish it and to look for ours
                self._shared[name] = self._cases & set(json.loads(content))
        return self._shared.get(name, set())


def _remove(store: ClaimFiles, name: str) -> None:
    with contextlib.suppress(DataError):  # a claim that stays is no longer rewritten, and so expires
        store.remove_claim(name)
