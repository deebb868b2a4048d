"""What a sample's points are drawn from: rows of float32 columns, in random order."""

import abc
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.data.cache.entries import Entry, EntryWriter
from domino_pipe.data.keys import GEOMETRY_PADDING
from domino_pipe.data.sampling.law import Law, equal_chances
from domino_pipe.kernels.columns import ColumnPlan, Output
from domino_pipe.kernels.cpu.systematic import CLASS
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


class Block(NamedTuple):
    rows: np.ndarray  # (N, width)
    store_rows: np.ndarray  # (N,) their numbers in the case's arrays


class Columns:
    """How rows of `width` columns become a sample's keys."""

    width: int
    plan: ColumnPlan
    settings: Any = None  # all that the rows and columns depend on, beside the case

    @functools.cached_property
    def segments(self) -> np.ndarray:
        """The plan, for whole rows."""
        return self.plan.segments(range(self.width))


class Table(Columns, abc.ABC):
    """Threads may share it."""

    area_column: int | None = None  # for a draw by area, or by any other importance
    crop: Crop | None = None

    @property
    @abc.abstractmethod
    def drawable(self) -> int:
        """How many of its first rows can be drawn."""

    def picks(self, points: int | None) -> int:
        """How many real rows a sample of so many points has."""
        return min(points or self.drawable, self.drawable)

    def law(self, k: int) -> Law:
        return equal_chances(self.drawable, k)

    @abc.abstractmethod
    def sources(self) -> list[Source]:
        """Where its columns lie. A cached array may still lack some blocks, which `read` makes."""

    @abc.abstractmethod
    def read(self, spans: list[Span]) -> np.ndarray:
        """The rows of the spans, one after another: (rows, width)."""

    def prefetch(self, spans: list[Span]) -> None:
        """Starts to fetch what those rows need from a bucket."""


class PartTable(Table):
    """That of a surface or a volume. It has `count` rows."""

    count: int

    def walk(self, step: int) -> Iterator[Block]:
        """Each row that can be drawn, once, in blocks of at most `step`."""
        for start in range(0, self.drawable, step):
            span = start, min(start + step, self.drawable)
            yield Block(self.read([span]), self.store_rows(span))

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
        self.width = 3

    @property
    def drawable(self) -> int:
        return len(self._vertices)

    def sources(self) -> list[Source]:
        return [Source(self._vertices, range(3))]

    def read(self, spans: list[Span]) -> np.ndarray:
        return np.concatenate(read_spans(self._vertices, spans), dtype=np.float32)

    def prefetch(self, spans: list[Span]) -> None:
        prefetch_spans(self._vertices, spans)


def first_places(spans: list[Span]) -> list[int]:
    """Where each span begins among the rows of all, and then their count."""
    return [0, *itertools.accumulate(stop - start for start, stop in spans)]


def write_law(writer: EntryWriter, law: Law) -> dict[str, Any]:
    """Gives the entry's facts."""
    writer.add("sums", law.sums)
    return {"classes": law.classes.tolist(), "rate": law.rate, "block_rows": law.block_rows}


def law_in(entry: Entry, k: int) -> Law:
    classes = np.array(list(map(tuple, entry.facts["classes"])), CLASS)
    return Law(k, classes, entry.facts["rate"], entry.arrays["sums"], entry.facts["block_rows"])
