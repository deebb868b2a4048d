"""Runs readers in forked processes, so that a crash in a C library costs only the file that caused it."""

import contextlib
import ctypes
import faulthandler
import gc
import os
import pickle
import resource
import signal
import socket
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from domino_pipe.errors import DataError
from domino_pipe.runtime.memory import release_freed_memory

_PR_SET_PDEATHSIG = 1
_pools: list[list["_Reader"]] = []  # the idle readers of each open `kept_readers`
os.register_at_fork(after_in_child=_pools.clear)


@contextlib.contextmanager
def kept_readers(count: int) -> Iterator[None]:
    """Forks readers that serve every call within the block. Without it, each call forks its own."""
    pool: list[_Reader] = []
    _pools.append(pool)
    try:
        pool.extend(_Reader() for _ in range(count))
        yield
    finally:
        _pools[:] = [other for other in _pools if other is not pool]
        while pool:
            pool.pop().end()


def isolated(read: Callable[..., Any], path: Path, *arguments: Any) -> Any:
    """`read(path, *arguments)` in another process. Its errors are raised here, and its death as a `DataError`."""
    call = (None if path.is_absolute() else Path.cwd(), read, path, arguments)
    pool = next(iter(_pools), [])
    try:
        reader, is_fresh = pool.pop(), False
    except IndexError:
        reader, is_fresh = _Reader(), True
    try:
        _send(reader.channel, call)
        result, error = _receive(reader.channel)
    except (EOFError, ConnectionError):
        status = reader.end()
        if not is_fresh:  # an earlier file may have harmed this process
            return isolated(read, path, *arguments)
        raise _crashed(path, status) from None
    except BaseException:
        reader.end()
        raise
    if any(pool is other for other in _pools):
        pool.append(reader)
    else:
        reader.end()
    if error is not None:
        raise error
    return result


def _crashed(path: Path, status: int) -> DataError:
    if status == -signal.SIGKILL:
        return DataError(f"{path}: its reader was killed, as when memory runs out. Use a larger machine.")
    cause = signal.strsignal(-status) if status < 0 else f"status {status}"
    return DataError(
        f"{path}: it crashed its reader ({cause}), which cannot read a file of this form. "
        "Export it again, or in another format."
    )


class _Reader:
    def __init__(self) -> None:
        self.channel, theirs = socket.socketpair()
        for end in (self.channel, theirs):
            end.settimeout(None)
        with theirs:
            with global_compiler_lock:  # or the child could inherit it, held by a thread that it does not have
                self._pid = os.fork()
            if not self._pid:
                _serve(theirs)

    def end(self) -> int:
        """Returns the exit status, which is minus the signal's number after a crash."""
        self.channel.close()
        try:
            os.kill(self._pid, signal.SIGKILL)
            return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        except (ProcessLookupError, ChildProcessError):  # the program reaps its children itself
            return 0


def _serve(channel: socket.socket) -> NoReturn:
    try:
        _detach(channel.fileno())
        while True:
            _send(channel, _answer(*_receive(channel)))
            release_freed_memory()
    finally:
        os._exit(1)


def _detach(kept: int) -> None:
    """Lets go of the parent's files, sockets and signal handlers, and arranges to die with it."""
    gc.freeze()  # a collection would copy the parent's pages, and close files by numbers that are in use again
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_IGN)
    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in {int(entry.name) for entry in Path("/dev/fd").iterdir()} - {kept, nowhere}:
        os.dup2(nowhere, descriptor)


def _answer(folder: Path | None, read: Callable[..., Any], path: Path, arguments: Any) -> tuple[Any, Exception | None]:
    try:
        os.chdir(folder or "/")
        return read(path, *arguments), None
    except (DataError, OSError, MemoryError) as error:
        return None, error
    except Exception as error:  # not every exception survives pickling, and no traceback does
        fault = RuntimeError(f"{error!r} while reading {path}")
        fault.add_note(traceback.format_exc())
        return None, fault


def _send(channel: socket.socket, value: Any) -> None:
    """The number of buffers, their sizes, and each as it lies in memory: arrays are not copied into the pickle."""
    arrays: list[pickle.PickleBuffer] = []
    head = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    buffers = [memoryview(head), *(array.raw() for array in arrays)]
    channel.sendall(np.array([len(buffers), *map(len, buffers)], np.int64).data)
    for buffer in filter(len, buffers):
        channel.sendall(buffer)


def _receive(channel: socket.socket) -> Any:
    def take(size: int) -> Any:
        buffer = np.empty(size, np.uint8)
        rest = buffer.data
        while len(rest):
            count = channel.recv_into(rest, min(len(rest), 1 << 30), socket.MSG_WAITALL)
            if not count:
                raise EOFError
            rest = rest[count:]
        return buffer

    (count,) = take(8).view(np.int64)
    head, *arrays = map(take, take(8 * count).view(np.int64))
    return pickle.loads(head, buffers=arrays)
