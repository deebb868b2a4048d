"""The folder that `predict` writes. Any number of jobs add to it, and its files always agree with its table.

A job saves its results in a hidden folder of its own. It then takes its turn to read the table, move them into place
and write the table. What they outdate without replacing it goes to `superseded/`, so that nothing finished is lost.
"""

import contextlib
import csv
import itertools
import json
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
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


class Names(NamedTuple):
    """Those that a result may take."""

    stem: str  # with which all names of the same shape begin
    usual: str
    full: str  # with all its conditions, for when the usual name holds the fields of others


class Result(NamedTuple):
    names: list[Names]  # the later ones tell its file from a namesake in another folder
    cells: dict[str, Any]  # `file`, `folder` and `inputs`; and the forces, if it has a surface
    files: dict[str, str]  # by kind, where each waits


class PredictionFolder:
    """`model` names the weights, in a column of `forces.csv`. Any process may save files, and one publishes them."""

    def __init__(self, path: Path, model: str) -> None:
        self._path, self._table, self._model = path, path / "forces.csv", model
        self._journal, self._staging = path / ".publishing.json", temporary_name(path / "results")
        check_replaceable(self._table, _TABLE_SIGNATURE)
        self._rows = self._read()
        self._waiting: list[Result] = []
        self._failed: list[Result] = []
        self._published = time.monotonic()
        self.names: dict[str, str] = {}  # by their usual names, those that results have taken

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
        is_same &= "drag" in self._rows.get(name, ())
        return self._rows[name] if is_same and all(self._file(name, kind).exists() for kind in kinds) else None

    def save(self, number: int, savers: Mapping[str, Saver], cells: dict[str, Any]) -> dict[str, str]:
        """Gives the `files` of a job's result of that number. A volume alone has no row, and carries its cells."""
        files = {kind: self._staging / self._file(str(number), kind).name for kind in savers}
        for kind, path in files.items():
            savers[kind](path)
        if "drag" not in cells:
            export.add_label(files["volume"], _row(cells, self._model))
        return {kind: os.path.relpath(path, self._path) for kind, path in files.items()}

    def enter(self, result: Result) -> None:
        self._waiting.append(result)
        if time.monotonic() - self._published > _SECONDS_BETWEEN_WRITES:
            self.publish()

    def enter_failure(self, result: Result) -> None:
        """No number may stand under the name of a file that has changed since."""
        self._failed.append(result)

    def publish(self) -> None:
        if self._waiting or (self._failed and self._path.exists()):
            with self._turn():
                plan = _Plan(self._rows, self._file)
                for result in self._failed:
                    plan.drop_other_contents(plan.names_for(result).stem, result)
                for result in self._waiting:
                    if all((self._path / source).exists() for source in result.files.values()):
                        self.names[result.names[0].usual] = plan.add(result, self._model)
                self._waiting, self._failed = [], []
                if plan.touches_files():
                    write_json(self._journal, plan.as_json(self._path))
                self._carry_out(plan.as_json(self._path))
        self._published = time.monotonic()

    def close(self) -> None:
        """Once all that this process saved has been published, or never will be."""
        if not self._journal.exists():
            remove(self._staging)

    def rows_of(self, names: Iterable[str]) -> list[Row]:
        rows = (self._rows.get(self.names.get(name, name), {}) for name in names)
        return [row for row in rows if "drag" in row]

    def _read(self) -> dict[str, Row]:
        """The table's rows, and the labels of the volumes that have none."""
        rows = _read_rows(self._table)
        for path in self._path.glob("[!.]*_volume.vtu"):
            if (name := path.name.removesuffix("_volume.vtu")) not in rows and (label := export.label_of(path)):
                rows[name] = label
        return rows

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with in_turn(self._path / ".forces.lock"):
            check_replaceable(self._table, _TABLE_SIGNATURE)
            self._rows = self._read()
            if self._journal.exists():
                self._carry_out(json.loads(self._journal.read_text()))
            sweep(self._path)
            yield

    def _carry_out(self, plan: dict[str, Any]) -> None:
        """It may be repeated from any point. While a name's files change, that name has no row."""
        if rows := {name: row for name, row in plan["superseded_rows"].items() if "drag" in row}:
            table = self._path / plan["superseded"] / self._table.name
            export.write_cells(table, list((_read_rows(table) | rows).values()))
        if (plan["new_files"] or plan["superseded_files"]) and self._rows.keys() & plan["changing"]:
            self._write({name: row for name, row in self._rows.items() if name not in plan["changing"]})
        if outdated := plan["superseded_files"]:
            self._move({f"{plan['superseded']}/{name}": name for name in outdated})
            log.info(f"{self._path / plan['superseded']}: it now holds the outdated {listing(outdated)}.")
            write_json(self._journal, plan | {"superseded_files": []})  # their names may be about to be taken again
        self._move(plan["new_files"])
        self._write(plan["rows"])
        remove(self._journal)

    def _move(self, sources: dict[str, str]) -> None:
        """`sources` are by their targets. One that is gone was moved before a kill."""
        for target, source in sources.items():
            with writing(self._path / target), contextlib.suppress(FileNotFoundError):
                (self._path / target).parent.mkdir(parents=True, exist_ok=True)
                (self._path / source).replace(self._path / target)

    def _write(self, rows: dict[str, Row]) -> None:
        if with_forces := [row for row in rows.values() if "drag" in row]:
            export.write_cells(self._table, with_forces)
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
            if (target := self._file(name, kind)).exists() and not _is_ours(target):
                raise foreign_file(target)
            self._new_files[target.name] = source
            self._changing.add(name)
        if "drag" in result.cells or not is_same:
            self.rows.pop(name, None)
            self.rows[name] = _row({"case": name} | result.cells | {"inputs": str(inputs)}, model)
            self._index(name)
        return name

    def drop_other_contents(self, stem: str, result: Result, but: str | None = None) -> None:
        """Supersedes the results that came from an earlier content of its file."""
        for name in self._of_stem(stem, result):
            if name != but and Inputs.of(self.rows[name]).content != Inputs.of(result.cells).content:
                self._supersede(name)

    def touches_files(self) -> bool:
        return bool(self._new_files or self._superseded_files)

    def as_json(self, folder: Path) -> dict[str, Any]:
        return {
            "superseded": self._free_place(folder),
            "rows": self.rows,
            "changing": sorted(self._changing),
            "new_files": self._new_files,
            "superseded_files": self._superseded_files,
            "superseded_rows": self._superseded_rows,
        }

    def _free_place(self, folder: Path) -> str:
        """`superseded`, or a numbered folder in it, where nothing would be replaced."""
        for place in itertools.chain([SUPERSEDED], (f"{SUPERSEDED}/{number}" for number in itertools.count(2))):
            has_rows = (
                self._superseded_rows and _read_rows(folder / place / "forces.csv").keys() & self._superseded_rows
            )
            if not has_rows and not any((folder / place / name).exists() for name in self._superseded_files):
                break
        return place

    def _index(self, name: str) -> None:
        for end in [len(name), *(at for at, letter in enumerate(name) if letter == "_")]:
            self._by_stem.setdefault((self.rows[name].get("file", ""), name[:end]), set()).add(name)

    def _of_stem(self, stem: str, result: Result) -> list[str]:
        return sorted(self.rows.keys() & self._by_stem.get((export.csv_cell(result.cells["file"]), stem), ()))

    def _outlives(self, name: str, result: Result) -> bool:
        """Whether that name has files, or forces, which the result would not replace."""
        has_forces = "drag" in self.rows.get(name, ()) and "drag" not in result.cells
        return has_forces or any(kind not in result.files and _is_ours(self._file(name, kind)) for kind in KINDS)

    def _supersede(self, name: str, but: Collection[str] = ()) -> None:
        if name in self.rows:
            self._superseded_rows[name] = self.rows.pop(name)
        paths = (self._file(name, kind) for kind in KINDS if kind not in but)
        self._superseded_files += [path.name for path in paths if _is_ours(path)]
        self._changing.add(name)


def _row(cells: Mapping[str, Any], model: str) -> Row:
    return {export.csv_cell(key): export.csv_cell(value) for key, value in {**cells, "model": model}.items()}


def _is_of_a_namesake(row: Row, result: Result) -> bool:
    """Whether the row is of another file of the same name, which still lies in its own folder."""
    is_elsewhere = row.get("folder", "") not in ("", export.csv_cell(result.cells["folder"]))
    is_other = is_elsewhere and Inputs.of(row).content != Inputs.of(result.cells).content
    return is_other and Path(row["folder"], result.cells["file"]).exists()


def _read_rows(table: Path) -> dict[str, Row]:
    """By the results' names."""
    try:
        with table.open(newline="", encoding="utf-8", errors="replace") as file:
            return {export.cell_text(row["case"]): row for row in csv.DictReader(file, restval="")}
    except FileNotFoundError:
        return {}


def _is_ours(path: Path) -> bool:
    return begins_with(path, _REPORT_SIGNATURE) if path.suffix == ".html" else export.is_our_mesh(path)
