"""Progress on standard error: a live bar on a terminal, an occasional line in a log file."""

import math
import sys
import time
from datetime import timedelta
from typing import Self

from domino_pipe.runtime.distributed.manager import DistributedManager

_SECONDS_BETWEEN_LINES = 15.0


class Progress:
    """Shown by rank 0 alone. rich draws the bar, and estimates the time that is left."""

    def __init__(self, title: str) -> None:
        from rich import console, progress  # only now, so that a program that shows no progress starts sooner

        self._is_silent, self._last_line = DistributedManager().rank != 0, time.monotonic()
        text = progress.TextColumn("{task.percentage:3.0f}% {task.fields[note]}", markup=False)
        self._bar = progress.Progress(
            *(title, progress.BarColumn(20), text, progress.TimeRemainingColumn()),
            console=console.Console(stderr=True),
            refresh_per_second=2,
            speed_estimate_period=math.inf,
        )
        self._bar.add_task(title, total=1.0, note="")

    def __enter__(self) -> Self:
        if not self._is_silent and sys.stderr.isatty():
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._bar.live.stop()

    def update(self, share: float, note: str) -> None:
        """`share` is the part of the work that is done, from 0 to 1."""
        (task,) = self._bar.tasks
        self._bar.update(task.id, completed=share, note=note)
        is_due = share >= 1 or time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        if is_due and not self._is_silent and not self._bar.live.is_started:
            left = f", {timedelta(seconds=task.time_remaining)} left" if task.time_remaining else ""
            print(f"{task.description} {share:4.0%} {note}{left}", file=sys.stderr, flush=True)
            self._last_line = time.monotonic()
