"""Walks the sections of an EnSight Gold export. On a cut file, VTK's readers crash or make up values."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from domino_pipe.errors import DataError

_ENTRY = re.compile(r"(?m)^\s*(model|scalar|vector|tensor symm|tensor asym)(?: per (?:node|element))?:(.*\S)")
_COMPONENTS = {"scalar": 1, "vector": 3, "tensor symm": 6, "tensor asym": 9}
_ELEMENT = re.compile(r"(?:g_)?(?:point|nsided|nfaced|(?:bar|tria|quad|tetra|pyramid|penta|hexa)([0-9]+))")
# A last line may lack its newline, if it ends with a whole exponent or with whole integers, which are ten wide.
_WHOLE_LINE = re.compile(rb".*\n|.*[eE][-+][0-9]{2}\s*|(?:[ 0-9]{9}[0-9])+")
Counts = dict[int, dict[str, int]]  # by block (EnSight's "part") and section: its nodes or elements


class _Unfamiliar(Exception):
    """Structured blocks, Fortran records, several times in one file and the like, which are left to VTK."""


def data_files(case: Path) -> list[tuple[str, list[Path]]]:
    """Each entry's kind ("model", "scalar"...), and its files in order of time."""
    entries = []
    for kind, words in _ENTRY.findall(case.read_text(errors="replace")):
        name = re.findall(r'"[^"]+"|\S+', words.partition(" change_coords_only")[0])[-1].strip('"')
        pattern = os.path.relpath(case.parent / name, case.parent).replace("[", "[[]").replace("*", "[0-9]")
        entries.append((kind, sorted(path for path in case.parent.glob(pattern) if path.is_file())))
    return entries


def check_ensight(case: Path) -> None:
    """Refuses an export whose case file, or whose latest geometry or variables, are cut short."""
    text, entries = case.read_text(errors="replace"), data_files(case)
    if not _is_whole_case_file(text):
        raise _truncated(case)
    latest = [(kind, files[-1]) for kind, files in entries if files]
    if not latest or latest[0][0] != "model":
        raise DataError(f"{case}: it is truncated, or its geometry file is missing. Copy or export it again.")
    if "gold" not in text.lower() or "change_coords_only" in text:
        return
    with latest[0][1].open("rb") as file:
        is_binary = b"binary" in file.read(80).lower()
    with contextlib.suppress(_Unfamiliar):
        with _opened(latest[0][1], is_binary) as sections:
            counts = _walk_geometry(sections)
        for kind, path in latest[1:]:
            with contextlib.suppress(_Unfamiliar), _opened(path, is_binary) as sections:
                if not _walk_variable(sections, counts, _COMPONENTS.get(kind, 1)):
                    raise _truncated(latest[0][1])


def _is_whole_case_file(text: str) -> bool:
    """It ends with its list of times, or if it needs none, with a whole entry."""
    if re.search(r"(?m)^\s*TIME", text) or "*" in str(_ENTRY.findall(text)):
        steps, times = re.search(r"number of steps:\s*([0-9]+)", text), re.search(r"time values( file)?:([^#]*)", text)
        return bool(steps and times and (times[1] or len(times[2].split()) >= int(steps[1])))
    last_line = text.rpartition("\n")[2].strip()
    return last_line in ("", "VARIABLE") or last_line.startswith("#") or bool(last_line.partition(":")[2])


def _truncated(path: Path) -> DataError:
    return DataError(f"{path}: it is truncated or corrupt. Copy or export it again.")


class _Sections:
    """Reads both forms. Running out of bytes raises EOFError."""

    def __init__(self, file: BinaryIO, is_binary: bool) -> None:
        self._file, self.is_binary, self._size = file, is_binary, os.fstat(file.fileno()).st_size
        self._dtype = "<i4"

    @property
    def ended(self) -> bool:
        return self._file.tell() >= self._size

    def text(self) -> str:
        line = self._file.read(80) if self.is_binary else self._file.readline()
        if not line or (self.is_binary and len(line) < 80):
            raise EOFError
        return line.partition(b"\0")[0].decode(errors="replace").strip().lower()

    def block_number(self) -> int:
        """Also learns the byte order, since block numbers are small."""
        number = self._sum(1)
        if self.is_binary and not 0 <= number <= 1 << 16:
            self._dtype = "<i4" if self._dtype == ">i4" else ">i4"
            return int(np.int32(number).byteswap())
        return number

    def total(self, rows: int = 1) -> int:
        """The sum of the next `rows` counts."""
        if not 0 <= (total := self._sum(rows)) <= self._size:
            raise EOFError
        return total

    def skip(self, rows: int, numbers: int) -> None:
        """`numbers` in all, which the text form spreads over `rows` lines."""
        if self.is_binary:
            is_whole: object = self._file.seek(4 * numbers, os.SEEK_CUR) <= self._size
        else:
            is_whole = not rows or _WHOLE_LINE.fullmatch(next(itertools.islice(self._file, rows - 1, None), b""))
        if not is_whole:
            raise EOFError

    def _sum(self, rows: int) -> int:
        try:
            if self.is_binary:
                return int(np.frombuffer(self._file.read(4 * rows), self._dtype, rows).sum(dtype=np.int64))
            return sum(int(self._file.readline()) for _ in range(rows))
        except ValueError:
            raise EOFError if self.ended else _Unfamiliar from None

    def headings(self) -> Iterator[str]:
        while not self.ended:
            if heading := self.text():
                yield heading

    def unknown(self) -> Exception:
        """What a heading that is not known means: at the file's end, that it was cut."""
        return EOFError() if self.ended else _Unfamiliar()


@contextlib.contextmanager
def _opened(path: Path, is_binary: bool) -> Iterator[_Sections]:
    try:
        with path.open("rb") as file:
            yield _Sections(file, is_binary)
    except EOFError:
        raise _truncated(path) from None


def _walk_geometry(file: _Sections) -> Counts:
    *_, node_ids, element_ids = (file.text() for _ in range(4 + file.is_binary))
    if not node_ids.startswith("node id"):
        raise file.unknown()
    has_node_ids, has_element_ids = (line.endswith(("given", "ignore")) for line in (node_ids, element_ids))
    counts: Counts = {}
    block: dict[str, int] = {}
    for heading in file.headings():
        if heading == "extents":
            file.skip(3, 6)
        elif heading == "part":
            block = counts[file.block_number()] = {}
            file.text()
        elif heading == "coordinates":
            block[heading] = file.total()
            file.skip(*[(3 + has_node_ids) * block[heading]] * 2)
        elif element := _ELEMENT.fullmatch(heading):
            rows = block[heading] = file.total()
            file.skip(*[has_element_ids * rows] * 2)
            rows = file.total(rows) if heading.endswith("nfaced") else rows
            is_ragged = heading.endswith(("nsided", "nfaced"))
            file.skip(rows, file.total(rows) if is_ragged else rows * int(element[1] or 1))
        else:
            raise file.unknown()
    if not block:
        raise EOFError
    return counts


def _walk_variable(file: _Sections, counts: Counts, components: int) -> bool:
    """False if it has values for something that the geometry lacks."""
    if file.text() == "begin time step":
        raise _Unfamiliar
    number, awaited = None, set[str]()
    for heading in file.headings():
        section, _, form = heading.partition(" ")
        if section == "part":
            number, awaited = file.block_number(), {"values"}
            continue
        if form.strip() == "partial" or not (section == "coordinates" or _ELEMENT.fullmatch(section)):
            raise file.unknown()
        block = counts.get(number or 0, {})
        if section not in block:
            return False
        if "values" in awaited:
            awaited = set() if section == "coordinates" else {name for name in block if block[name]} - {"coordinates"}
        awaited.discard(section)
        file.skip(*[components * block[section] + (form.strip() == "undef")] * 2)
    if number is None or (awaited and any(counts.get(number, {}).values())):
        raise EOFError
    return True
