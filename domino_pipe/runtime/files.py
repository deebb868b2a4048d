"""Writes that appear whole or not at all."""

import contextlib
import errno
import glob
import json
import os
import re
import shutil
import socket
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from domino_pipe.errors import DataError

HOST = re.sub(r"\W", "_", socket.gethostname())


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
    return path.with_name(f".{path.name}.partial-{HOST}-{os.getpid()}-{uuid.uuid4().hex[:8]}{path.suffix}")


@contextlib.contextmanager
def atomic_path(path: Path, *, durable: bool = True, remedy: str = "Choose another folder.") -> Iterator[Path]:
    """Yields a temporary name, and renames that file to `path` if the block succeeds."""
    temporary = temporary_name(path)
    try:
        with writing(path, remedy):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            if durable:
                flush_to_disk(temporary)
            temporary.replace(path)
    finally:
        remove(temporary)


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
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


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


def abandoned(folder: Path, ending: str = "*") -> list[Path]:
    """What dead writers on this host left."""
    writers = {path: re.search(r"\.partial-(\w*)-(\d+)-", path.name) for path in folder.glob(f".*.partial-{ending}")}
    return [path for path, writer in writers.items() if writer and writer[1] == HOST and not is_running(int(writer[2]))]


def sweep(folder: Path, finished: str | None = None) -> None:
    """Removes what was abandoned, or with `finished`, any writer's leftovers of that one name."""
    for path in folder.glob(f".{glob.escape(finished)}.partial-*") if finished else abandoned(folder):
        remove(path)
