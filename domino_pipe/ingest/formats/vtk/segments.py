"""A file that may have been cut into segments, read as one without joining it."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from domino_pipe.errors import DataError


class JoinedFile:
    """Nothing stays open between reads, so several threads may read at once."""

    def __init__(self, segments: Sequence[Path]) -> None:
        self.name = f"{segments[0].parent / ' + '.join(segment.name for segment in segments)}"
        self._paths = [segment.absolute() for segment in segments]
        *self._firsts, self.size = itertools.accumulate((path.stat().st_size for path in segments), initial=0)

    def read(self, start: int, length: int) -> bytes:
        """Fewer bytes, where the file ends."""
        chunks = []
        for path, first, end in zip(self._paths, self._firsts, [*self._firsts[1:], self.size], strict=True):
            low, high = max(start, first), min(start + length, end)
            if low < high:
                with path.open("rb", buffering=0) as file:
                    chunks.append(os.pread(file.fileno(), high - low, low - first))
                if len(chunks[-1]) < high - low:
                    raise DataError(f"{path}: it changed while it was read. Wait until it is written, and run again.")
        return b"".join(chunks)
