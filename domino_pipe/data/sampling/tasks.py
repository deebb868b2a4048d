"""The tasks of a sample, each of which fills some of its arrays.

The compiled call of `kernels/cpu/batches.py` does a task whose rows lie whole in local files. Otherwise the task's own
`fill` gives the same bits: it reads from a bucket or from memory, makes what the cache lacks, and names any damage.
"""

import itertools
import math
import os
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.data.cache.entries import Entry
from domino_pipe.data.cache.table import Columns, Source, Table, first_places
from domino_pipe.kernels.cpu import batches
from domino_pipe.kernels.cpu.chunk_files import CAN_READ, UNPINNED
from domino_pipe.kernels.cpu.gather import gather_columns
from domino_pipe.kernels.cpu.systematic import picked_rows
from domino_pipe.kernels.sampling import random_key
from domino_pipe.runtime.buffers import empty
from domino_pipe.runtime.threads import parallel_each
from domino_pipe.store.chunks import ChunkedArray, Span, read_into
from domino_pipe.store.local import LocalFile

_SCRATCH_FLOATS = 1 << 22


class Shard(NamedTuple):
    """One of `total` shares of a sample's points."""

    number: int
    total: int

    def rows_of(self, count: int) -> Span:
        """As `torch.chunk` and a DTensor divide them: only the last shares may be shorter."""
        size = -(-count // self.total)
        return min(self.number * size, count), min((self.number + 1) * size, count)


WHOLE = Shard(0, 1)


class ArraySpec(NamedTuple):
    key: str
    shape: tuple[int, ...]  # of one sample
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Task:
    """`record` is its TASK for the compiled call, and `outputs` are the arrays that it fills."""

    outputs: list[ArraySpec]

    def __init__(self) -> None:
        self.record = np.zeros((), batches.TASK)
        self._referred_to: list[np.ndarray] = []

    def fill(self, key: int, outputs: Sequence[np.ndarray]) -> None:
        raise NotImplementedError

    def _address(self, array: np.ndarray) -> int:
        self._referred_to.append(array)
        return array.ctypes.data

    def _set(self, **fields: Any) -> None:
        for name, value in fields.items():
            self.record[name] = value

    def _read_from(self, arrays: Sequence[ChunkedArray], uses: Sequence[tuple[int, int, bool]] = ()) -> None:
        """The first arrays are sources. `uses` has the address and count of each one's segments, and `is_cropped`."""
        files = np.zeros(len(arrays), batches.SOURCE)
        for place, array in enumerate(arrays):
            assert isinstance(array.file, LocalFile)
            path = self._address(np.frombuffer(os.fsencode(array.file.path) + b"\0", np.uint8))
            layout = array.offset, len(array), array.chunk_rows, array.chunk_bytes // array.chunk_rows
            use = uses[place] if place < len(uses) else (0, 0, False)
            files[place] = path, *(array.file.pin or (0, UNPINNED, 0, 0)), *layout, *use
        self._set(files=self._address(files), file_count=len(files), source_count=len(uses))


class ArrayTask(Task):
    """Copies an array, on disk or in memory. Under its `name`, if it has one, it may stay on a GPU."""

    def __init__(self, key: str, array: Any, name: Hashable, shape: tuple[int, ...] | None = None) -> None:
        super().__init__()
        self.array, self.name = array, name
        self.outputs = [ArraySpec(key, array.shape if shape is None else shape, array.dtype)]
        if isinstance(array, np.ndarray):
            self._set(kind=batches.COPY, constant=self._address(np.ascontiguousarray(array)))
        elif _is_readable(array) and len(array) % array.chunk_rows == 0:
            self._set(kind=batches.WHOLE_FILE)
            self._read_from([array])

    def fill(self, key: int, outputs: Sequence[np.ndarray]) -> None:
        read_into(self.array, outputs[0].reshape(self.array.shape))


class PointsTask(Task):
    """Draws the points of a surface, a volume or a geometry. Its last output is their mask.

    Attributes:
        window: Those of the sample's picks that the shard takes.
        rows: Their number, with the padding.
    """

    def __init__(self, table: Table, kind: str, points: int | None, shard: Shard = WHOLE) -> None:
        super().__init__()
        self.table, self.kind, self.law = table, kind, table.law(table.picks(points))
        first, last = shard.rows_of(points or table.drawable)
        self.window, self.rows = (min(first, self.law.picks), min(last, self.law.picks)), last - first
        self.outputs = point_specs(table, kind, self.rows)
        self._salt = random_key(kind)
        self._set(classes=self._address(self.law.classes), class_count=len(self.law.classes), salt=self._salt)
        self._set(picks=self.law.picks, block_rows=self.law.block_rows)
        self._set(first=self.window[0], last=self.window[1], rows=self.rows)
        if table.area_column is not None:
            self._set(area_column=table.area_column)
            self._compile(batches.BY_AREA, table.sources(), [self.law.sums])
        elif table.crop:
            self._set(block_rows=table.crop.block_rows, box=table.crop.box, has_box=True)
            self._compile(batches.EQUAL_CHANCES, table.sources(), [table.crop.marks])
        else:
            self._compile(batches.EQUAL_CHANCES, table.sources(), [])

    def runs(self, key: int) -> np.ndarray:
        return self.law.runs(key ^ self._salt, self.window)

    def in_order(self, key: int, picks: np.ndarray) -> np.ndarray:
        return self.law.in_order(key ^ self._salt, self.window, picks)

    def prefetch(self, key: int) -> None:
        self.table.prefetch(spans_of(self.runs(key)))

    def fill(self, key: int, outputs: Sequence[np.ndarray]) -> None:
        runs, table = self.runs(key), self.table
        spans = spans_of(runs)
        rows = table.read(spans) if spans else np.empty((0, table.width), np.float32)
        starts = np.array(first_places(spans))
        values = np.require(rows, requirements=["C", "W"]).reshape(-1)
        picks = picked_rows(values, table.width, table.area_column or 0, runs, starts)
        fill_points(table, rows, self.in_order(key, picks), outputs)

    def _compile(self, kind: int, sources: list[Source], others: list[Any]) -> None:
        """Leaves the task to Python, unless all those arrays lie in files that the compiled call can read."""
        arrays = [*(source.array for source in sources), *others]
        if all(map(_is_readable, arrays)) and all(source.array.dtype in (np.float32, np.int32) for source in sources):
            self._set(kind=kind)
            self._read_from(arrays, list(map(self._use_of, sources)))

    def _use_of(self, source: Source) -> tuple[int, int, bool]:
        segments = self.table.plan.segments(source.columns)
        return self._address(segments), len(segments), source.is_cropped


class FinishedTask(PointsTask):
    """Reads a sample without padding from finished rows, or from the table's own files if those are lost."""

    def __init__(self, table: Table, kind: str, points: int | None, shard: Shard, finished: Entry) -> None:
        super().__init__(table, kind, points, shard)
        self._from_the_table = Program([PointsTask(table, kind, points, shard)])
        if self.window[1] - self.window[0] == self.rows:
            self._compile(batches.FINISHED_ROWS, [], list(finished.arrays.values()))

    def fill(self, key: int, outputs: Sequence[np.ndarray]) -> None:
        run_programs([self._from_the_table], [key], outputs)


class Program:
    """The tasks of one case's samples. Cases with equal `outputs` can share a batch's arrays."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = tasks
        self.outputs = tuple(spec for task in tasks for spec in task.outputs)
        self.sizes = np.array([spec.nbytes for spec in self.outputs], np.int64)
        self._records = np.array([task.record for task in tasks], batches.TASK)
        self._records["outputs"] = [len(task.outputs) for task in tasks]
        self._records["first_output"] = np.cumsum(self._records["outputs"]) - self._records["outputs"]
        self.address = self._records.ctypes.data

    def outputs_of(self, task: int) -> slice:
        first = int(self._records["first_output"][task])
        return slice(first, first + len(self.tasks[task].outputs))


def run_programs(programs: Sequence[Program], keys: Sequence[int], arrays: Sequence[np.ndarray]) -> None:
    """Fills contiguous arrays, one for each output, in which the samples follow each other."""
    first = programs[0]
    if CAN_READ:  # elsewhere it would not even compile
        tasks = np.array([program.address for program in programs], np.int64)
        addresses = np.array([array.__array_interface__["data"][0] for array in arrays], np.int64)
        layout = len(first.tasks), addresses, first.sizes
        left = batches.fill_batch(tasks, np.array(keys, np.uint64), *layout, empty((_SCRATCH_FLOATS,))).tolist()
    else:
        left = list(itertools.product(range(len(programs)), range(len(first.tasks))))

    def in_python(sample: int, task: int) -> None:
        own = first.outputs_of(task)
        pairs = zip(arrays[own], first.outputs[own], strict=True)
        outputs = [array.reshape(len(programs), *spec.shape)[sample, ...] for array, spec in pairs]
        programs[sample].tasks[task].fill(keys[sample], outputs)

    parallel_each(lambda pair: in_python(*pair), left)


def point_specs(table: Columns, kind: str, rows: int) -> list[ArraySpec]:
    specs = [ArraySpec(output.name, (rows, *output.shape), output.dtype) for output in table.plan.outputs]
    return [*specs, ArraySpec(f"{kind}_mask", (rows,), np.dtype(bool))]


def fill_points(table: Columns, rows: np.ndarray, picks: np.ndarray, outputs: Sequence[np.ndarray]) -> None:
    """Fills the arrays of `point_specs` with those picks among some of the table's rows."""
    *arrays, mask = outputs
    gather_columns(table.segments, rows, picks, arrays)
    mask[: len(picks)], mask[len(picks) :] = True, False


def spans_of(runs: np.ndarray) -> list[Span]:
    return runs[["start", "stop"]].tolist()


def _is_readable(array: Any) -> bool:
    """By the compiled call."""
    is_local = isinstance(array, ChunkedArray) and isinstance(array.file, LocalFile)
    return CAN_READ and is_local and array.chunk_bytes % 4 == 0
