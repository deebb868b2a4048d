"""The folder that `evaluate` writes: its files agree with each other, and none of the user's is replaced."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from domino_pipe.cases.case import PARTS
from domino_pipe.evaluation.submission import Submission
from domino_pipe.inference.export import mesh_name, write_csv
from domino_pipe.runtime.files import begins_with, check_replaceable, remove, sweep, write_json

# How each file begins, by which it is known as ours.
_SUMMARIES = {
    "metrics.json": rb'\{\n  "surface_pressure": .*"trivial": \{',
    "cases.csv": rb"case,surface_pressure,",
    "report.html": rb"<!doctype html>.*<title>Surrogate report: ",
}
_RESULT = rb'\{\n  "key": "\w+",\n  "exported": '
_EXPORT = rb'.*Name="source_row"'


class ScoresFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.submission = path, Submission(path / "submission")

    def begin(self, names: Iterable[str], exports: bool) -> None:
        """Refuses foreign files before any work, and removes the summaries, which are about to be outdated."""
        for name, signature in _SUMMARIES.items():
            check_replaceable(self.path / name, signature)
        for name in names:
            if not _is_torn(self._result_path(name)):
                check_replaceable(self._result_path(name), _RESULT)
            for part in PARTS if exports else ():
                check_replaceable(self.export_path(name, part), _EXPORT)
        for name in _SUMMARIES:
            remove(self.path / name)
        for folder in ("cases", "fields"):
            sweep(self.path / folder)

    def earlier_result(self, name: str, key: str, exported_parts: Iterable[str]) -> dict[str, Any] | None:
        """A case's figures from an attempt with the same weights, data and options."""
        try:
            saved = json.loads(self._result_path(name).read_text())
            is_whole = all(saved["exported"] and self.export_path(name, part).exists() for part in exported_parts)
            return saved["result"] if saved["key"] == key and is_whole else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def forget(self, name: str) -> None:
        """Removes a case's result and its exported or submitted fields."""
        for part in PARTS:
            if begins_with(self.export_path(name, part), _EXPORT):
                remove(self.export_path(name, part))
        self.submission.forget(name)
        remove(self._result_path(name))

    def save_result(self, name: str, key: str, exported: bool, result: dict[str, Any]) -> None:
        write_json(self._result_path(name), {"key": key, "exported": exported, "result": result})

    def keep_only(self, names: Collection[str]) -> None:
        for path in list((self.path / "cases").rglob("*.json")):
            name = path.relative_to(self.path / "cases").with_suffix("").as_posix()
            if name not in names and begins_with(path, _RESULT):
                self.forget(name)

    def finish(self, metrics: dict[str, Any]) -> None:
        """Writes the summaries."""
        write_json(self.path / "metrics.json", metrics)
        rows = []
        for name, case in metrics["cases"].items():
            rows.append({"case": name} | {key: value for key, value in case.items() if not isinstance(value, dict)})
        write_csv(self.path / "cases.csv", rows)

    def export_path(self, name: str, part: str) -> Path:
        return self.path / "fields" / mesh_name(name, part)

    def _result_path(self, name: str) -> Path:
        return self.path / "cases" / f"{name}.json"


def _is_torn(path: Path) -> bool:
    """Empty, or the start of a JSON object, as a crash of the machine may leave it."""
    try:
        json.loads(path.read_bytes())
    except ValueError:
        return begins_with(path, rb"\{|\Z")
    except OSError:
        pass
    return False
