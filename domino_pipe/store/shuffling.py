"""Shuffles the rows of a point set once, in bounded memory, on the way into the store or the cache."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from domino_pipe.cases.case import CaseInfo
from domino_pipe.cases.moments import merged, moments_of
from domino_pipe.kernels.cpu.draws import permutation
from domino_pipe.kernels.cpu.gather import scatter_columns, take_rows
from domino_pipe.kernels.cpu.jit import kernel
from domino_pipe.kernels.sampling import random_key
from domino_pipe.runtime.profiling import profile

PIECE_ROWS = 1 << 19  # a multiple of every chunk length
Piece = dict[str, np.ndarray]


class ArraySink(Protocol):
    """Where shuffled rows go."""

    folder: Path

    def declare(self, name: str, shape: tuple[int, ...], dtype: Any) -> None: ...

    def write(self, name: str, first_row: int, rows: np.ndarray) -> None: ...


@profile
def write_shuffled(sink: ArraySink, part: str, arrays: dict[str, Any], info: CaseInfo, seed: int = 0) -> None:
    """Writes one part's arrays of 4-byte items in one random order, with source row numbers and moments.

    Arrays that are not in memory are read once, in order, and dealt out through a scratch file.
    """
    count, numbers = len(arrays[f"{part}_mesh_centers"]), f"{part}_source_rows"
    key = random_key(seed, part)
    for name, array in arrays.items():
        sink.declare(name, array.shape, array.dtype)
    if numbers not in arrays:
        sink.declare(numbers, (count,), np.int32)
    if count <= PIECE_ROWS or all(isinstance(array, np.ndarray) for array in arrays.values()):
        pieces = _gathered(
            {name: np.ascontiguousarray(array[:]) for name, array in arrays.items()}, count, key, numbers
        )
    else:
        pieces = _dealt(arrays, count, key, numbers, sink.folder)
    moments: dict[str, list[Any]] = {name: [] for name in (f"{part}_mesh_centers", f"{part}_fields") if name in arrays}
    for start, piece in zip(range(0, count, PIECE_ROWS), pieces, strict=True):
        for name, rows in piece.items():
            sink.write(name, start, rows)
        for name, found in moments.items():
            found.append(moments_of(piece[name]))
    info.moments |= {name: merged(found) for name, found in moments.items()}


def _gathered(arrays: Piece, count: int, key: int, numbers: str) -> Iterator[Piece]:
    for start in range(0, count, PIECE_ROWS):
        picks = permutation(count, start, min(start + PIECE_ROWS, count), key)
        yield {numbers: picks.astype(np.int32)} | {name: take_rows(array, picks) for name, array in arrays.items()}


def _dealt(arrays: dict[str, Any], count: int, key: int, numbers: str, folder: Path) -> Iterator[Piece]:
    """Each row goes to the region of the piece where it will end up; then each piece is put in order."""
    layout = {numbers: ((), np.dtype(np.int32))} | {
        name: (array.shape[1:], array.dtype) for name, array in arrays.items()
    }
    edges = np.cumsum([1, *(np.prod(shape, dtype=int) for shape, _ in layout.values())])  # word 0: the destination
    columns = {name: slice(edges[i], edges[i + 1]) for i, name in enumerate(layout)}
    width, filled = int(edges[-1]), list(range(0, count, PIECE_ROWS))
    with tempfile.TemporaryFile(dir=folder) as scratch:
        for start in range(0, count, PIECE_ROWS):
            stop = min(start + PIECE_ROWS, count)
            destinations = permutation(count, start, stop, key)
            places, sizes = _group_by_piece(destinations, PIECE_ROWS, len(filled))
            records = np.empty((stop - start, width), np.int32)
            scatter_columns(destinations.astype(np.int32)[:, None], places, records, 0)
            for name in layout:
                rows = arrays[name][start:stop] if name in arrays else np.arange(start, stop, dtype=np.int32)
                scatter_columns(
                    np.array(rows, order="C").view(np.int32).reshape(stop - start, -1),
                    places,
                    records,
                    columns[name].start,
                )
            for target, group in enumerate(np.split(records, np.cumsum(sizes)[:-1])):
                scratch.seek(4 * width * filled[target])
                scratch.write(group.reshape(-1).data)
                filled[target] += len(group)
        scratch.flush()
        for start in range(0, count, PIECE_ROWS):
            records = np.empty((min(PIECE_ROWS, count - start), width), np.int32)
            os.preadv(scratch.fileno(), [records.data], 4 * width * start)
            order = np.empty(len(records), np.int64)
            order[records[:, 0] - start] = np.arange(len(records))
            records = take_rows(records, order)
            yield {
                name: np.ascontiguousarray(records[:, columns[name]]).view(dtype).reshape(len(records), *shape)
                for name, (shape, dtype) in layout.items()
            }


@kernel
def _group_by_piece(destinations: np.ndarray, piece_rows: int, pieces: int) -> tuple[np.ndarray, np.ndarray]:
    places, sizes = destinations // piece_rows, np.zeros(pieces, np.int64)
    for piece in places:
        sizes[piece] += 1
    starts = np.zeros(pieces, np.int64)
    for piece in range(1, pieces):
        starts[piece] = starts[piece - 1] + sizes[piece - 1]
    for i in range(len(places)):
        piece = places[i]
        places[i] = starts[piece]
        starts[piece] += 1
    return places, sizes
