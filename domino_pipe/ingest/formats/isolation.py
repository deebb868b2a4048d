"""Runs readers in worker processes, so that a crash in a C library costs only the file that caused it."""

import contextlib
import faulthandler
import gc
import os
import pickle
import queue
import resource
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from domino_pipe.errors import DataError
from domino_pipe.runtime.files import open_sockets
from domino_pipe.runtime.memory import release_freed_memory
from domino_pipe.runtime.workers import ProcessPool


class _Readers(ProcessPool):
    """Each read's result returns through a pipe of its own, since the pool's queue would copy large arrays twice."""

    def __init__(self, count: int) -> None:
        pipes = [os.pipe() for _ in range(count)]
        super().__init__(count, _set_up_reader, signal.getsignal(signal.SIGINT) is signal.default_int_handler)
        self._streams = {theirs: os.fdopen(ours, "rb") for ours, theirs in pipes}  # by the workers' descriptor
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for theirs in self._streams:
            os.close(theirs)  # so that the pipe ends when the workers do
            self._free.put(theirs)

    def __exit__(self, *exception: object) -> None:
        self.kill()
        for stream in self._streams.values():
            stream.close()

    def read(self, read: Callable[..., Any], path: Path, arguments: tuple[Any, ...]) -> Any:
        folder = Path("/") if path.is_absolute() else Path.cwd()
        call = pickle.dumps((read, arguments))  # if the pool failed to pickle it, no answer would ever come
        pipe = self._free.get()
        try:
            task = self.submit(_read_into, pipe, folder, path, call)
            buffers = pickle.load(self._streams[pipe])
        except (EOFError, pickle.UnpicklingError):  # a worker has died
            if -signal.SIGINT in self.kill():
                raise KeyboardInterrupt from None
            raise BrokenProcessPool from None
        except MemoryError:  # the rest of this result would be taken for the next
            self.kill()
            raise
        finally:
            self._free.put(pipe)
        task.result()
        return pickle.loads(buffers[-1], buffers=buffers[:-1])


_kept: list[_Readers] = []  # one for each open `kept_readers`
_single_readers = threading.Semaphore(32)  # each takes ten file descriptors, of perhaps 1024
os.register_at_fork(after_in_child=_kept.clear)


@contextlib.contextmanager
def kept_readers(count: int) -> Iterator[None]:
    """Forks `count` workers that serve every read within the block. Outside it, each read forks its own."""
    with contextlib.ExitStack() as stack:
        if count:
            pool = stack.enter_context(_Readers(count))
            _kept.append(pool)
            stack.callback(_kept.remove, pool)
        yield


def isolated(read: Callable[..., Any], path: Path, *arguments: Any) -> Any:
    """Calls `read(path, *arguments)` in another process. Its errors are raised here, and its crash as a `DataError`."""
    for pool in _kept[-1:]:
        # A crash ends all of a pool's reads, so a file is only blamed if it also crashes a worker of its own.
        with contextlib.suppress(RuntimeError):
            return pool.read(read, path, arguments)
    with _single_readers, _Readers(1) as pool, contextlib.suppress(BrokenProcessPool):
        return pool.read(read, path, arguments)
    (status,) = pool.kill()
    if status == -signal.SIGKILL:
        raise DataError(f"{path}: its reader was killed, as when memory runs out. Use a larger machine.")
    cause = signal.strsignal(-status) if status < 0 else f"status {status}"
    raise DataError(
        f"{path}: it crashed its reader ({cause}), which cannot read a file of this form. "
        "Export it again, or in another format."
    )


def _read_into(pipe: int, folder: Path, path: Path, call: bytes) -> None:
    """Sends the pickled value and its arrays, as they lie in memory. It sends a list even after an error."""
    buffers: list[Any] = []
    try:
        os.chdir(folder)
        read, arguments = pickle.loads(call)
        buffers.append(pickle.dumps(read(path, *arguments), protocol=5, buffer_callback=buffers.append))
    except (DataError, OSError, MemoryError):
        raise
    except Exception as error:  # not every exception survives pickling
        raise RuntimeError(f"{error!r} while reading {path}") from error
    finally:
        with os.fdopen(pipe, "wb", closefd=False) as stream:
            pickle.dump(buffers, stream, protocol=5)
        buffers.clear()
        release_freed_memory()


def _set_up_reader(is_interruptible: bool) -> None:
    """A reader prints nothing, leaves no core file, and keeps none of its parent's connections open."""
    gc.freeze()  # a collection would copy the parent's pages
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if is_interruptible:  # Ctrl-C then ends even a reader that hangs in C
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (1, 2, *(number for _, number in open_sockets())):
        os.dup2(nowhere, descriptor)
