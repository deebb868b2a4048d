"""The folder that `predict` writes: its files agree with each other, and no input or file of the user's is replaced."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from domino_pipe.cases.case import PARTS
from domino_pipe.errors import DataError, listing, warn
from domino_pipe.inference import export
from domino_pipe.runtime.files import check_replaceable, foreign_file, remove

_TABLE_SIGNATURE = rb"case,drag,side_force,"


class PredictionFolder:
    """`model` names the weights, in a column of `forces.csv`."""

    def __init__(self, path: Path, model: str) -> None:
        self._path, self._table, self._model = path, path / "forces.csv", model

    def check(self, names: Iterable[str], inputs: Iterable[Path]) -> None:
        """Refuses, before any work, results that would replace what they must not."""
        check_replaceable(self._table, _TABLE_SIGNATURE)
        rows, sources = self._rows(), {path.resolve() for path in inputs}
        for name in names:
            # Version 0.1.0 left no mark in its meshes, but listed them, with no model.
            is_unmarked = not rows.pop(export.csv_cell(name), {"model": "absent"}).get("model")
            for path in (self._mesh_path(name, part) for part in PARTS):
                if path.resolve() in sources:
                    raise DataError(
                        f"{path}: it is an input, and the results of '{name}' have its name. Use another --out."
                    )
                if path.exists() and not (is_unmarked or export.is_our_mesh(path)):
                    raise foreign_file(path)
        if others := [name for name, row in rows.items() if row.get("model") != self._model]:
            warn(f"{self._table}: {listing(others)} were predicted by other weights, so compare with care.")

    def save(self, name: str, meshes: dict[str, Any], forces: dict[str, Any] | None) -> None:
        """Replaces all earlier results of that name, and keeps those of other names."""
        for part in reversed(PARTS):  # a volume may still fail
            if part in meshes:
                meshes[part](self._mesh_path(name, part))
            else:
                remove(self._mesh_path(name, part))
        rows = self._rows()
        earlier = rows.pop(export.csv_cell(name), None)
        if forces is not None:
            cells = forces | {"model": self._model}
            rows[name] = {export.csv_cell(column): export.csv_cell(value) for column, value in cells.items()}
        if rows:
            export.write_cells(self._table, list(rows.values()))
        elif earlier:
            remove(self._table)

    def _rows(self) -> dict[str, dict[str, str]]:
        """The table's cells as they stand, by their first."""
        if not self._table.exists():
            return {}
        with self._table.open(newline="", encoding="utf-8", errors="replace") as file:
            return {row["case"]: row for row in csv.DictReader(file)}

    def _mesh_path(self, name: str, part: str) -> Path:
        return self._path / export.mesh_name(name, part)
