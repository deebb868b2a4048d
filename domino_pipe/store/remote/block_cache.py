"""The block cache: bytes from a bucket, in a local folder of bounded size. The least recently used go first."""

import contextlib
import os
import re
import time
from pathlib import Path

from domino_pipe.runtime.files import remove, remove_stale_temporaries, temporary_beside

FOLDER = "fetched"
BLOCK_NAME = re.compile(r"([0-9a-f]{24})-[0-9a-f]{16}-([0-9]+|verified-[0-9a-f]{16})")
_SLACK = 0.1  # of the limit: a process writes this much between two checks of the folder's size


class BlockCache:
    """Threads and jobs may share the folder. If it cannot be written, nothing is kept."""

    def __init__(self, cache: Path, limit_bytes: float) -> None:
        self._folder, self._limit = cache / FOLDER, limit_bytes
        self._room = 0.0  # what may be written before the folder's size is checked again

    def has(self, name: str) -> bool:
        return (self._folder / name).exists()

    def read(self, name: str) -> bytes:
        """Empty if it is absent. The caller checks the content."""
        note_use(self._folder / name)
        try:
            return (self._folder / name).read_bytes()
        except OSError:
            return b""

    def write(self, name: str, content: bytes) -> None:
        if 2 * len(content) > self._limit:
            return
        # There is no fsync, since a torn block fails its checksum.
        with contextlib.suppress(OSError), temporary_beside(self._folder / name) as temporary:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._room -= len(content)
            if self._room <= 0:
                self._room = _SLACK * self._limit
                self._trim((1 - 2 * _SLACK) * self._limit - len(content))
            temporary.write_bytes(content)
            temporary.replace(self._folder / name)

    def _trim(self, most_bytes: float) -> None:
        remove_stale_temporaries(self._folder)
        blocks = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                if BLOCK_NAME.fullmatch(entry.name) and entry.stat().st_size:
                    blocks.append((last_use(entry.stat()), entry.stat().st_size, entry.path))
        total = 0
        for _, size, path in sorted(blocks, reverse=True):
            total += size
            if total > most_bytes:
                remove(Path(path))


def note_use(path: Path) -> None:
    """Many disks keep no time of access by themselves."""
    with contextlib.suppress(OSError):  # it is absent, or another user's
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))


def last_use(status: os.stat_result) -> int:
    return max(status.st_atime_ns, status.st_mtime_ns)
