"""The folder that `predict` writes. Any number of jobs add to it, and its files always agree with its table.

A job saves its results in a hidden folder of its own. It then takes its turn to read the table, move them into place
and write the table. What they outdate without replacing it goes to `superseded/`, so that nothing finished is lost.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from domino_pipe.errors import DataError, listing, log, warn
from domino_pipe.inference.export import fields as export
from domino_pipe.prediction.results import KINDS, Inputs, Journal, Plan, Result, Row, is_ours, read_rows, row_of
from domino_pipe.runtime.files import (
    begins_with,
    check_replaceable,
    foreign_file,
    remove,
    remove_stale_temporaries,
    temporary_name,
    write_json,
    writing,
)
from domino_pipe.runtime.lock import in_turn

Saver = Callable[[Path], None]
_TABLE_SIGNATURE = rb"case,drag,side_force,"
POLAR_PAGE, POLAR_SIGNATURE = "polar.html", rb"<!doctype html>.*<title>Polar: "
_SECONDS_BETWEEN_WRITES = 2.0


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
                if path.exists() and not is_ours(path):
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
            export.add_label(files["volume"], row_of(cells, self._model))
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
                plan = Plan(self._rows, self._file)
                for result in self._failed:
                    plan.drop_other_contents(plan.names_for(result).stem, result)
                for result in self._waiting:
                    if all((self._path / source).exists() for source in result.files.values()):
                        self.names[result.names[0].usual] = plan.add(result, self._model)
                self._waiting, self._failed = [], []
                journal = plan.journal(self._path)
                if journal["new_files"] or journal["superseded_files"]:
                    write_json(self._journal, journal)
                self._carry_out(journal)
        self._published = time.monotonic()

    def draw_polars(self, draw: Callable[[Iterable[Row], Path], None]) -> None:
        """`draw` gets the table's rows and the page's path. A later change of an angle's row removes the page."""
        if self._table.exists():
            with self._turn():
                draw(self._rows.values(), self._path / POLAR_PAGE)

    def close(self) -> None:
        """Once all that this process saved has been published, or never will be."""
        if not self._journal.exists():
            remove(self._staging)

    def rows_of(self, names: Iterable[str]) -> list[Row]:
        rows = (self._rows.get(self.names.get(name, name), {}) for name in names)
        return [row for row in rows if "drag" in row]

    def _read(self) -> dict[str, Row]:
        """The table's rows, and the labels of the volumes that have none."""
        rows = read_rows(self._table)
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
            remove_stale_temporaries(self._path)
            yield

    def _carry_out(self, plan: Journal) -> None:
        """It may be repeated from any point. While a name's files change, that name has no row."""
        if rows := {name: row for name, row in plan["superseded_rows"].items() if "drag" in row}:
            table = self._path / plan["superseded"] / self._table.name
            export.write_cells(table, list((read_rows(table) | rows).values()))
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
        before, after = ([row for row in own.values() if row.get("alpha")] for own in (self._rows, rows))
        if before != after and begins_with(self._path / POLAR_PAGE, POLAR_SIGNATURE):
            remove(self._path / POLAR_PAGE)
        if with_forces := [row for row in rows.values() if "drag" in row]:
            export.write_cells(self._table, with_forces)
        else:
            remove(self._table)
        self._rows = rows

    def _file(self, name: str, kind: str) -> Path:
        return self._path / (f"{name}_report.html" if kind == "report" else export.mesh_name(name, kind))
