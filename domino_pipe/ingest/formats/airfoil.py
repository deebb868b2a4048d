"""Reads an airfoil's coordinates, in Selig's layout or in Lednicer's.

Selig's runs from the trailing edge over one side to the nose, and back over the other. Lednicer's gives the two sides'
numbers of points, and then each side from the nose. A row of 999s parts the elements of an airfoil that has several.
"""

import contextlib
import re
from pathlib import Path

import numpy as np

from domino_pipe.config.text import read_text
from domino_pipe.errors import DataError
from domino_pipe.geometry.repair import Triangles
from domino_pipe.ingest.source import Request, Source

_MOST_BYTES = 1 << 22
_FEWEST_POINTS = 6
_ENDS_APART = 0.02, 0.25  # of the chord: along it, and across it as a thick trailing edge may be
_LAYOUTS = "Give an airfoil in Selig's or Lednicer's layout, with x and y on each line, or a Tecplot file with a ZONE."


def is_airfoil(path: Path) -> bool:
    with contextlib.suppress(OSError, DataError):
        return bool(read(path, Request({})))
    return False


def read(path: Path, request: Request) -> Source:
    rows = _rows(path)
    breaks = np.flatnonzero((rows == 999).all(1))
    elements = [_around(own[(own != 999).any(1)], path) for own in np.split(rows, breaks)]
    firsts = np.cumsum([0, *map(len, elements)])
    numbers = [first + np.arange(len(own)) for first, own in zip(firsts, elements, strict=False)]
    segments = np.vstack([np.column_stack([own, np.roll(own, -1)]) for own in numbers])
    points = np.insert(np.vstack(elements), 1, 0, axis=1)
    return Source(triangles=Triangles(points, segments), is_in_body_axes=True)


def _rows(path: Path) -> np.ndarray:
    """(N, 2). Titles, labels and closing remarks are passed over, but not a damaged line among the points."""
    if path.stat().st_size > _MOST_BYTES:
        raise DataError(f"{path}: it is over {_MOST_BYTES >> 20} MB, which no airfoil is. {_LAYOUTS}")
    lines = [line.partition("#")[0].strip() for line in read_text(path).splitlines()]
    pairs = {number: pair for number, line in enumerate(lines) if (pair := _pair(line))}
    if len(pairs) < _FEWEST_POINTS:
        raise DataError(f"{path}: it has {len(pairs)} line(s) of two numbers. {_LAYOUTS}")
    for number in range(min(pairs), max(pairs)):
        if number not in pairs and re.search(r"[0-9]|\.\.", lines[number]):
            raise DataError(
                f"{path}: line {number + 1}, '{lines[number][:40]}', is not two numbers. Mend or remove it."
            )
    return np.array(list(pairs.values()))


def _pair(line: str) -> list[float] | None:
    words = re.split(r",?[\s;]+,?", line.strip(",;"))
    words = words[0].split(",") if len(words) == 1 else [word.replace(",", ".") for word in words]
    with contextlib.suppress(ValueError):
        numbers = [float(word.lower().replace("d", "e")) for word in words]  # Fortran writes 1.5D-03
        if numbers[2:] in ([], [0]) and len(numbers) > 1 and np.isfinite(numbers).all():
            return numbers[:2]
    return None


def _around(rows: np.ndarray, path: Path) -> np.ndarray:
    """One element's points (N, 2), in their order around it."""
    if len(rows) < _FEWEST_POINTS:
        raise DataError(f"{path}: one of its elements has only {len(rows)} point(s). {_LAYOUTS}")
    counts, rest = rows[0], rows[1:]
    may_be_counts = (counts % 1 == 0).all() and counts.min() > 1
    if may_be_counts and counts.sum() == len(rest):
        rows = rest
    elif may_be_counts and counts[1] > 2 * np.abs(rest[:, 1]).max():
        raise DataError(
            f"{path}: it announces {counts[0]:g} and {counts[1]:g} points, but holds {len(rest)}: it is truncated, "
            "or those numbers are wrong. Copy it again."
        )
    chord = np.ptp(rows[:, 0])
    returns = np.flatnonzero(np.diff(rows[:, 0]) < -0.9 * chord)  # from one side's end to the other's start
    if len(returns) == 1 and rows[0, 0] < rows[:, 0].min() + 0.1 * chord:
        rows = np.vstack([rows[returns[0] :: -1], rows[returns[0] + 1 :]])
    if not (np.abs(rows[0] - rows[-1]) < chord * np.array(_ENDS_APART)).all():
        raise DataError(
            f"{path}: its points run from {rows[0].tolist()} to {rows[-1].tolist()}, and not around an airfoil, so it "
            f"is truncated or holds one side. {_LAYOUTS}"
        )
    while len(rows) > _FEWEST_POINTS and (rows[:2] == rows[:-3:-1]).all():  # rounding has made the two sides one
        rows = rows[1:-1]
    return rows
