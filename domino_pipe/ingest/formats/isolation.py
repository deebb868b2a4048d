"""Runs readers in worker processes, so that a crash in a C library costs only the file that caused it."""

import contextlib
import faulthandler
import gc
import os
import pickle
import resource
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.errors import DataError
from domino_pipe.runtime.files import open_sockets, remove, writing
from domino_pipe.runtime.memory import release_freed_memory
from domino_pipe.runtime.workers import ProcessPool

_SET_TMPDIR = "Set TMPDIR to a folder with room for the file's arrays."
_kept: list[ProcessPool] = []  # one for each open `kept_readers`
_single_readers = threading.Semaphore(32)  # each takes nine file descriptors, of perhaps 1024
os.register_at_fork(after_in_child=_kept.clear)


@contextlib.contextmanager
def kept_readers(count: int) -> Iterator[None]:
    """Forks `count` workers that serve every read within the block. Outside it, each read forks its own."""
    with contextlib.ExitStack() as stack:
        if count:
            pool = stack.enter_context(_reader_pool(count))
            _kept.append(pool)
            stack.callback(_kept.remove, pool)
        yield


def isolated(read: Callable[..., Any], path: Path, *arguments: Any) -> Any:
    """Calls `read(path, *arguments)` in another process. Its errors are raised here, and its crash as a `DataError`."""
    for pool in _kept[-1:]:
        # A crash ends all of a pool's reads, so a file is only blamed if it also crashes a worker of its own.
        with contextlib.suppress(RuntimeError):
            return _read_in(pool, read, path, arguments)
    with _single_readers, _reader_pool(1) as pool, contextlib.suppress(BrokenProcessPool):
        return _read_in(pool, read, path, arguments)
    (status,) = pool.kill()
    if status == -signal.SIGKILL:
        raise DataError(f"{path}: its reader was killed, as when memory runs out. Use a larger machine.")
    cause = signal.strsignal(-status) if status < 0 else f"status {status}"
    raise DataError(
        f"{path}: it crashed its reader ({cause}), which cannot read a file of this form. "
        "Export it again, or in another format."
    )


def _reader_pool(count: int) -> ProcessPool:
    return ProcessPool(count, _set_up_reader, signal.getsignal(signal.SIGINT) is signal.default_int_handler)


def _read_in(pool: ProcessPool, read: Callable[..., Any], path: Path, arguments: tuple[Any, ...]) -> Any:
    """The result returns through a nameless temporary file, since the pool's pipe would copy large arrays twice."""
    folder = Path("/") if path.is_absolute() else Path.cwd()
    with writing(tempfile.gettempdir(), _SET_TMPDIR):
        descriptor, name = tempfile.mkstemp(prefix="domino_pipe-")
    with os.fdopen(descriptor, "rb") as result:
        try:
            sizes = pool.submit(_read_into, Path(name), folder, read, path, *arguments).result()
        except BrokenProcessPool:
            if -signal.SIGINT in pool.kill():
                raise KeyboardInterrupt from None
            raise
        finally:
            remove(Path(name))
        head, *arrays = (np.fromfile(result, np.uint8, size) for size in sizes)
    return pickle.loads(head.data, buffers=arrays)


def _read_into(result: Path, folder: Path, read: Callable[..., Any], path: Path, *arguments: Any) -> list[int]:
    """Writes the pickled value and then each of its arrays, as it lies in memory. Returns their sizes in bytes."""
    os.chdir(folder)
    arrays: list[pickle.PickleBuffer] = []
    with result.open("r+b") as file:
        result.unlink()  # now not even a kill leaves it behind
        try:
            head = pickle.dumps(read(path, *arguments), protocol=5, buffer_callback=arrays.append)
        except (DataError, OSError, MemoryError):
            raise
        except Exception as error:  # not every exception survives pickling
            raise RuntimeError(f"{error!r} while reading {path}") from error
        with writing(result.parent, _SET_TMPDIR), file:  # closing it writes the last bytes
            sizes = [file.write(head), *(file.write(array.raw()) for array in arrays)]
    arrays.clear()
    release_freed_memory()
    return sizes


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
