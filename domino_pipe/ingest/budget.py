"""The memory and the disk that raw cases will need, judged from their headers."""

import contextlib
import shutil
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from domino_pipe.config.schema import Config
from domino_pipe.distributed.launchers import detect_launch
from domino_pipe.errors import DataError, log
from domino_pipe.ingest.formats.headers import estimate_cells
from domino_pipe.ingest.layout import RawCase
from domino_pipe.runtime.memory import available_memory

# Bytes a cell, as benchmarks/commands.py measures them, with a margin for polyhedra.
_MEMORY_PER_CELL = {"geometry": 300, "surface": 400, "volume": 200}
_DISK_PER_CELL = {"geometry": 46, "surface": 88, "volume": 36}
_CELLS_PER_WALL_CELL = 8


def _cell_counts(source: RawCase) -> dict[str, int]:
    counts = {role: estimate_cells(source.files(role)) for role in _MEMORY_PER_CELL}
    if source.files("surface") == source.files("volume"):
        counts["surface"] //= _CELLS_PER_WALL_CELL
    return counts


def _cost(counts: dict[str, int], per_cell: Mapping[str, float]) -> float:
    return sum(count * per_cell[role] for role, count in counts.items())


def memory_needed(source: RawCase) -> int:
    return int(_cost(_cell_counts(source), _MEMORY_PER_CELL))


class MemoryBudget:
    """Lets cases start only while their estimates fit together. One case may always run."""

    def __init__(self) -> None:
        self._total = self._free = int(0.85 * available_memory()) // detect_launch().local_size
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def reserved(self, size: int) -> Iterator[None]:
        size = min(size, self._total)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._changed:
                self._free += size
                self._changed.notify_all()


def check_disk(sources: list[RawCase], config: Config, store: Path) -> None:
    needed = joining = 0.0
    costs = _DISK_PER_CELL | {"volume": _DISK_PER_CELL["volume"] * config.raw.volume_share}
    for source in sources:
        with contextlib.suppress(DataError, OSError):  # the case itself will report its fault
            if (store / f"{source.name}.zarr").exists():
                continue
            counts = _cell_counts(source)
            if _cost(counts, _MEMORY_PER_CELL) < available_memory():
                needed += _cost(counts, costs)
                segments = [path for path in source.all_files() if path.suffix == ".part"]
                joining = max(joining, sum(path.stat().st_size for path in segments))
    needed = needed * (2 if config.raw.half_model else 1) + joining
    existing = next(folder for folder in (store, *store.resolve().parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise DataError(
            f"{store}: the disk is too full: the new cases need about {needed / 1e9:.3g} GB of space, and "
            f"{free / 1e9:.3g} GB are free. Free some, or keep less with raw.volume_share=0.1 or raw.volume=null."
        )
    if needed:
        log.info(f"{store}: the new cases will take about {needed / 1e9:.3g} GB.")
