"""The pool of forked worker processes: for work that holds the GIL, and for C libraries that may crash."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from typing import Any

from domino_pipe.errors import DataError

_PR_SET_PDEATHSIG = 1
_work: Any = None  # set in a worker of `in_workers`


class ProcessPool(ProcessPoolExecutor):
    """Forked workers, each of which first calls `setup(*arguments)`.

    They are killed when the `with` block or this process ends. If one dies, all tasks raise `BrokenProcessPool`.
    """

    def __init__(self, workers: int, setup: Callable[..., None], *arguments: Any) -> None:
        # A daemon, such as a DataLoader's worker, may have no children lest they become orphans. These cannot.
        multiprocessing.current_process().daemon = False
        super().__init__(workers, multiprocessing.get_context("fork"), _start_worker, (setup, arguments))
        self.submit(int)  # so that it forks now, before the caller starts any threads
        self._workers = list(self._processes.values())
        self._killing = threading.Lock()

    def __exit__(self, *exception: object) -> None:
        self.kill()

    def kill(self) -> list[int]:
        """Ends all workers at once, and returns the exit status of each. After a signal, that is minus its number."""
        with self._killing:
            for worker in self._workers:
                worker.kill()
            self.shutdown()
        return [worker.exitcode or 0 for worker in self._workers]


def _start_worker(setup: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    """The program's signal handlers are meant for the parent alone."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # by which a broken pool ends its other workers
    if sys.platform == "linux":  # this also ends a worker that holds the GIL in C
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    setup(*arguments)


def _exit_with_parent() -> None:
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)


def in_workers(work: Callable[[int], Any], count: int, workers: int) -> Generator[Any, None, None]:
    """Yields `work(0)`, `work(1)` and so on. The first runs here, so that the workers inherit what it loads."""
    alone = count if workers < 2 or count < 3 else 1
    yield from map(work, range(alone))
    if alone == count:
        return
    try:
        with ProcessPool(min(workers, count - 1), _keep_work, work) as pool:
            yield from pool.map(_do_work, range(1, count))
    except BrokenProcessPool:
        raise DataError(
            "A worker was killed, most likely for want of memory. Run again with fewer, as with DOMINO_PIPE_THREADS=2."
        ) from None


def _keep_work(work: Callable[[int], Any]) -> None:
    """`work` comes with the fork, so it need not pickle. Each worker has one core."""
    global _work
    _work = work
    os.environ["DOMINO_PIPE_THREADS"] = "1"
    sys.modules["torch"].set_num_threads(1)


def _do_work(index: int) -> Any:
    return _work(index)
