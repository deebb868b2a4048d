"""Shuffles the rows of a point set once, in bounded memory, on the way into the store or the cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from domino_pipe.cases.case import CaseInfo
from domino_pipe.cases.moments import merged, moments_of
from domino_pipe.kernels.cpu.draws import permutation
from domino_pipe.kernels.sampling import random_key
from domino_pipe.runtime.profiling import profile
from domino_pipe.runtime.threads import parallel_ranges
from domino_pipe.store.external_shuffle import BLOCK_ROWS, MOST_THREADS, ExternalShuffle, NamedRows


class ArraySink(Protocol):
    """Where shuffled rows go. Threads write blocks at the same time, in any order."""

    folder: Path
    arrays: dict[str, Any]  # what was declared, to read once it is written

    def declare(self, name: str, shape: tuple[int, ...], dtype: Any) -> None: ...

    def write(self, name: str, first_row: int, rows: np.ndarray) -> None: ...


@profile
def write_shuffled(sink: ArraySink, part: str, arrays: dict[str, Any], info: CaseInfo, seed: int = 0) -> None:
    """Writes one part's arrays of 4-byte items in one random order, with source row numbers and moments.

    Arrays that are not in memory are read once, a block at a time, and go through an external shuffle.
    """
    count, numbers = len(arrays[f"{part}_mesh_centers"]), f"{part}_source_rows"
    key = random_key(seed, part)
    like = {numbers: np.empty(0, np.int32)} | arrays
    for name, array in like.items():
        sink.declare(name, (count, *array.shape[1:]), array.dtype)
    moments: dict[str, dict[int, Any]] = {
        name: {} for name in (f"{part}_mesh_centers", f"{part}_fields") if name in like
    }

    def write(start: int, block: NamedRows) -> None:
        for name, rows in block.items():
            sink.write(name, start, rows)
        for name, found in moments.items():
            found[start] = moments_of(block[name])

    def gather(start: int, stop: int) -> None:
        picks = permutation(count, start, stop, key)
        rows = {name: array.take(picks, axis=0) for name, array in arrays.items()}
        write(start, {numbers: picks.astype(np.int32)} | rows)

    def scatter(start: int, stop: int) -> None:
        rows = {name: array[start:stop] for name, array in arrays.items()}
        shuffle.add(permutation(count, start, stop, key), {numbers: np.arange(start, stop, dtype=np.int32)} | rows)

    # The two ways give inverse orders. A case's fingerprint depends on its order, so neither can replace the other.
    if count <= BLOCK_ROWS or all(isinstance(array, np.ndarray) for array in arrays.values()):
        arrays = {name: np.ascontiguousarray(array[:]) for name, array in arrays.items()}
        _each_block(count, gather)
    else:
        with ExternalShuffle(count, like, sink.folder) as shuffle:
            _each_block(count, scatter)
            _each_block(count, lambda start, _: write(start, shuffle.take(start // BLOCK_ROWS)))
    info.moments |= {name: merged(found[start] for start in sorted(found)) for name, found in moments.items()}


def _each_block(count: int, work: Callable[[int, int], object]) -> None:
    parallel_ranges(work, count, BLOCK_ROWS, MOST_THREADS)
