"""Progress on standard error: a live bar on a terminal, an occasional line in a log file."""

import sys
import time
from datetime import timedelta
from typing import Any, Self

from domino_pipe.runtime.distributed.manager import DistributedManager

_SECONDS_BETWEEN_LINES = 15.0


class Progress:
    """Shown by rank 0 alone."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._silent = DistributedManager().rank != 0
        self._start = self._last_line = time.monotonic()
        self._first_share: float | None = None
        self._bar: Any = None

    def __enter__(self) -> Self:
        if not self._silent and sys.stderr.isatty():
            from rich import progress as bars  # not before, since a first batch would wait for the import
            from rich.console import Console

            columns = (self._title, bars.BarColumn(20), bars.TextColumn("{task.description}", markup=False))
            self._bar = bars.Progress(*columns, console=Console(stderr=True), refresh_per_second=2)
            self._task = self._bar.add_task("", total=1.0)
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def update(self, share: float, note: str) -> None:
        """`share` is the part of the work that is done, from 0 to 1."""
        now = time.monotonic()
        if self._first_share is None:
            self._first_share, self._start = share, now
        gained = share - self._first_share
        text = f"{share:4.0%} {note}"
        if gained > 0 and share < 1:
            text += f", {timedelta(seconds=round((now - self._start) * (1 - share) / gained))} left"
        if self._bar is not None:
            self._bar.update(self._task, completed=share, description=text)
        elif not self._silent and (share >= 1 or now - self._last_line > _SECONDS_BETWEEN_LINES):
            print(f"{self._title} {text}", file=sys.stderr, flush=True)
            self._last_line = now
