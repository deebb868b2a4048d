"""Finds a case's row in a table, and only where the match is certain."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from domino_pipe.errors import DataError, listing
from domino_pipe.ingest.tables.files import NUMBER, Row, Sheet, visible
from domino_pipe.ingest.tables.units import without_unit

_LABEL = "(?:id|name|number|num|no|nr|index|idx)?"
_CASE_HEADER = re.compile(rf"(?:car)?(?:run|case|design|experiment|simulation|sim){_LABEL}")
_ANOTHER_CASES = re.compile(r"parent|base|^ref|restart|^init|from|previous")  # columns that point at other cases
_FRACTION = re.compile(r"-?[0-9]*\.(?!0*$)[0-9]+(e[+-]?[0-9]+)?")
_COUNTER = re.compile(r"(inner|outer|time)?iter(ation)?|(physical|flow|cur)?time|(time)?step")


@dataclass(frozen=True)
class WantedCase:
    """The case whose row is wanted.

    Attributes:
        name: The case's name.
        column: The column that the config says names the cases, if it does.
        shared: Whether the table serves other cases too.
        prefix: What was removed from the start of the name; the table may still have it.
        others: The names of all cases, in lower case.
        namesake: Another case whose name ends in the same number, if there is one.
    """

    name: str
    column: str | None = None
    shared: bool = False
    prefix: str = ""
    others: frozenset[str] = frozenset()
    namesake: str | None = None


def column_key(name: str) -> str:
    """`Inlet Velocity` and `inlet_velocity` are one column."""
    return re.sub(r"[\W_]+", "", visible(name)).casefold()


def _spelling(name: str) -> tuple[str | int, ...]:
    """`Run 01`, `run_1` and `raw/run_1.stl` spell the same name."""
    last = re.split(r"[/\\]", name.rstrip("/\\"))[-1]
    stem = re.sub(r"\.(stl|obj|vt[kpum]|zarr|csv|foam)$", "", last.casefold())
    if NUMBER.fullmatch(stem):
        return (int(stem.partition(".")[0]),) if re.fullmatch(r"[0-9]{1,18}(\.0*)?", stem) else (stem,)
    words = re.findall(r"(?<=[\W_])-[0-9.]+|[0-9]+\.[0-9]+|[0-9]{1,18}|[^\W\d_]+", stem)
    return tuple(int(word) if word.isdecimal() else word for word in words)


def _form(spelling: tuple[str | int, ...]) -> tuple[str, ...]:
    """The spelling without its numbers, which `run_1` and `run_2` have in common."""
    return tuple("#" if isinstance(word, int) else word for word in spelling)


class _Column:
    """An index of one column: the numbers of its rows, by their text, their spelling and their last number."""

    def __init__(self, sheet: Sheet, place: int) -> None:
        self.name = sheet.header[place]
        self.key = column_key(self.name.rpartition(".")[2] or self.name)  # the last step of a nested JSON key
        self.cells = [row.cell(place) for row in sheet.rows]
        self.by_text: dict[str, list[int]] = defaultdict(list)
        self.by_spelling: dict[tuple[str | int, ...], list[int]] = defaultdict(list)
        self.by_last_number: dict[int, list[int]] = defaultdict(list)
        for row, cell in enumerate(self.cells):
            self.by_text[cell.casefold()].append(row)
        for text, rows in self.by_text.items():
            if _FRACTION.fullmatch(text):  # a fraction is no case's number, and a long history has very many
                continue
            spelling = _spelling(text)
            self.by_spelling[spelling] += rows
            if spelling and isinstance(spelling[-1], int):
                self.by_last_number[spelling[-1]] += rows
        self.forms = {_form(spelling) for spelling in self.by_spelling}

    def rank(self, word: str) -> int:
        """How surely this column names cases such as `run_7`, whose `word` is "run".

        It is 3 for a header such as `run` or `run_id`, 2 for `case` or `design`, 1 for `id` or `name`, and else 0.
        """
        if word and re.fullmatch(re.escape(word) + _LABEL, self.key):
            return 3
        if _CASE_HEADER.fullmatch(self.key):
            return 2
        return int(self.key in ("id", "name"))


class RowFinder:
    """Indexes a table once, so that a look-up costs the same however many rows there are."""

    def __init__(self, path: Path, sheet: Sheet) -> None:
        self._path, self._sheet = path, sheet
        self._columns = [_Column(sheet, place) for place in range(len(sheet.header))]

    def row_of(self, case: WantedCase, named_place: int | None) -> Row:
        """The case's row. `named_place` is the place of `case.column`, if the table has that column."""
        rows = self._sheet.rows
        if named_place is not None:
            columns = [self._columns[named_place]]
        else:
            columns = [column for column in self._columns if not _ANOTHER_CASES.search(column.key)]
        is_configured = named_place is not None
        found = self._by_name(case, columns, is_configured) or self._by_number(case, columns, is_configured)
        if not found and not case.shared:
            self._refuse_another_cases(case, columns, is_configured)
            if len(rows) == 1 or self._is_history(list(range(len(rows)))):
                return rows[-1]
        if case.column is not None and not is_configured:
            raise DataError(
                f"{self._path}: it has no column '{case.column}', only: {listing(self._sheet.header, 30)}. "
                "Correct raw.case_column."
            )
        choices = {tuple(places) for places in found.values()}
        if len(choices) == 1:
            places = sorted(choices.pop())
            if len(places) == 1 or self._is_history(places):
                return rows[places[-1]]
        raise self._no_certain_row(case, columns, found)

    def _by_name(self, case: WantedCase, columns: list[_Column], is_configured: bool) -> dict[str, list[int]]:
        """The rows that hold the name, by column."""
        names = [visible(name).casefold() for name in (case.name, case.prefix + case.name)]
        if NUMBER.fullmatch(case.name) and not is_configured:  # any column of numbers could hold this name by chance
            best = max((column.rank("") for column in columns), default=0)
            numbered = [column for column in columns if best and column.rank("") == best]
            prefixed = self._holding(names[1:], columns) if case.prefix else {}
            return prefixed or self._holding(names, numbered)
        form = _form(_spelling(case.name))
        of_cases = [
            column for column in columns if form in column.forms and column.rank(_word_before_number(case.name))
        ]
        return self._holding(names, of_cases or columns, case.others)

    @staticmethod
    def _holding(
        names: list[str], columns: list[_Column], others: frozenset[str] = frozenset()
    ) -> dict[str, list[int]]:
        exact, alike = {}, {}
        for column in columns:
            for name in names:
                if name in column.by_text:
                    exact[column.name] = column.by_text[name]
                rows = column.by_spelling.get(_spelling(name) or ("",), [])
                if rows and column.cells[rows[0]].casefold() not in others:
                    alike[column.name] = rows
        return exact or alike

    def _by_number(self, case: WantedCase, columns: list[_Column], is_configured: bool) -> dict[str, list[int]]:
        """The rows that hold the number that ends the name, in the columns of the highest `rank`."""
        spelling, word = _spelling(case.name), _word_before_number(case.name)
        numbers = [item for item in spelling if isinstance(item, int)]
        if len(spelling) < 2 or not isinstance(spelling[-1], int):
            return {}
        if is_configured:
            rank = columns[0].rank(word)
            if rank < 3 and any((number,) in columns[0].by_spelling for number in numbers[:-1]):
                return {}
        else:
            if any(_form(spelling) in column.forms for column in columns):  # it names other cases in full, not this one
                return {}
            numeric = [column for column in columns if ("#",) in column.forms]
            rank = max((column.rank(word) for column in numeric), default=0)
            if rank == 0 or (rank < 3 and len(numbers) > 1) or (case.namesake and case.shared):
                return {}
            columns = [column for column in numeric if column.rank(word) == rank]
        found = {column.name: column.by_spelling.get((numbers[-1],), []) for column in columns}
        if rank == 1 and not is_configured and any(found.values()):
            found |= self._numbered_names(numbers[-1])  # an `id` may only count the rows
        return found if any(found.values()) else {}

    def _numbered_names(self, number: int) -> dict[str, list[int]]:
        """The rows whose name, such as `car_7`, ends in the number, in columns that give each row its own."""
        return {
            column.name: column.by_last_number[number]
            for column in self._columns
            if ("#",) not in column.forms
            and len(column.by_last_number) == len(column.cells)
            and number in column.by_last_number
        }

    def _refuse_another_cases(self, case: WantedCase, columns: list[_Column], is_configured: bool) -> None:
        """A table in the case's own folder need not name it, but must not name another."""
        spelling, word = _spelling(case.name), _word_before_number(case.name)
        numbers = {(item,) for item in spelling if isinstance(item, int)}
        for column in columns:
            cell = column.cells[-1]
            if NUMBER.fullmatch(cell):
                counts_cases = (
                    is_configured or column.rank(word) == 3 or re.fullmatch(f"(run|case){_LABEL}", column.key)
                )
                is_another = bool(counts_cases and numbers and column.by_spelling.keys() - numbers)
            else:
                is_known = cell.casefold() in case.others and (is_configured or column.rank(word) > 0)
                is_another = is_known or (bool(numbers) and _form(_spelling(cell)) == _form(spelling))
            if is_another and len(column.cells) > 1:
                raise self._no_certain_row(case, [column], {})
            if is_another:
                raise DataError(
                    f"{self._path}: its one row is for '{cell}' (column '{column.name}'), not for '{case.name}'. "
                    "Put this case's own table there, or correct or remove that column."
                )

    def _is_history(self, places: list[int]) -> bool:
        """Whether a time or an iteration rises along these rows, to its highest in the last."""
        for column in self._columns:
            if not _COUNTER.fullmatch(column_key(without_unit(column.name))):
                continue
            cells = [column.cells[place] for place in places]
            counts = [float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell)]
            if len(counts) == len(cells) and counts[0] < counts[-1] == max(counts):
                return True
        return False

    def _no_certain_row(self, case: WantedCase, columns: list[_Column], found: dict[str, list[int]]) -> DataError:
        places = {place for rows in found.values() for place in rows}
        if found:
            lines = {name: listing(self._sheet.rows[place].line for place in rows) for name, rows in found.items()}
            candidates = "; ".join(f"column '{name}' has it on line {line or 'none'}" for name, line in lines.items())
        else:
            named = [column for column in columns if column.rank("") or not NUMBER.fullmatch(column.cells[0])]
            shown = (named or columns)[:4]
            candidates = "; ".join(f"column '{column.name}' holds {listing(column.cells[:4])}" for column in shown)
        if case.namesake and not found:
            candidates += f"; its number is also that of '{case.namesake}'"
        return DataError(
            f"{self._path}: {len(places)} rows name the case '{case.name}' ({candidates}). Give it exactly one row "
            "with its full name, or name the column of case names or numbers in raw.case_column."
        )


def _word_before_number(name: str) -> str:
    found = re.search(r"([^\W\d_]+)[\W_]*[0-9]+$", name.casefold())
    return found[1] if found else ""
