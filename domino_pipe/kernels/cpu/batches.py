"""Fills a whole batch in one call that leaves the GIL free: it draws, reads, checks, scales and pads.

A sample is a list of tasks, each of which fills some of its arrays. Tasks point to their tables by address, so the
caller must keep those alive. Rows pass through in pieces that stay in the processor's cache.
"""

from typing import Any

import numpy as np

from domino_pipe.kernels.cpu.chunk_files import FILE_FIELDS, announce, chunked_rows, close_file, open_file, read_rows
from domino_pipe.kernels.cpu.gather import SEGMENT, gather_rows, pad_rows, rows_inside
from domino_pipe.kernels.cpu.jit import helper, kernel
from domino_pipe.kernels.cpu.simd import array_at
from domino_pipe.kernels.cpu.systematic import CLASS, draw_runs, pick_from_run, sample_order

# The kinds of task. One that is left to Python counts as failed.
LEFT_TO_PYTHON, COPY, WHOLE_FILE, FINISHED_ROWS, EQUAL_CHANCES, BY_AREA = range(6)
# A file with some of a table's columns. If the table is cropped to a box, the file may hold all rows or only those.
SOURCE = np.dtype([*FILE_FIELDS, ("segments", "i8"), ("segment_count", "i8"), ("is_cropped", "i8")])
# After its `source_count` sources, a task may have one more file as its index. That holds the measure before each block
# of rows, or for a cropped table, the row of the first source at which each block begins. Of a sample's `picks`, the
# task takes those from `first` to `last`, and pads them to `rows`.
TASK = np.dtype(
    [(name, "i8") for name in ("kind", "first_output", "outputs", "constant", "files", "file_count", "source_count")]
    + [(name, "i8") for name in ("classes", "class_count", "block_rows", "picks", "first", "last", "rows")]
    + [("area_column", "i8"), ("salt", "u8"), ("has_box", "i8"), ("box", "f4", (2, 3))]
)
_PIECE_ROWS = 2048  # three times as many are read at once
_WINDOW_PICKS = 1 << 18  # of a sample by area, which are read and mixed at once


@kernel
def fill_batch(samples: Any, keys: Any, task_count: int, addresses: Any, sizes: Any, scratch: Any) -> np.ndarray:
    """Gives the pairs (sample, task) that failed, as (N, 2).

    Args:
        samples: For each sample, the address of its tasks.
        keys: Each sample's random key.
        task_count: The tasks of a sample.
        addresses: Where each array of the batch begins.
        sizes: The bytes that one sample has in each of those arrays.
        scratch: Float32 memory that holds a piece of rows, unless that is too large.
    """
    failed, failures = np.empty((len(samples) * task_count, 2), np.int64), 0
    targets = np.empty_like(addresses)
    for sample in range(len(samples)):
        for output in range(len(targets)):
            targets[output] = addresses[output] + sample * sizes[output]
        tasks = array_at(samples[sample], task_count, TASK)
        for place in range(task_count):
            task = tasks[place]
            own = targets[task.first_output : task.first_output + task.outputs]
            if task.kind == COPY:
                size = sizes[task.first_output]
                _copy(array_at(task.constant, size, np.uint8), array_at(own[0], size, np.uint8))
            elif task.kind == LEFT_TO_PYTHON or not _fill_from_files(task, keys[sample] ^ task.salt, own, scratch):
                failed[failures, 0], failed[failures, 1] = sample, place
                failures += 1
    return failed[:failures]


@helper
def _copy(source: Any, target: Any) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@kernel
def _fill_from_files(task: Any, key: Any, targets: Any, scratch: Any) -> bool:
    files = array_at(task.files, task.file_count, SOURCE)
    descriptors, is_done = np.empty(len(files), np.int64), True
    for place in range(len(files)):
        descriptors[place] = open_file(files[place])
        is_done &= descriptors[place] >= 0
    if is_done and task.kind == WHOLE_FILE:
        is_done = read_rows(descriptors[0], files[0], np.int64(0), files[0].rows, targets[0])
    elif is_done and task.kind == FINISHED_ROWS:
        is_done = _fill_finished(task, files, descriptors, key, targets, scratch)
    elif is_done and task.kind == BY_AREA:
        is_done = _fill_by_area(task, files, descriptors, key, targets, scratch)
    elif is_done:
        is_done = _fill_in_order(task, files, descriptors, key, targets, scratch)
    for descriptor in descriptors:
        close_file(descriptor)
    if task.kind != WHOLE_FILE:
        _pad(task, files, targets)
    return is_done


@helper
def _pad(task: Any, files: Any, targets: Any) -> None:
    """The last target is the mask."""
    mask, picks = array_at(targets[-1], task.rows, np.bool_), task.last - task.first
    for place in range(task.source_count):
        file = files[place]
        pad_rows(array_at(file.segments, file.segment_count, SEGMENT), targets, picks, task.rows)
    for row in range(len(mask)):
        mask[row] = row < picks


@kernel
def _fill_by_area(task: Any, files: Any, descriptors: Any, key: Any, targets: Any, scratch: Any) -> bool:
    """One window at a time: its runs are read side by side, and its picks are mixed."""
    table, index, width = files[0], files[1], files[0].row_bytes // 4
    sums = np.empty(index.rows, np.int64)
    if not read_rows(descriptors[1], index, np.int64(0), index.rows, _address(sums)):
        return False
    classes = array_at(task.classes, task.class_count, CLASS)
    for first in range(task.first, task.last, _WINDOW_PICKS):
        last, rows = min(first + _WINDOW_PICKS, task.last), 0
        runs = draw_runs(classes, sums, task.block_rows, task.picks, key, first, last)
        for run in runs:
            announce(descriptors[0], table, run.start, run.stop)
            rows += chunked_rows(table, run.start, run.stop)
        values, picks = _room(scratch, rows * width), np.empty(last - first, np.int32)
        row = found = 0
        for run in runs:  # each is picked from while it is in the processor's cache, and a cold disk fetches the next
            if not read_rows(descriptors[0], table, run.start, run.stop, _address(values) + row * table.row_bytes):
                return False
            own = picks[found : found + run.picks]
            pick_from_run(values, width, task.area_column, run, row + run.start % table.chunk_rows, own)
            row, found = row + chunked_rows(table, run.start, run.stop), found + run.picks
        _gather(table, values, sample_order(classes, task.picks, key, first, last, picks), targets, first - task.first)
    return True


@kernel
def _fill_finished(task: Any, files: Any, descriptors: Any, key: Any, targets: Any, scratch: Any) -> bool:
    """Each output has a source of its own. Only the chunks at the ends of a run pass through `scratch`."""
    runs = _equal_runs(task, key)
    for place in range(len(files)):
        for run in runs:
            announce(descriptors[place], files[place], run.start, run.stop)
    for place in range(len(files)):
        file, target, size = files[place], targets[place], files[place].chunk_rows
        chunk = _room(scratch, size * file.row_bytes // 4)
        for run in runs:
            start = run.start
            while start < run.stop:
                is_whole = start % size == 0 and run.stop - start >= size
                stop = run.stop - run.stop % size if is_whole else min(start - start % size + size, run.stop)
                if not read_rows(descriptors[place], file, start, stop, target if is_whole else _address(chunk)):
                    return False
                if not is_whole:
                    own = chunk[start % size * file.row_bytes // 4 :]
                    _copy(own.view(np.uint8), array_at(target, (stop - start) * file.row_bytes, np.uint8))
                target, start = target + (stop - start) * file.row_bytes, stop
    return True


@kernel
def _fill_in_order(task: Any, files: Any, descriptors: Any, key: Any, targets: Any, scratch: Any) -> bool:
    """For rows that are equally likely, and so follow each other in the sample as they do in the table."""
    runs = _equal_runs(task, key)
    has_box, size = task.has_box != 0, files[0].chunk_rows
    piece_rows, filled = min(3 * size * max(_PIECE_ROWS // size, 1), files[0].rows), np.int64(0)
    counting = np.empty(min(piece_rows, task.picks), np.int32)
    for i in range(len(counting)):
        counting[i] = i
    for run in runs:
        start, end, skipped = run.start, run.stop, 0  # in the rows of the first source
        if has_box:
            start = _mark(descriptors[-1], files[-1], run.start // task.block_rows)
            end = _mark(descriptors[-1], files[-1], -(-run.stop // task.block_rows))
            skipped = run.start % task.block_rows
        if start < 0 or end < 0:
            return False
        for place in range(task.source_count):
            low, high = (run.start, run.stop) if files[place].is_cropped else (start, end)
            announce(descriptors[place], files[place], low, high)
        row = run.start  # of the table
        while row < run.stop and start < end:
            stop = min(start - start % size + piece_rows, end)
            picks = counting[: stop - start]
            for place in range(task.source_count):
                file, width = files[place], files[place].row_bytes // 4
                low, high = (row, row + len(picks)) if file.is_cropped else (start, stop)
                values = _room(scratch, chunked_rows(file, low, high) * width)
                if not read_rows(descriptors[place], file, low, high, _address(values)):
                    return False
                values = values[low % file.chunk_rows * width :]
                if has_box and place == 0:
                    inside = rows_inside(array_at(_address(values), (stop - start, 3), np.float32), task.box)
                    picks, skipped = inside[skipped:][: run.stop - row], max(skipped - len(inside), 0)
                own = counting[: len(picks)] if file.is_cropped else picks
                _gather(file, values, own, targets, filled)
            start, row, filled = stop, row + len(picks), filled + len(picks)
    return filled == task.last - task.first


@kernel
def _equal_runs(task: Any, key: Any) -> np.ndarray:
    one_class, no_sums = array_at(task.classes, 1, CLASS), np.empty(0, np.int64)
    return draw_runs(one_class, no_sums, task.block_rows, task.picks, key, task.first, task.last)


@kernel
def _mark(descriptor: int, marks: Any, block: int) -> int:
    """Entry `block` of an int32 file, or -1 if it cannot be read."""
    chunk = np.empty(marks.chunk_rows, np.int32)
    return chunk[block % len(chunk)] if read_rows(descriptor, marks, block, block + 1, _address(chunk)) else -1


@kernel
def _room(scratch: Any, floats: int) -> np.ndarray:
    return scratch[:floats] if floats <= len(scratch) else np.empty(floats, np.float32)


@helper
def _gather(file: Any, values: Any, picks: Any, targets: Any, first_row: int) -> None:
    segments = array_at(file.segments, file.segment_count, SEGMENT)
    gather_rows(values, file.row_bytes // 4, picks, segments, targets, first_row)


@helper
def _address(array: Any) -> Any:
    return np.int64(array.ctypes.data)
