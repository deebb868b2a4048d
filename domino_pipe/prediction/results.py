"""The names that new results of `predict` take in a folder, and what they replace or supersede there."""

import csv
import itertools
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from domino_pipe.inference.export import fields as export
from domino_pipe.runtime.files import begins_with, foreign_file

KINDS = ("volume", "surface", "gradient", "report")
SUPERSEDED = "superseded"
Row = dict[str, str]  # cells as they stand in the table
_REPORT_SIGNATURE = rb"<!doctype html>.*<title>Prediction: "


class Inputs(NamedTuple):
    """Digests of all that a result depends on. In the column `inputs`, they vouch for the files of its name."""

    content: str = ""  # of the shape's file
    settings: str = ""  # the weights too
    conditions: str = ""
    derivative: str = ""

    @classmethod
    def of(cls, row: Mapping[str, str]) -> "Inputs":
        return cls(*row.get("inputs", "").removeprefix("x").split("/", 3))

    def __str__(self) -> str:
        return "x" + "/".join(self)  # the letter keeps a spreadsheet from reading it as a number


class Names(NamedTuple):
    """Those that a result may take."""

    stem: str  # with which all names of the same shape begin
    usual: str
    full: str  # with all its conditions, for when the usual name holds the fields of others


class Result(NamedTuple):
    names: list[Names]  # the later ones tell its file from a namesake in another folder
    cells: dict[str, Any]  # `file`, `folder` and `inputs`; and the forces, if it has a surface
    files: dict[str, str]  # by kind, where each waits


class Journal(TypedDict):
    """The table as it will be, and the renames that lead there. It is saved first, so that any job can finish them."""

    rows: dict[str, Row]
    changing: list[str]  # the names whose files change
    new_files: dict[str, str]  # by name, where each waits
    superseded: str  # the folder for the following
    superseded_files: list[str]
    superseded_rows: dict[str, Row]


class Plan:
    """Makes the journal of a folder's new results."""

    def __init__(self, rows: dict[str, Row], file: Callable[[str, str], Path]) -> None:
        self.rows, self._file = dict(rows), file
        self._journal = Journal(
            rows=self.rows, changing=[], new_files={}, superseded="", superseded_files=[], superseded_rows={}
        )
        self._by_stem: dict[tuple[str, str], set[str]] = {}  # names, by their file and each stem that they may have
        for name in rows:
            self._index(name)

    def names_for(self, result: Result) -> Names:
        """The first that no other file of the same name has taken."""
        for names in result.names:
            if not any(_is_of_a_namesake(self.rows[name], result) for name in self._of_stem(names.stem, result)):
                break
        return names

    def add(self, result: Result, model: str) -> str:
        """Returns the name that the result takes."""
        names, inputs = self.names_for(result), Inputs.of(result.cells)
        self.drop_other_contents(names.stem, result, but=names.usual)
        name, earlier = names.usual, Inputs.of(self.rows.get(names.usual, {}))
        if earlier[:2] == inputs[:2] and earlier.conditions != inputs.conditions and self._outlives(name, result):
            name, earlier = names.full, Inputs.of(self.rows.get(names.full, {}))
        is_same = earlier[:3] == inputs[:3]  # then its other files still hold
        if is_same and "surface" not in result.files:
            inputs = inputs._replace(derivative=earlier.derivative)
        if not is_same and self._outlives(name, result):
            self._supersede(name, but=result.files)
        for kind, source in result.files.items():
            if (target := self._file(name, kind)).exists() and not is_ours(target):
                raise foreign_file(target)
            self._journal["new_files"][target.name] = source
            self._journal["changing"].append(name)
        if "drag" in result.cells or not is_same:
            self.rows.pop(name, None)
            self.rows[name] = row_of({"case": name} | result.cells | {"inputs": str(inputs)}, model)
            self._index(name)
        return name

    def drop_other_contents(self, stem: str, result: Result, but: str | None = None) -> None:
        """Supersedes the results that came from an earlier content of its file."""
        for name in self._of_stem(stem, result):
            if name != but and Inputs.of(self.rows[name]).content != Inputs.of(result.cells).content:
                self._supersede(name)

    def journal(self, folder: Path) -> Journal:
        """What it supersedes goes to `superseded`, or to a numbered folder in that, where it replaces nothing."""
        rows, files = self._journal["superseded_rows"], self._journal["superseded_files"]
        for place in itertools.chain([SUPERSEDED], (f"{SUPERSEDED}/{number}" for number in itertools.count(2))):
            has_rows = rows and read_rows(folder / place / "forces.csv").keys() & rows
            if not has_rows and not any((folder / place / name).exists() for name in files):
                break
        return self._journal | {"superseded": place}

    def _index(self, name: str) -> None:
        for end in [len(name), *(at for at, letter in enumerate(name) if letter == "_")]:
            self._by_stem.setdefault((self.rows[name].get("file", ""), name[:end]), set()).add(name)

    def _of_stem(self, stem: str, result: Result) -> list[str]:
        return sorted(self.rows.keys() & self._by_stem.get((export.csv_cell(result.cells["file"]), stem), ()))

    def _outlives(self, name: str, result: Result) -> bool:
        """Whether that name has files, or forces, which the result would not replace."""
        has_forces = "drag" in self.rows.get(name, ()) and "drag" not in result.cells
        return has_forces or any(kind not in result.files and is_ours(self._file(name, kind)) for kind in KINDS)

    def _supersede(self, name: str, but: Collection[str] = ()) -> None:
        if name in self.rows:
            self._journal["superseded_rows"][name] = self.rows.pop(name)
        paths = (self._file(name, kind) for kind in KINDS if kind not in but)
        self._journal["superseded_files"] += [path.name for path in paths if is_ours(path)]
        self._journal["changing"].append(name)


def row_of(cells: Mapping[str, Any], model: str) -> Row:
    return {export.csv_cell(key): export.csv_cell(value) for key, value in {**cells, "model": model}.items()}


def _is_of_a_namesake(row: Row, result: Result) -> bool:
    """Whether the row is of another file of the same name, which still lies in its own folder."""
    is_elsewhere = row.get("folder", "") not in ("", export.csv_cell(result.cells["folder"]))
    is_other = is_elsewhere and Inputs.of(row).content != Inputs.of(result.cells).content
    return is_other and Path(row["folder"], result.cells["file"]).exists()


def read_rows(table: Path) -> dict[str, Row]:
    """By the results' names."""
    try:
        with table.open(newline="", encoding="utf-8", errors="replace") as file:
            return {export.cell_text(row["case"]): row for row in csv.DictReader(file, restval="")}
    except FileNotFoundError:
        return {}


def is_ours(path: Path) -> bool:
    return begins_with(path, _REPORT_SIGNATURE) if path.suffix == ".html" else export.is_our_mesh(path)
