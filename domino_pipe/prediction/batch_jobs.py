"""Works through files on all cores and ranks, with progress. A bad file stops no other."""

import contextlib
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from domino_pipe.errors import ConfigError, DataError, log, warn
from domino_pipe.prediction.inputs import is_shape
from domino_pipe.prediction.preparing import Prepare, Preparer
from domino_pipe.runtime.distributed.manager import gather_from_ranks, join_ranks
from domino_pipe.runtime.forks import one_torch_thread_if_forked
from domino_pipe.runtime.memory import available_memory, keep_freed_memory
from domino_pipe.runtime.progress import Progress
from domino_pipe.runtime.threads import thread_count
from domino_pipe.runtime.workers import in_workers

_WORKER_BYTES, _BYTES_A_FILE_BYTE = 1 << 30, 40
_MOST_THREADS = 8  # they share the GIL


class Outcome(NamedTuple):
    place: int  # among the files
    result: Any
    failure: str | None
    warnings: list[str]


def run_jobs(
    title: str, files: Sequence[Path], prepare: Prepare, finish: Callable[[int, Any], Any], device: torch.device
) -> Iterator[Outcome]:
    """Every file's outcome, on every rank.

    `prepare` works on the host alone. `finish` takes a file's place and what was prepared, and runs the network; under
    a launcher, its result must be JSON. A CPU shares whole jobs among processes. A GPU cannot be shared with a forked
    process, so there threads prepare the next files.
    """
    manager = join_ranks()
    mine, at_once = range(manager.rank, len(files), manager.world_size), _shapes_at_once(files)
    workers, threads = (at_once, 0) if device.type == "cpu" else (1, min(at_once, len(set(files)), _MOST_THREADS))
    torch.set_num_threads(max(thread_count() // max(threads, 1), 1))
    one_torch_thread_if_forked()
    if at_once and len(files) > 1:
        keep_freed_memory()
    preparer = Preparer(prepare, {place: files[place] for place in mine}, threads)

    def attempt(index: int) -> Outcome:
        place = mine[index]
        with warnings.catch_warnings(record=True) as caught:
            result, failure = _attempted(lambda: finish(place, preparer.take(index)), files[place])
        return Outcome(place, result, failure, list(dict.fromkeys(str(own.message) for own in caught)))

    def attempts() -> Generator[Outcome, None, None]:
        done = 0
        try:
            with contextlib.closing(in_workers(attempt, len(mine), workers)) as outcomes:
                for outcome in outcomes:
                    done += 1
                    yield outcome
        except DataError as error:  # the other ranks must still hear of each file
            yield from (Outcome(place, None, str(error), []) for place in mine[done:])

    said: set[str] = set()
    shown = Progress(title) if len(files) > 1 else contextlib.nullcontext()
    with contextlib.closing(preparer), contextlib.closing(attempts()) as outcomes, shown as progress:
        for _ in range(0, len(files), manager.world_size):
            for outcome in (Outcome(*own) for own in gather_from_ranks(next(outcomes, None)) if own):
                for text in outcome.warnings if manager.rank == 0 else ():
                    if text not in said:  # a shape's come again with each of its conditions
                        said.add(text)
                        warn(text)
                yield outcome
            if progress:
                progress.update((outcome.place + 1) / len(files), f"{outcome.place + 1}/{len(files)}")


@contextlib.contextmanager
def unreadable_is_named(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"{error.filename or path}: cannot be read ({error.strerror}). Check the path.") from None


def _attempted(work: Callable[[], Any], path: Path) -> tuple[Any, str | None]:
    try:
        with unreadable_is_named(path):
            return work(), None
    except (DataError, ConfigError) as error:
        return None, str(error)
    except Exception as error:  # a bug must not cost the work on the other shapes
        log.debug(f"{path}: it met a bug.", exc_info=error)
        return None, f"{path}: it could not be predicted on ({error!r}). --debug shows the traceback."


def _shapes_at_once(files: Sequence[Path]) -> int:
    """How many may be worked on side by side. None of a solver's meshes, which may be huge and use all cores."""
    if not all(map(is_shape, files)):
        return 0
    largest = max((path.stat().st_size for path in set(files) if path.is_file()), default=0)
    return min(thread_count(), available_memory() // (_WORKER_BYTES + _BYTES_A_FILE_BYTE * largest))
