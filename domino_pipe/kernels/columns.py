"""Describes how the columns of a table become a set of named, scaled and padded arrays."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np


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

    def split(self, flat: Any, rows: int) -> Iterator[tuple[str, Any]]:
        """Each output, as a view (rows, *shape) of the flat buffer."""
        start = 0
        for output in self.outputs:
            stop = start + rows * math.prod(output.shape)
            yield output.name, flat[start:stop].reshape(rows, *output.shape)
            start = stop
