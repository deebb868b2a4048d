"""The folder that `predict` writes. Any number of jobs add to it, and its files always agree with its table.

A job saves its results in a hidden folder of its own. It then takes its turn to read the table, move them into place
and write the table. What they outdate without replacing it goes to `superseded/`, so that nothing finished is lost.
"""

import contextlib
import csv
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from domino_pipe.errors import DataError, listing, log, warn
from domino_pipe.inference import export
from domino_pipe.runtime.files import (
    begins_with,
    check_replaceable,
    foreign_file,
    remove,
    sweep,
    temporary_name,
    write_json,
    writing,
)
from domino_pipe.runtime.lock import in_turn

KINDS = ("volume", "surface", "gradient", "report")
SUPERSEDED = "superseded"
Saver = Callable[[Path], None]
Row = dict[str, str]  # cells as they stand in the table
_TABLE_SIGNATURE, _REPORT_SIGNATURE = rb"case,drag,side_force,", rb"<!doctype html>.*<title>Prediction: "
_SECONDS_BETWEEN_WRITES = 2.0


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


class Result(NamedTuple):
    """Plain JSON, so that ranks can send it."""

    name: str
    full_name: str  # with all its conditions, for when `name` holds the fields of others
    stem: str  # with which all names of the same shape begin
    inputs: str
    cells: dict[str, Any] | None  # None if it has no surface, and so no row
    files: dict[str, str]  # by kind, where each waits


class PredictionFolder:
    """`model` names the weights, in a column of `forces.csv`. Any process may save files, and one publishes them."""

    def __init__(self, path: Path, model: str) -> None:
        self._path, self._table, self._model = path, path / "forces.csv", model
        self._journal, self._staging = path / ".publishing.json", temporary_name(path / "results")
        check_replaceable(self._table, _TABLE_SIGNATURE)
        self._rows = _read_rows(self._table)
        self._waiting: list[Result] = []
        self._outdated: list[tuple[str, str, str]] = []
        self._published = time.monotonic()
        self.names: dict[str, str] = {}  # of the results that had to take their full name

    def check(self, names: Iterable[str], inputs: Iterable[Path]) -> None:
        """Refuses, before any work, results that would replace what they must not."""
        rows, sources = dict(self._rows), {path.resolve() for path in inputs}
        for name in names:
            rows.pop(name, None)
            for kind in KINDS:
                if (path := self._file(name, kind)).resolve() in sources:
                    raise DataError(
                        f"{path}: it is an input, and the results of '{name}' have its name. Use another --out."
                    )
                if path.exists() and not _is_ours(path):
                    raise foreign_file(path)
        if others := [name for name, row in rows.items() if row.get("model") != self._model]:
            warn(f"{self._table}: {listing(others)} were predicted by other weights, so compare with care.")

    def recover(self) -> None:
        """Finishes what a killed job had begun to publish."""
        if self._journal.exists():
            with self._turn():
                pass

    def finished(self, name: str, inputs: Inputs, kinds: Iterable[str]) -> Row | None:
        """The row of an earlier result from the same inputs, if that has all these files."""
        earlier = Inputs.of(self._rows.get(name, {}))
        is_same = earlier == inputs._replace(derivative=inputs.derivative or earlier.derivative)
        return self._rows[name] if is_same and all(self._file(name, kind).exists() for kind in kinds) else None

    def save(self, number: int, savers: Mapping[str, Saver]) -> dict[str, str]:
        """Gives the `files` of a job's result of that number."""
        files = {kind: self._staging / self._file(str(number), kind).name for kind in savers}
        for kind, path in files.items():
            savers[kind](path)
        return {kind: os.path.relpath(path, self._path) for kind, path in files.items()}

    def enter(self, result: Result) -> None:
        self._waiting.append(result)
        if time.monotonic() - self._published > _SECONDS_BETWEEN_WRITES:
            self.publish()

    def enter_failure(self, stem: str, file: Path, content: str) -> None:
        """No number may stand under the name of a file that has changed since."""
        self._outdated.append((stem, export.csv_cell(file.name), content))

    def publish(self) -> None:
        if self._waiting or (self._outdated and self._path.exists()):
            with self._turn():
                plan = _Plan(self._rows, self._file)
                for stem, file, content in self._outdated:
                    plan.drop_other_contents(stem, file, content)
                    plan.drop_files_without_a_row(stem)
                for result in self._waiting:
                    if all((self._path / source).exists() for source in result.files.values()):
                        self.names[result.name] = plan.add(result, self._model)
                self._waiting, self._outdated = [], []
                if plan.touches_files():
                    write_json(self._journal, plan.as_json())
                self._carry_out(plan.as_json())
        self._published = time.monotonic()

    def close(self) -> None:
        """Once all that this process saved has been published, or never will be."""
        if not self._journal.exists():
            remove(self._staging)

    def rows_of(self, names: Iterable[str]) -> list[Row]:
        return [self._rows[own] for name in names if (own := self.names.get(name, name)) in self._rows]

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with in_turn(self._path / ".forces.lock"):
            check_replaceable(self._table, _TABLE_SIGNATURE)
            self._rows = _read_rows(self._table)
            if self._journal.exists():
                self._carry_out(json.loads(self._journal.read_text()))
            sweep(self._path)
            yield

    def _carry_out(self, plan: dict[str, Any]) -> None:
        """It may be repeated from any point. While a name's files change, that name has no row."""
        if plan["superseded_rows"]:
            table = self._path / SUPERSEDED / self._table.name
            export.write_cells(table, list((_read_rows(table) | plan["superseded_rows"]).values()))
        if (plan["new_files"] or plan["superseded_files"]) and self._rows.keys() & plan["changing"]:
            self._write({name: row for name, row in self._rows.items() if name not in plan["changing"]})
        if outdated := plan["superseded_files"]:
            self._move({f"{SUPERSEDED}/{name}": name for name in outdated})
            log.info(f"{self._path / SUPERSEDED}: it now holds the outdated {listing(outdated)}.")
            write_json(self._journal, plan | {"superseded_files": []})  # their names may be about to be taken again
        self._move(plan["new_files"])
        self._write(plan["rows"])
        remove(self._journal)

    def _move(self, sources: dict[str, str]) -> None:
        """`sources` are by their targets. One that is gone was moved before a kill."""
        for target, source in sources.items():
            with writing(self._path / target), contextlib.suppress(FileNotFoundError):
                (self._path / target).parent.mkdir(exist_ok=True)
                (self._path / source).replace(self._path / target)

    def _write(self, rows: dict[str, Row]) -> None:
        if rows:
            export.write_cells(self._table, list(rows.values()))
        else:
            remove(self._table)
        self._rows = rows

    def _file(self, name: str, kind: str) -> Path:
        return self._path / (f"{name}_report.html" if kind == "report" else export.mesh_name(name, kind))


class _Plan:
    """The table as it will be, and the renames that lead there."""

    def __init__(self, rows: dict[str, Row], file: Callable[[str, str], Path]) -> None:
        self.rows, self._file = dict(rows), file
        self._new_files: dict[str, str] = {}  # by name, where each waits
        self._superseded_files: list[str] = []
        self._superseded_rows: dict[str, Row] = {}
        self._changing: set[str] = set()  # the names whose files change
        self._by_file: dict[tuple[str, str], list[str]] = {}  # names, by their file and by each stem that they may have
        for name, row in rows.items():
            for end in [len(name), *(at for at, letter in enumerate(name) if letter == "_")]:
                self._by_file.setdefault((row.get("file", ""), name[:end]), []).append(name)

    def add(self, result: Result, model: str) -> str:
        """Returns the name that the result takes."""
        name, inputs = result.name, Inputs.of({"inputs": result.inputs})
        if result.cells is not None:
            self.drop_other_contents(result.stem, export.csv_cell(result.cells["file"]), inputs.content, but=name)
        earlier = Inputs.of(self.rows.get(name, {}))
        if earlier[:2] == inputs[:2] and earlier.conditions != inputs.conditions and self._left_over(name, result):
            name = result.full_name
            earlier = Inputs.of(self.rows.get(name, {}))
        if earlier[:3] == inputs[:3]:  # its other files still hold
            inputs = inputs if "surface" in result.files else inputs._replace(derivative=earlier.derivative)
        elif self._left_over(name, result) or result.cells is None:
            self._supersede(name, self._left_over(name, result))
        for kind, source in result.files.items():
            if (target := self._file(name, kind)).exists() and not _is_ours(target):
                raise foreign_file(target)
            self._new_files[target.name] = source
            self._changing.add(name)
        if result.cells is not None:
            row = {"case": name} | result.cells | {"inputs": str(inputs), "model": model}
            self.rows.pop(name, None)
            self.rows[name] = {export.csv_cell(key): export.csv_cell(value) for key, value in row.items()}
        return name

    def drop_other_contents(self, stem: str, file: str, content: str, but: str | None = None) -> None:
        """Supersedes the results that came from an earlier file of that name."""
        for name in self._by_file.pop((file, stem), ()):
            if name != but and name in self.rows and Inputs.of(self.rows[name]).content != content:
                self._supersede(name, [kind for kind in KINDS if _is_ours(self._file(name, kind))])

    def drop_files_without_a_row(self, name: str) -> None:
        """Nothing says what a volume alone was made from."""
        if name not in self.rows and name not in self._changing:
            self._supersede(name, [kind for kind in KINDS if _is_ours(self._file(name, kind))])

    def touches_files(self) -> bool:
        return bool(self._new_files or self._superseded_files)

    def as_json(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "changing": sorted(self._changing),
            "new_files": self._new_files,
            "superseded_files": self._superseded_files,
            "superseded_rows": self._superseded_rows,
        }

    def _left_over(self, name: str, result: Result) -> list[str]:
        """The kinds of that name's files which the result does not replace."""
        return [kind for kind in KINDS if kind not in result.files and _is_ours(self._file(name, kind))]

    def _supersede(self, name: str, kinds: Iterable[str]) -> None:
        if name in self.rows:
            self._superseded_rows[name] = self.rows.pop(name)
        self._superseded_files += [self._file(name, kind).name for kind in kinds]
        self._changing.add(name)


def _read_rows(table: Path) -> dict[str, Row]:
    """By the results' names."""
    try:
        with table.open(newline="", encoding="utf-8", errors="replace") as file:
            return {export.cell_text(row["case"]): row for row in csv.DictReader(file, restval="")}
    except FileNotFoundError:
        return {}


def _is_ours(path: Path) -> bool:
    return begins_with(path, _REPORT_SIGNATURE) if path.suffix == ".html" else export.is_our_mesh(path)
