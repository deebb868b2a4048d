"""The folder that `predict` writes: its files agree with each other, and no input or file of the user's is replaced."""

import csv
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from domino_pipe.errors import DataError, listing, warn
from domino_pipe.inference import export
from domino_pipe.runtime.files import begins_with, check_replaceable, foreign_file, remove, sweep

KINDS = ("volume", "surface", "gradient", "report")  # in the order of saving, since a volume may still fail
Saver = Callable[[Path], None]
_TABLE_SIGNATURE, _REPORT_SIGNATURE = rb"case,drag,side_force,", rb"<!doctype html>.*<title>Prediction: "
_SECONDS_BETWEEN_WRITES = 2.0


class PredictionFolder:
    """`model` names the weights, in a column of `forces.csv`. The column `inputs` vouches for a name's files.

    Any process may save files. One keeps the table.
    """

    def __init__(self, path: Path, model: str) -> None:
        self._path, self._table, self._model = path, path / "forces.csv", model
        check_replaceable(self._table, _TABLE_SIGNATURE)
        self._rows: dict[str, dict[str, str]] = {}  # the table's cells as they stand, by their first
        if self._table.exists():
            with self._table.open(newline="", encoding="utf-8", errors="replace") as file:
                self._rows = {row["case"]: row for row in csv.DictReader(file, restval="")}
        self._written = time.monotonic()

    def check(self, names: Iterable[str], inputs: Iterable[Path]) -> None:
        """Refuses, before any work, results that would replace what they must not."""
        rows, sources = dict(self._rows), {path.resolve() for path in inputs}
        for name in names:
            # Version 0.1.0 left no mark in its meshes, but listed them, with no model.
            is_unmarked = not rows.pop(export.csv_cell(name), {"model": "absent"}).get("model")
            for kind in KINDS:
                if (path := self._file(name, kind)).resolve() in sources:
                    raise DataError(
                        f"{path}: it is an input, and the results of '{name}' have its name. Use another --out."
                    )
                if path.exists() and not (_is_ours(path) or (is_unmarked and kind in ("surface", "volume"))):
                    raise foreign_file(path)
        if others := [name for name, row in rows.items() if row.get("model") != self._model]:
            warn(f"{self._table}: {listing(others)} were predicted by other weights, so compare with care.")

    def finished(self, name: str, inputs: str, kinds: Iterable[str]) -> dict[str, str] | None:
        """The row of an earlier result from the same inputs, if that has all these files."""
        row = self._rows.get(export.csv_cell(name), {})
        is_same = inputs and row.get("inputs", "").startswith(inputs)  # it may go on to name a gradient
        return row if is_same and all(self._file(name, kind).exists() for kind in kinds) else None

    def begin(self, names: Iterable[str]) -> None:
        """These are about to be replaced, so a later call must not take them for finished."""
        sweep(self._path)
        if rows := self.rows_of(names):
            for row in rows:
                row["inputs"] = ""
            self.write()

    def save(self, name: str, savers: Mapping[str, Saver]) -> None:
        """Replaces all earlier files of that name."""
        for kind in KINDS:
            savers.get(kind, remove)(self._file(name, kind))

    def enter(self, name: str, cells: dict[str, Any] | None) -> None:
        """Replaces that name's row, and keeps the others."""
        self._rows.pop(export.csv_cell(name), None)
        if cells is not None:
            row = {"case": name} | cells | {"model": self._model}
            self._rows[export.csv_cell(name)] = {export.csv_cell(key): export.csv_cell(row[key]) for key in row}
        if time.monotonic() - self._written > _SECONDS_BETWEEN_WRITES:
            self.write()

    def rows_of(self, names: Iterable[str]) -> list[dict[str, str]]:
        return [self._rows[cell] for cell in map(export.csv_cell, names) if cell in self._rows]

    def write(self) -> None:
        if self._rows:
            export.write_cells(self._table, list(self._rows.values()))
        else:
            remove(self._table)
        self._written = time.monotonic()

    def _file(self, name: str, kind: str) -> Path:
        return self._path / (f"{name}_report.html" if kind == "report" else export.mesh_name(name, kind))


def _is_ours(path: Path) -> bool:
    return begins_with(path, _REPORT_SIGNATURE) if path.suffix == ".html" else export.is_our_mesh(path)
