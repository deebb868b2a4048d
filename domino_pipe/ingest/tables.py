"""Reads numbers from CSV tables as solvers, people and spreadsheets write them."""

import csv
import functools
import io
import re
import unicodedata
from pathlib import Path

from domino_pipe.config.text import read_text
from domino_pipe.errors import DataError, listing

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # a spreadsheet's #DIV/0! is none
_CASE_HEADER = re.compile(r"(run|case|design|experiment)(id|name|number|no)?|name|id")


def _plain(cell: str) -> str:
    visible = "".join(
        character for character in unicodedata.normalize("NFKC", cell) if unicodedata.category(character) != "Cf"
    )
    return visible.replace("\u2212", "-").strip().strip("\"'").strip()


def _column_key(name: str) -> str:
    """`Inlet Velocity` and `inlet_velocity` are one column."""
    return re.sub(r"[\W_]+", "", name).casefold()


class Table:
    """A header and rows of text. Title lines above the header, comments and empty rows are skipped."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            text = re.sub(r"\A\"?sep=.\"?\n", "\n", read_text(path))
            readings = {mark: self._split(text, mark) for mark in (";", "\t", "|", ",")}
        except (OSError, csv.Error) as error:
            raise DataError(f"{path}: not readable as CSV ({error}). Save it again as CSV.") from None
        # The delimiter is the one that gives the widest row of names.
        found = {mark: self._find_header(rows) for mark, rows in readings.items()}
        self._delimiter = max(found, key=lambda mark: (len(list(filter(None, found[mark][0]))), mark == ";"))
        self.header, self.rows = found[self._delimiter]
        if not self.rows:
            raise DataError(f"{path}: it has no header with a row of numbers under it. Give column names, then values.")

    @staticmethod
    def _split(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [_plain(cell) for cell in row]) for row in reader]
        return [(line, cells) for line, cells in rows if any(cells)]

    @staticmethod
    def _find_header(rows: list[tuple[int, list[str]]]) -> tuple[list[str], list[tuple[int, list[str]]]]:
        header: list[str] = []
        for place, (_, cells) in enumerate(rows):
            filled = len(list(filter(None, cells)))
            if not any(_NUMBER.fullmatch(cell) for cell in cells):
                # Titles above the names are narrower; a row of units below them is as wide.
                header = cells if filled > len(list(filter(None, header))) or filled == 1 >= len(header) else header
            elif header and (filled > 2 or filled >= len(list(filter(None, header))) - 1):
                return header, [row for row in rows[place:] if not _COMMENT.match(row[1][0]) and row[1] != header]
        return [], []

    def place(self, column: str) -> int | None:
        places = [place for place, name in enumerate(self.header) if _column_key(name) == _column_key(column)]
        if len(places) > 1:
            raise DataError(f"{self.path}: {len(places)} columns are named '{column}'. Rename all but one.")
        return places[0] if places else None

    def number(self, column: str, case: str, case_column: str | None, shared: bool) -> float:
        """The case's value. A table in the case's own folder needs no column of case names if it has one row."""
        line, cells = self.rows[0] if len(self.rows) == 1 and not shared else self._row_of(case, case_column)
        if any(cells[len(self.header) :]) or len(cells) < len(list(filter(None, self.header))):
            raise DataError(
                f"{self.path}: line {line} has {len(cells)} values under {len(self.header)} names. Give one value per "
                "column; with decimal commas, separate by semicolons."
            )
        place = self.place(column) or 0
        cell = cells[place] if place < len(cells) else ""
        if not _NUMBER.fullmatch(cell):
            raise DataError(
                f"{self.path}: line {line}, column '{column}' holds '{cell}', which is no number. "
                "Give a plain number, with no unit."
            )
        self._refuse_thousands(cell, line, column)
        return float(cell.replace(",", "."))

    def _refuse_thousands(self, cell: str, line: int, column: str) -> None:
        """`1,234` is a decimal only if nothing in the table suggests that its mark groups thousands."""
        grouped = re.fullmatch(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", cell)
        if not grouped:
            return
        numbers = [other for _, cells in self.rows for other in cells if _NUMBER.fullmatch(other)]
        other_mark = "," if grouped[1] == "." else "."
        if any(other_mark in other for other in numbers) or (grouped[1] == "," and self._delimiter == ","):
            raise DataError(
                f"{self.path}: line {line}, column '{column}' holds '{cell}', "
                f"where '{grouped[1]}' may mark decimals or "
                "thousands. Use one decimal mark in the whole table, and no thousands separators."
            )

    def _row_of(self, case: str, case_column: str | None) -> tuple[int, list[str]]:
        usual = (place for place, name in enumerate(self.header) if _CASE_HEADER.fullmatch(_column_key(name)))
        place = next(usual, 0) if case_column is None else self.place(case_column)
        if place is None:
            raise DataError(
                f"{self.path}: it has no column '{case_column}', only: {listing(self.header, 30)}. "
                "Correct raw.case_column."
            )
        named = [(row[1][place] if place < len(row[1]) else "", row) for row in self.rows]
        number = re.search(r"[0-9]+$", case)
        matches = [row for name, row in named if name.casefold() == case.casefold()] or [
            row for name, row in named if number and re.fullmatch(r"[0-9]+", name) and int(name) == int(number[0])
        ]
        if len(matches) != 1:
            raise DataError(
                f"{self.path}: {len(matches)} rows of column '{self.header[place]}' name the case '{case}'. Give it "
                "exactly one row, or name the column of case names in raw.case_column."
            )
        return matches[0]


@functools.lru_cache(maxsize=16)
def _table(path: Path, content: bytes) -> Table:
    return Table(path)


def load_table(path: Path) -> Table:
    """Parsed once, however many cases share it."""
    return _table(path, path.read_bytes())
