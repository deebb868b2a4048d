"""Reads a case's numbers from a table. docs/tables.md gives the rules."""

import functools
import math
import re
from collections.abc import Collection
from pathlib import Path

from domino_pipe.config.findings import refuse_unless_accepted
from domino_pipe.errors import DataError, listing
from domino_pipe.ingest.tables.files import NUMBER, Row, count_filled, read_sheet
from domino_pipe.ingest.tables.rows import RowFinder, WantedCase, column_key
from domino_pipe.ingest.tables.units import SI_UNITS, is_certain, is_unit, stated_factor, without_unit

_SMALL_FILE = 1 << 16
_ROAD_SPEED = re.compile(r"\b(km/h|kmh|kph|mph|knots)\b", re.IGNORECASE)


class Table:
    """A CSV or JSON file: `header` holds the names of its columns, and `rows` its rows of values."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._sheet = read_sheet(path)
        self.header, self.rows = self._sheet.header, self._sheet.rows

    def place(self, column: str) -> int | None:
        """The place of the column with that name, or else with that name and a unit. None if there is none."""
        wanted = column_key(column)
        for names in self._names:
            places = [place for place, keys in enumerate(names) if wanted in keys]
            if len(places) > 1:
                raise DataError(
                    f"{self.path}: {len(places)} columns are named '{column}': "
                    f"{listing(self.header[place] for place in places)}. Give one's full name, or rename all but one."
                )
            if places:
                return places[0]
        return None

    def components(self, column: str) -> list[str]:
        """The columns that a name stands for: itself, or the items of a JSON list."""
        items: list[str] = []
        while not self._sheet.delimiter and self.place(f"{column}.{len(items)}") is not None:
            items.append(f"{column}.{len(items)}")
        return [column] if self.place(column) is not None else items

    def number(
        self,
        column: str,
        case: WantedCase,
        quantity: str | None = None,
        mesh_scale: float = 1.0,
        accepted: Collection[str] = (),
    ) -> float:
        """The case's value in a column that the table has.

        Args:
            column: The column's name.
            case: Whose row to read.
            quantity: A key of `SI_UNITS`, if the value is wanted in SI. Else it is taken as written.
            mesh_scale: The factor on the meshes' coordinates.
            accepted: The findings that the user has accepted.

        Raises:
            DataError: The row, the number or its unit is ambiguous.
        """
        named_place = None if case.column is None else self.place(case.column)
        row = self._finder.row_of(case, named_place)
        where = f"{self.path}: {'line' if self._sheet.delimiter else 'object'} {row.line}"
        if any(row.cells[len(self.header) :]) or len(row.cells) < count_filled(self.header):
            raise DataError(
                f"{where} has {len(row.cells)} values under {len(self.header)} names. Give one value per "
                "column; with decimal commas, separate by semicolons."
            )
        place = self.place(column)
        assert place is not None
        cell = row.cell(place)
        holds = f"{where}, column '{column}' holds '{cell}'"
        if not NUMBER.fullmatch(cell):
            raise DataError(f"{holds}, which is no number. Give a plain number, with no unit.")
        self._refuse_thousands(cell, holds)
        factor = 1.0 if quantity is None else self._factor(place, row, quantity, mesh_scale, accepted)
        return float(cell.replace(",", ".")) * factor

    @functools.cached_property
    def _finder(self) -> RowFinder:
        return RowFinder(self.path, self._sheet)

    @functools.cached_property
    def _names(self) -> list[list[set[str]]]:
        """The names that find each column: in full, then without its unit, then by the end of a nested JSON key."""
        bare = [without_unit(name) for name in self.header]
        names = [[{column_key(name)} for name in header] for header in (self.header, bare)]
        if not self._sheet.delimiter:
            paths = [re.sub(r"\.values?(?=(\.\d+)?$)", "", name).split(".") for name in bare]
            names.append([{column_key("".join(path[start:])) for start in range(len(path))} for path in paths])
        return names

    @functools.cached_property
    def _decimal_marks(self) -> set[str]:
        numbers = "".join(cell for row in self.rows for cell in row.cells if NUMBER.fullmatch(cell))
        return {mark for mark in ".," if mark in numbers}

    def _refuse_thousands(self, cell: str, holds: str) -> None:
        """`1,234` is a decimal only if nothing in the table suggests that its mark groups thousands."""
        grouped = re.fullmatch(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", cell)
        if grouped and (len(self._decimal_marks) > 1 or grouped[1] == self._sheet.delimiter):
            raise DataError(
                f"{holds}, where '{grouped[1]}' may mark decimals or thousands. "
                "Use one decimal mark in the whole table, and no thousands separators."
            )

    def _factor(self, place: int, row: Row, quantity: str, mesh_scale: float, accepted: Collection[str]) -> float:
        name = self.header[place]
        labels = [units.cell(place).lstrip("# ") for units in self._sheet.unit_rows]
        labels += self._units_beside(place, row, quantity)
        stated = {label: stated_factor(label, quantity) for label in labels}
        stated[name] = stated_factor(re.sub(r"(\.values?)?(\.\d+)?$", "", name), quantity, is_name=True)
        factors = {label: factor for label, factor in stated.items() if factor is not None}
        if not factors:
            unit = _ROAD_SPEED.search(self._sheet.remarks)
            if unit and quantity == "speed":
                text = (
                    f"{self.path}: a title or comment says {unit[0]}, but the column of raw.conditions.inlet_velocity "
                    f"states no unit, and would be read as m/s. Name it '{name} [{unit[0]}]' or '{name} [m/s]'."
                )
                refuse_unless_accepted("speed_unit", accepted, text)
            return 1.0
        factor = next(iter(factors.values()))
        agree = all(math.isclose(other, factor) for other in factors.values())
        if not (agree and is_certain(factor, quantity, mesh_scale)):
            raise DataError(
                f"{self.path}: the unit of column '{name}' ({listing(factors)}) cannot be converted with certainty. "
                f"Give it in {SI_UNITS[quantity]}; if the solver's files use this unit too, remove it from the table."
            )
        return factor

    def _units_beside(self, place: int, row: Row, quantity: str) -> list[str]:
        """Units in columns of their own: `speed_unit` or `units.speed` for `speed`, or a plain `unit`."""
        name = re.sub(r"(\.values?)?(\.\d+)?$", "", self.header[place])
        own_keys = {column_key(name), column_key(name.rpartition(".")[2])}
        found = []
        for other, other_name in enumerate(self.header):
            before, word, after = column_key(other_name).replace("units", "unit").partition("unit")
            cell = row.cell(other)
            if not word or other == place:
                continue
            is_general = before + after in ("", quantity, "velocity")
            fits = is_unit(cell) and stated_factor(f"x {cell}", quantity, is_name=True) is not None
            if before + after in own_keys or (is_general and fits):
                found.append(cell)
        return found


@functools.lru_cache(maxsize=16)
def _table(path: Path, version: object) -> Table:
    return Table(path)


def load_table(path: Path) -> Table:
    """Parsed once, however many cases share it."""
    try:
        status = path.stat()
        # A small file can be rewritten within one tick of the file system's clock.
        content = path.read_bytes() if status.st_size < _SMALL_FILE else None
    except OSError as error:
        raise DataError(f"{path}: cannot be read ({error.strerror}). Check that it exists and is readable.") from None
    return _table(path, (content, status.st_size, status.st_ino, status.st_ctime_ns))
