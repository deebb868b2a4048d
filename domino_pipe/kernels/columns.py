"""Describes how the columns of a table become a set of named, scaled and padded arrays."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.kernels.cpu.gather import SEGMENT
from domino_pipe.kernels.cpu.simd import SHORT_LANES


class Output(NamedTuple):
    """One array: `(table[:, columns] - shift) * scale` on real rows, and `padding` after them.

    The bits of an integer column are those of an int32, and are copied as they are.
    """

    name: str
    shape: tuple[int, ...]  # of one row
    columns: Sequence[int]
    shift: Any = 0.0
    scale: Any = 1.0
    padding: Any = 0.0
    is_integer: bool = False

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int32 if self.is_integer else np.float32)


class ColumnPlan:
    """`layout` and `affine` are for a GPU, where the outputs lie one after another in a flat buffer."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        self.outputs = tuple(outputs)
        layout: list[tuple[int, int, int, bool]] = []
        affine = []
        for output in outputs:
            width, first = len(output.columns), len(layout)
            layout += [(column, first, width, output.is_integer) for column in output.columns]
            terms = np.float32(output.shift), np.float32(output.scale), output.dtype.type(output.padding).view("f4")
            affine.append(np.stack([np.broadcast_to(term, output.shape).reshape(-1) for term in terms], axis=1))
        self.layout = np.array(layout, np.int32)  # (C, 4): table column; its output's first column, width and kind
        self.affine = np.concatenate(affine).astype(np.float32)  # (C, 3): shift, scale, padding

    def segments(self, columns: Sequence[int]) -> np.ndarray:
        """For the CPU: what to take from an array whose column i is the table's columns[i], in runs of one vector."""
        own = {column: place for place, column in enumerate(columns)}
        runs: list[list[int]] = []
        for number, output in enumerate(self.outputs):
            for within, column in enumerate(output.columns):
                if column not in own:
                    continue
                start, length, former, _, at = runs[-1] if runs else [-1] * 5
                if length < SHORT_LANES and (former, start + length, at + length) == (number, own[column], within):
                    runs[-1][1] += 1
                else:
                    runs.append([own[column], 1, number, len(output.columns), within])
        firsts = np.cumsum([0, *(len(output.columns) for output in self.outputs)])
        terms = np.pad(self.affine, ((0, SHORT_LANES), (0, 0)))
        records = [(*run, self.outputs[run[2]].is_integer) for run in runs]
        return np.array([(*own, *terms[firsts[own[2]] + own[4] :][:SHORT_LANES].T) for own in records], SEGMENT)

    def split(self, flat: Any, rows: int) -> Iterator[tuple[str, Any]]:
        """Each output, as a view (rows, *shape) of the flat buffer."""
        start = 0
        for output in self.outputs:
            stop = start + rows * math.prod(output.shape)
            yield output.name, flat[start:stop].view(output.dtype).reshape(rows, *output.shape)
            start = stop
