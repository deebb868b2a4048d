"""What a sample's points are drawn from: rows of float32 columns, in random order."""

import abc
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.data.batch import GEOMETRY_PADDING
from domino_pipe.data.sampling.law import Law, equal_chances
from domino_pipe.kernels.columns import ColumnPlan, Output
from domino_pipe.store.chunks import Span, prefetch_spans, read_spans

_VERTEX_PLAN = ColumnPlan([Output("geometry_coordinates", (3,), range(3), padding=GEOMETRY_PADDING)])


class Source(NamedTuple):
    """An array that holds some of a table's columns."""

    array: Any  # in a file or in memory; None if it is not kept
    columns: Sequence[int]  # the table's number for each of its columns, or -1
    is_cropped: bool = False  # whether it lacks the rows that the table's crop leaves out


class Crop(NamedTuple):
    """The table has only those rows of its first source, which holds points, that lie inside a box."""

    box: np.ndarray  # (2, 3)
    marks: Any  # the source's row at which each block of the table begins, and then the source's length
    block_rows: int


class Table(abc.ABC):
    """Threads may share it. It has `count` rows of `width` columns, and the first `drawable` rows can be drawn."""

    count: int
    drawable: int
    width: int
    plan: ColumnPlan
    settings: Any = None  # all that its rows and columns depend on, beside the case
    area_column: int | None = None  # for a draw by area
    crop: Crop | None = None

    def picks(self, points: int | None) -> int:
        """How many real rows a sample of so many points has."""
        return min(points or self.drawable, self.drawable)

    def law(self, k: int) -> Law:
        return equal_chances(self.drawable, k)

    @functools.cached_property
    def segments(self) -> np.ndarray:
        """The plan, for the rows that `read` gives."""
        return self.plan.segments(range(self.width))

    @abc.abstractmethod
    def sources(self) -> list[Source]:
        """Where its columns lie. A cached array may still lack some blocks, which `read` makes."""

    @abc.abstractmethod
    def read(self, spans: list[Span]) -> np.ndarray:
        """The rows of the spans, one after another: (rows, width)."""

    def prefetch(self, spans: list[Span]) -> None:  # noqa: B027, most tables lie in the cache
        """Starts to fetch what those rows need from a bucket."""


class PartTable(Table):
    """That of a surface or a volume."""

    @abc.abstractmethod
    def fill(self, span: Span) -> None:
        """Makes whatever the cache lacks of those rows."""

    @abc.abstractmethod
    def store_rows(self, span: Span) -> np.ndarray:
        """The numbers of those rows in the case's arrays."""

    @abc.abstractmethod
    def true_fields(self, span: Span) -> np.ndarray:
        """Unscaled, and so free of the scaling's rounding."""


class VertexTable(Table):
    """The geometry's vertices."""

    def __init__(self, case: Case) -> None:
        self._vertices, self.plan = case.arrays["stl_coordinates"], _VERTEX_PLAN
        self.count = self.drawable = len(self._vertices)
        self.width = 3

    def sources(self) -> list[Source]:
        return [Source(self._vertices, range(3))]

    def read(self, spans: list[Span]) -> np.ndarray:
        return np.concatenate(read_spans(self._vertices, spans), dtype=np.float32)

    def prefetch(self, spans: list[Span]) -> None:
        prefetch_spans(self._vertices, spans)


def first_places(spans: list[Span]) -> list[int]:
    """Where each span begins among the rows of all, and then their count."""
    return [0, *itertools.accumulate(stop - start for start, stop in spans)]
