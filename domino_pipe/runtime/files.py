"""Writes that appear whole or not at all, and the removal of the temporary files that killed writers leave."""

import contextlib
import errno
import json
import os
import re
import shutil
import socket
import stat
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import xxhash

from domino_pipe.errors import DataError

ABANDONED_SECONDS = 24 * 3600  # another host's temporary file is stale once it has not changed for this long
_MOST_NAME_BYTES = 160  # of a file's name within its temporary name, which may have 255 in all


def _host() -> str:
    """An identifier that two processes share only if each can look the other up by its process ID.

    The host name is not enough: containers and cloned machines may share one, and a cluster may hide other users'
    processes.
    """
    marks = [socket.gethostname(), str(os.getuid())]
    with contextlib.suppress(OSError):
        marks += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return xxhash.xxh3_64_hexdigest(repr(marks).encode())


HOST = _host()


def local_path(address: str | os.PathLike[str], role: str) -> Path:
    """Refuses a URL, which Path would take for a folder called `s3:`."""
    if scheme := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/", os.fspath(address)):
        raise DataError(
            f"{address}: {role} must be a path on a local or mounted disk, and this is a {scheme[1]}:// address. "
            "Copy or mount it, and give that path."
        )
    return Path(address)


@contextlib.contextmanager
def writing(path: Path | str, remedy: str = "Choose another folder.") -> Iterator[None]:
    """Turns a failed write into a DataError."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cause = f"the disk is full ({error.strerror}). Free some space and run again; nothing saved is lost."
            raise DataError(f"{path}: {cause} {remedy}") from None
        raise DataError(f"{path}: cannot be written ({error.strerror or error}). {remedy}") from None


def temporary_name(path: Path) -> Path:
    """A hidden sibling that names its writer. It keeps the suffix, by which some writers choose a format."""
    start = os.fsencode(path.name)[:_MOST_NAME_BYTES].decode(errors="ignore")
    return path.with_name(f".{start}{_writers_mark()}{path.suffix[:10]}")


def set_aside_name(path: Path) -> Path:
    """The name that a folder has while its replacement is renamed into its place."""
    return path.with_name(f".{path.name}{_writers_mark()}.old")


def _writers_mark() -> str:
    return f".partial-{HOST}-{os.getpid()}-{uuid.uuid4().hex[:8]}"


@contextlib.contextmanager
def temporary_beside(path: Path) -> Iterator[Path]:
    """Yields a temporary name for `path`, and removes whatever has that name when the block ends."""
    temporary = temporary_name(path)
    try:
        yield temporary
    finally:
        remove(temporary)


@contextlib.contextmanager
def atomic_path(path: Path, *, remedy: str = "Choose another folder.") -> Iterator[Path]:
    """Yields a temporary name, and renames that file to `path` if the block succeeds."""
    with temporary_beside(path) as temporary, writing(path, remedy):
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        flush_to_disk(temporary)
        temporary.replace(path)


def foreign_file(path: Path) -> DataError:
    return DataError(
        f"{path}: it would be replaced, but this command did not write it. Move it, or choose another --out."
    )


def begins_with(path: Path, signature: bytes) -> bool:
    """Whether the start of the file matches the pattern by which a command knows its own output."""
    try:
        with path.open("rb") as file:
            return re.match(signature, file.read(1 << 16), re.DOTALL) is not None
    except OSError:
        return False


def check_replaceable(path: Path, signature: bytes) -> None:
    if os.path.lexists(path) and not begins_with(path, signature):
        raise foreign_file(path)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()


def is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def stale_temporaries(folder: Path) -> list[Path]:
    """The stale temporary files and folders in a folder: those whose writer has died."""
    return list(filter(_is_stale, folder.glob(".*.partial-*")))


def _is_stale(path: Path) -> bool:
    """A writer on another host cannot be looked up, so it counts as dead once its files have long been unchanged."""
    writer = re.fullmatch(r".*\.partial-(\w*)-(\d+)-.*", path.name, re.DOTALL)
    if not writer:
        return False
    if writer[1] == HOST:
        return not is_running(int(writer[2]))
    try:
        return all(time.time() - item.lstat().st_ctime > ABANDONED_SECONDS for item in (path, *path.rglob("*")))
    except OSError:
        return False


def place_of(set_aside: Path) -> Path:
    """The reverse of `set_aside_name`."""
    return set_aside.with_name(set_aside.name[1:].rpartition(".partial-")[0])


def put_back(set_aside: Path) -> None:
    """Undoes a replacement that ended between its two renames."""
    with contextlib.suppress(OSError):  # its replacement has arrived, or it is back already
        set_aside.rename(place_of(set_aside))


def remove_stale_temporaries(folder: Path) -> None:
    """Removes stale temporary files. A folder that was set aside is restored if its replacement never arrived."""
    for path in stale_temporaries(folder):
        if path.suffix == ".old" and path.is_dir():
            put_back(path)
            if not place_of(path).exists():
                continue
        remove(path)


def open_sockets() -> set[tuple[int, int]]:
    """The inode and the descriptor of each socket that this process has open."""
    found = set()
    for entry in Path("/dev/fd").glob("*"):
        with contextlib.suppress(OSError):
            status = os.fstat(int(entry.name))
            if stat.S_ISSOCK(status.st_mode):
                found.add((status.st_ino, int(entry.name)))
    return found
