"""Shares items of work among forked processes, for work that holds the GIL too much for threads."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from domino_pipe.errors import DataError

_work: Any = None  # in a worker


def in_workers(work: Callable[[int], Any], count: int, workers: int) -> Generator[Any, None, None]:
    """`work(0)`, `work(1)` and so on. The first runs in this process, so that what it loads is loaded once."""
    alone = count if workers < 2 or count < 3 else 1
    yield from map(work, range(alone))
    if alone == count:
        return
    context, others = multiprocessing.get_context("fork"), set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(min(workers, count - 1), context, _begin, (work, os.getpid()))
    try:
        yield from pool.map(_call, range(1, count))
    except BrokenProcessPool:
        raise DataError(
            "A worker was killed, most likely for want of memory. Run again with fewer, as with DOMINO_PIPE_THREADS=2."
        ) from None
    finally:
        for worker in set(multiprocessing.active_children()) - others:  # after Ctrl-C, their work is not waited for
            worker.terminate()
        pool.shutdown(cancel_futures=True)


def _begin(work: Callable[[int], Any], parent: int) -> None:
    global _work
    _work, os.environ["DOMINO_PIPE_THREADS"] = work, "1"
    sys.modules["torch"].set_num_threads(1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _call(index: int) -> Any:
    return _work(index)
