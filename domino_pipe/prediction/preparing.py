"""The host's share of each job: in the job's own turn, or ahead of it on threads while a GPU is busy."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from domino_pipe.errors import warn, warnings_held_in

# Takes a job's place, and what it gave for the job before if that had the same file.
Prepare = Callable[[int, Any], Any]


class _Prepared(NamedTuple):
    value: Any
    error: Exception | None
    warnings: list[str]


class Preparer:
    """Prepares the jobs that `files` lists by their places. With no `threads`, nothing is done ahead."""

    def __init__(self, prepare: Prepare, files: dict[int, Path], threads: int) -> None:
        self._prepare, self._files, self._places, self._threads = prepare, files, list(files), threads
        self._pool = ThreadPoolExecutor(threads, "domino-shape") if threads else None
        self._started: dict[int, Future[_Prepared]] = {}

    def take(self, index: int) -> Any:
        """Of the `index`-th job, whose warnings and error are given only now. Indices must rise."""
        for coming in range(index, min(index + self._threads + 1, len(self._places))):
            if coming not in self._started:
                self._start(coming)
        self._started = {at: own for at, own in self._started.items() if at >= index}
        prepared = self._started[index].result()
        for text in prepared.warnings:
            warn(text)
        if prepared.error:
            raise prepared.error
        return prepared.value

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def _start(self, index: int) -> None:
        place = self._places[index]
        same_file = [own for at, own in self._started.items() if self._files[self._places[at]] == self._files[place]]
        if self._pool:
            self._started[index] = self._pool.submit(self._prepared, place, same_file)
            return
        self._started = {index: Future()}  # an earlier file is let go before the next is read
        self._started[index].set_result(self._prepared(place, same_file))

    def _prepared(self, place: int, same_file: Sequence[Future[_Prepared]]) -> _Prepared:
        warnings: list[str] = []
        try:
            with warnings_held_in(warnings):
                return _Prepared(
                    self._prepare(place, same_file[-1].result().value if same_file else None), None, warnings
                )
        except Exception as error:
            return _Prepared(None, error, warnings)
