"""Splits a CSV or JSON file, as solvers, people and spreadsheets write it, into names and rows of text."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from domino_pipe.config.text import read_text
from domino_pipe.errors import DataError
from domino_pipe.ingest.tables.units import is_unit

NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_COMMENT = re.compile(r"#(?!N/A$|[A-Z/0]+[!?]$)")  # a spreadsheet's #DIV/0! is no comment


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, place: int) -> str:
        return self.cells[place] if place < len(self.cells) else ""


class Sheet(NamedTuple):
    """`remarks` is the text of the titles and comments. A JSON file has no `delimiter`."""

    header: list[str]
    rows: list[Row]
    unit_rows: list[Row]
    remarks: str = ""
    delimiter: str = ""


def visible(text: str) -> str:
    """The text as it looks: `m²` is `m2`, and invisible marks, quotes and padding are gone."""
    if not text.isascii():
        characters = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
        text = "".join(character for character in characters if unicodedata.category(character) != "Cf")
    return text.strip().strip("\"'").strip()


def read_sheet(path: Path) -> Sheet:
    """Raises DataError unless the file has names with values under them."""
    kind = "JSON" if path.suffix.lower() == ".json" else "CSV"
    try:
        text = read_text(path)
        sheet = _from_json(text) if kind == "JSON" else _from_csv(text)
    except (OSError, csv.Error, ValueError, RecursionError) as error:
        raise DataError(f"{path}: not readable as {kind} ({error}). Save it again as {kind}.") from None
    if not sheet.rows:
        raise DataError(f"{path}: it has no header with a row of numbers under it. Give column names, then values.")
    return sheet


def count_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _from_csv(text: str) -> Sheet:
    """The delimiter is the one that gives the widest row of names.

    `csv.Sniffer` cannot choose it: a title, a solver's comments or a decimal comma mislead it.
    """
    text = re.sub(r"\A\"?sep=.\"?\n", "\n", text)
    marks = [mark for mark in ";\t|," if mark in text or mark == ";"]
    sheets = [_sheet(text, mark) for mark in marks]
    best = max(sheets, key=_width)
    if count_filled(best.header) > 1:
        return best
    # Names may hold spaces, so spaces separate only where that makes a full grid.
    spaced = _sheet(re.sub(r"(?m)^ *# +| +$", lambda found: found[0].strip(), text), " ")
    is_grid = len(spaced.header) > 1 and all(len(row.cells) == len(spaced.header) for row in spaced.rows)
    return spaced if is_grid else best


def _width(sheet: Sheet) -> int:
    """Commas can also split `speed, m/s;length, m` over `37,5;1,5`. A cell such as `5;1` shows that they should not."""
    is_split_wrongly = any(re.fullmatch(r"\d+[;\t|] *[+-]?\d+", cell) for row in sheet.rows[:1] for cell in row.cells)
    return min(count_filled(sheet.header), 2) if is_split_wrongly else count_filled(sheet.header)


def _sheet(text: str, delimiter: str) -> Sheet:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    lines = [Row(reader.line_num, list(map(visible, cells))) for cells in reader]
    lines = [row for row in lines if any(row.cells)]
    header, start = _find_header(lines)
    rows, unit_rows, remarks = [], [], []
    for place, row in enumerate(lines):
        if row.cells == header:
            continue
        if _holds_units(row.cells) and len(row.cells) <= len(header) and (len(row.cells) > 1 or len(header) == 1):
            unit_rows.append(row)
        elif place < start or _COMMENT.match(row.cells[0]) or _is_note(row.cells, header):
            remarks += row.cells
        else:
            rows.append(row)
    return Sheet(header, rows, unit_rows, " ".join(remarks), delimiter)


def _is_note(cells: list[str], header: list[str]) -> bool:
    """A line of text alone, such as one that says who exported the table."""
    return count_filled(cells) == 1 < count_filled(header) and bool(cells[0]) and not NUMBER.fullmatch(cells[0])


def _holds_units(cells: list[str]) -> bool:
    """A row of units may write 1 for a dimensionless column. All of its other cells must then be units."""
    words = [cell for cell in cells if cell not in ("", "-", "1")]
    if "1" in cells:
        return len(words) > 0 and all(map(is_unit, words))
    return not any(map(NUMBER.fullmatch, words)) and any(map(is_unit, words))


def _find_header(lines: list[Row]) -> tuple[list[str], int]:
    """The names, and the place of the first row of values. Titles above the names are narrower than they are."""
    header: list[str] = []
    for place, (_, cells) in enumerate(lines):
        width, header_width = count_filled(cells), count_filled(header)
        if any(map(NUMBER.fullmatch, cells)):
            if header and (width > 2 or width >= header_width - 1):
                return header, place
            continue
        only_units = all(is_unit(cell) for cell in cells if cell not in ("", "-"))
        if header and only_units:
            continue
        is_header_of_units = bool(header) and all(map(is_unit, filter(None, header)))
        if width > header_width or width == 1 >= len(header) or is_header_of_units:
            header = cells
        elif width == header_width == 1 and len(cells) > 1 and header[0] and not cells[0]:
            header = cells  # a lone name beside an index column, under a title
    return [], len(lines)


class _Pairs(list[tuple[str, Any]]):
    """A JSON object, with any key that is given twice."""


def _from_json(text: str) -> Sheet:
    """An object is one row. A list of objects, or an object with one for each numbered case, has a row for each."""
    top = json.loads(text, object_pairs_hook=_Pairs, parse_float=str, parse_int=str)
    if not isinstance(top, list):
        raise ValueError("its top level is neither an object nor a list")
    records = top
    if isinstance(top, _Pairs):
        is_by_case = all(isinstance(value, _Pairs) and name[-1:].isdigit() for name, value in top)
        records = [_Pairs([("case", name), *value]) for name, value in top] if is_by_case else [top]
    flat_records = []
    for record in records:
        leaves = list(_leaves(record, ""))
        flat_records.append(dict(leaves))
        if len(flat_records[-1]) < len(leaves):
            raise ValueError("an object gives one key twice")
    header = list(dict.fromkeys(name for record in flat_records for name in record))
    rows = [Row(place, [record.get(name, "") for name in header]) for place, record in enumerate(flat_records, 1)]
    return Sheet(header, rows, [])


def _leaves(value: Any, key: str) -> Iterator[tuple[str, str]]:
    """Each plain value, with its dotted key. A list's items are numbered from 0."""
    if not isinstance(value, list):
        yield visible(key), visible(value if isinstance(value, str) else json.dumps(value))
        return
    for name, item in value if isinstance(value, _Pairs) else enumerate(value):
        yield from _leaves(item, f"{key}.{name}".lstrip("."))
