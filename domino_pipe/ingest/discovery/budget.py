"""The memory and the disk that raw cases will need, judged from their headers."""

import contextlib
import shutil
from collections.abc import Mapping

from domino_pipe.config.schema import Config, RawConfig
from domino_pipe.errors import DataError, log
from domino_pipe.ingest.discovery.layout import RawCase
from domino_pipe.ingest.formats.registry import WHOLE_BYTES_PER_CELL, format_of
from domino_pipe.runtime.distributed.launchers import detect_launch
from domino_pipe.runtime.memory import available_memory
from domino_pipe.runtime.quota import Quota
from domino_pipe.store.stores import WritableStore

# Bytes a cell, as benchmarks/large_files.py measures them, with a margin for polyhedra and for float64.
_MEMORY_PER_CELL = {"geometry": 300, "surface": 400, "volume": WHOLE_BYTES_PER_CELL, "streamed": 36}
_DISK_PER_CELL = {"geometry": 46, "surface": 88, "volume": 36, "streamed": 36}
_SHUFFLING_PER_CELL = 40
_CELLS_PER_WALL_CELL = 8


def _cell_counts(source: RawCase) -> dict[str, float]:
    """By role. A volume that will be read in chunks counts as "streamed" instead."""
    files = {role: source.files(role) for role in ("geometry", "surface", "volume")}
    counts = {role: format_of(paths[0]).cell_count(paths) if paths else 0.0 for role, paths in files.items()}
    if files["surface"] == files["volume"]:
        counts["surface"] //= _CELLS_PER_WALL_CELL
    is_streamed = counts["volume"] and format_of(files["volume"][0]).streams(files["volume"])
    return counts | ({"streamed": counts["volume"], "volume": 0} if is_streamed else {"streamed": 0})


def _cost(counts: dict[str, float], per_cell: Mapping[str, float]) -> float:
    return sum(count * per_cell[role] for role, count in counts.items())


def memory_needed(source: RawCase) -> int:
    return int(_cost(_cell_counts(source), _MEMORY_PER_CELL))


def memory_budget() -> Quota:
    """This rank's share of the free memory, from which cases reserve what they need."""
    return Quota(int(0.85 * available_memory()) // detect_launch().local_size)


def check_disk(sources: list[RawCase], config: Config, store: WritableStore) -> None:
    """Of the cases that are still to be stored. For a bucket, one at a time must fit into the scratch folder."""
    sizes, scratch = [0.0], 0.0
    for source in sources:
        with contextlib.suppress(DataError, OSError):  # the case itself will report its fault
            counts = _cell_counts(source)
            if _cost(counts, _MEMORY_PER_CELL) < available_memory():
                segments = [path for path in source.all_files() if path.suffix == ".part" and not counts["streamed"]]
                counts = {role: count * _share_kept(role, config.raw) for role, count in counts.items()}
                sizes.append(_cost(counts, _DISK_PER_CELL))
                shuffling = _SHUFFLING_PER_CELL * (counts["volume"] + counts["streamed"])
                scratch = max(scratch, shuffling, sum(path.stat().st_size for path in segments))
    needed = (max(sizes) if store.folder is None else sum(sizes)) + scratch
    existing = next(folder for folder in (store.scratch, *store.scratch.resolve().parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise DataError(
            f"{store.scratch}: the disk is too full: the new cases need about {needed / 1e9:.3g} GB of space, and "
            f"{free / 1e9:.3g} GB are free. Free some, or keep less with raw.volume_share=0.1 or raw.volume=null."
        )
    if needed:
        log.info(f"{store}: the new cases will take about {sum(sizes) / 1e9:.3g} GB.")


def _share_kept(role: str, raw: RawConfig) -> float:
    return (2 if raw.half_model else 1) * (raw.volume_share if role in ("volume", "streamed") else 1)
