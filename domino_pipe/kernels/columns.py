"""Describes how the columns of a table become a set of named, scaled and padded arrays."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

_LANES = 8


class Output(NamedTuple):
    """One array: `(table[:, columns] - shift) * scale` on real rows, and `padding` after them."""

    name: str
    shape: tuple[int, ...]  # of one row
    columns: Sequence[int]
    shift: Any = 0.0
    scale: Any = 1.0
    padding: Any = 0.0


class ColumnPlan:
    """The outputs lie one after another in a flat buffer, so that one kernel call fills them all."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        self.outputs = tuple(outputs)
        layout: list[tuple[int, int, int]] = []
        affine = []
        for output in outputs:
            width, first = len(output.columns), len(layout)
            layout += [(column, first, width) for column in output.columns]
            terms = (output.shift, output.scale, output.padding)
            affine.append(np.stack([np.broadcast_to(term, output.shape).reshape(-1) for term in terms], axis=1))
        self.layout = np.array(layout, np.int32)  # (C, 3): table column; its output's first column and width
        self.affine = np.concatenate(affine).astype(np.float32)  # (C, 3): shift, scale, padding
        self._segments: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}

    def segments(self, first_column: int, width: int) -> tuple[np.ndarray, np.ndarray]:
        """Those of the table's columns as runs that a vector can move, and each run's shift and scale (S, 2, 8).

        A run (S, 5) is its table column, its length, its output's first column and width, and its place in that.
        """
        if (first_column, width) not in self._segments:
            runs: list[list[int]] = []
            for place, (column, first, output_width) in enumerate(self.layout.tolist()):
                column -= first_column
                if not 0 <= column < width:
                    continue
                if runs and runs[-1][2] == first and runs[-1][0] + runs[-1][1] == column and runs[-1][1] < _LANES:
                    runs[-1][1] += 1
                else:
                    runs.append([column, 1, first, output_width, place - first])
            terms = np.zeros((len(runs), 2, _LANES), np.float32)
            for own, (_, length, first, _, within) in zip(terms, runs, strict=True):
                own[:, :length] = self.affine[first + within :][:length, :2].T
            self._segments[first_column, width] = np.array(runs, np.int64).reshape(-1, 5), terms
        return self._segments[first_column, width]

    def split(self, flat: Any, rows: int) -> Iterator[tuple[str, Any]]:
        """Each output, as a view (rows, *shape) of the flat buffer."""
        start = 0
        for output in self.outputs:
            stop = start + rows * math.prod(output.shape)
            yield output.name, flat[start:stop].reshape(rows, *output.shape)
            start = stop
