"""The folder that `evaluate` writes. Its files are all of one model, and each is replaced only by a finished successor.

An evaluation writes into a hidden folder of the same layout, case by case, and moves its files into place at the end.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.errors import DataError, listing, log
from domino_pipe.evaluation.submission import Submission
from domino_pipe.inference.export.fields import mesh_name, write_csv
from domino_pipe.runtime.files import (
    begins_with,
    check_replaceable,
    remove,
    remove_stale_temporaries,
    write_json,
    write_text,
    writing,
)
from domino_pipe.store.description import digest

# How each file begins, by which it is known as ours. They are moved into place in this order.
_SUMMARIES = {
    "cases.csv": rb"case,surface_pressure,",
    "metrics.json": rb'\{\n  "surface_pressure": .*"trivial": \{',
    "report.html": rb"<!doctype html>.*<title>Surrogate report: ",
}
_RESULT = rb'\{\n  "key": "\w+",\n  "exported": '
_EXPORT = rb'.*Name="source_row"'
_UNFINISHED, _NOTICE, _ENTRY = ".unfinished", "EVALUATE_WAS_INTERRUPTED.txt", "submission/entry.json"
_NOTICE_TEXT = "This folder holds files of two evaluations. Run `evaluate` into it again to finish this one:"


class Record(TypedDict):
    """`cases/NAME.json`."""

    key: str  # of the model, the case and the options that `result` depends on
    exported: dict[str, str]  # by the path of exported or submitted fields: the key that they were made with
    model: str
    case: str  # its fingerprint
    result: dict[str, Any]


class Layout:
    """Where a folder of scores keeps each case's files."""

    def __init__(self, path: Path) -> None:
        self.path, self.submission = path, Submission(path / "submission")

    def export_path(self, name: str, part: str) -> Path:
        return self.path / "fields" / mesh_name(name, part)

    def record_path(self, name: str) -> Path:
        return self.path / "cases" / f"{name}.json"

    def relative(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def recorded_names(self) -> list[str]:
        paths = [path for path in (self.path / "cases").rglob("[!.]*.json") if begins_with(path, _RESULT)]
        return [path.relative_to(self.path / "cases").as_posix().removesuffix(".json") for path in paths]

    def record(self, name: str) -> Record | None:
        """None if it is absent, torn, or of a release that did not record the model."""
        try:
            record = json.loads(self.record_path(name).read_bytes())
        except (OSError, ValueError):
            return None
        return record if isinstance(record, dict) and record.keys() == Record.__required_keys__ else None  # type: ignore[return-value]

    def fields(self) -> list[str]:
        """The exported and submitted fields that are here."""
        meshes = [path for part in PARTS for path in (self.path / "fields").rglob(mesh_name("[!.]*", part))]
        exported = [path for path in meshes if begins_with(path, _EXPORT)]
        return sorted(map(self.relative, [*exported, *self.submission.folders()]))


class ScoresFolder:
    """One evaluation's use of the folder, whose lock the first rank holds.

    Attributes:
        finished: The folder itself.
        unfinished: Where this evaluation writes. The same command finds it again after a kill.
    """

    def __init__(self, path: Path, model: str, settings: Sequence[Any], exports: bool, submits: bool) -> None:
        """`model` is its fingerprint, and `settings` are the options that a case's result depends on."""
        self._model, self._settings, self._exports, self._submits = model, list(settings), exports, submits
        self.finished = Layout(path)
        self.unfinished = Layout(path / _UNFINISHED / f"{model[:12]}-{digest([*settings, exports, submits])[:12]}")

    def begin(self, cases: Sequence[Case], parts: Sequence[str]) -> None:
        """Refuses, before any work, to replace the user's files or to leave another model's fields beside ours."""
        finished = self.finished
        if begins_with(notice := finished.path / _NOTICE, _NOTICE_TEXT.encode()):
            _publish(Layout(finished.path / _UNFINISHED / Path(notice.read_text().split()[-1]).name), finished)
        for name, signature in _SUMMARIES.items():
            check_replaceable(finished.path / name, signature)
        replaced: set[str] = set()
        for case in cases:
            if not _is_torn(finished.record_path(case.name)):
                check_replaceable(finished.record_path(case.name), _RESULT)
            own_parts = [part for part in parts if case.rows(part)]
            for part in own_parts if self._exports else ():
                check_replaceable(finished.export_path(case.name, part), _EXPORT)
            replaced.update(self._paths(case.name, own_parts))
        valid = replaced | self._valid_fields({case.name: case.fingerprint for case in cases})
        if stale := [path for path in finished.fields() if path not in valid]:
            raise DataError(
                f"{finished.path}: it holds fields of another model, of an earlier release or of cases that have "
                f"changed, which this evaluation would not replace: {listing(stale, 3)}. Choose another --out, or "
                "move or delete those."
            )
        with writing(finished.path):
            self.unfinished.path.mkdir(parents=True, exist_ok=True)
        for name in _SUMMARIES:
            remove(self.unfinished.path / name)
        for folder in ("", "cases", "fields"):
            remove_stale_temporaries(self.unfinished.path / folder)

    def earlier_result(self, case: Case, parts: Sequence[str]) -> dict[str, Any] | None:
        """A case's figures from an attempt with the same weights, data and options, if its fields are there too."""
        key = self._key(case)
        for layout in (self.unfinished, self.finished):
            record, paths = layout.record(case.name), self._paths(case.name, parts)
            has_fields = all((layout.path / path).exists() for path in paths)
            if record and has_fields and {record["key"], *map(record["exported"].get, paths)} == {key}:
                return record["result"]
            remove(self.unfinished.record_path(case.name))
        return None

    def save_result(self, case: Case, parts: Sequence[str], result: dict[str, Any]) -> None:
        """After its fields are written. Fields of the same model and case that it does not replace stay on record."""
        key, earlier = self._key(case), self.finished.record(case.name)
        kept = earlier["exported"] if earlier and self._is_of(earlier, case.fingerprint) else {}
        exported = kept | dict.fromkeys(self._paths(case.name, parts), key)
        record = Record(key=key, exported=exported, model=self._model, case=case.fingerprint, result=result)
        write_json(self.unfinished.record_path(case.name), record)

    def save_summaries(self, metrics: dict[str, Any]) -> None:
        write_json(self.unfinished.path / "metrics.json", metrics)
        rows = []
        for name, case in metrics["cases"].items():
            rows.append({"case": name} | {key: value for key, value in case.items() if not isinstance(value, dict)})
        write_csv(self.unfinished.path / "cases.csv", rows)

    def finish(self, names: Collection[str]) -> None:
        """Moves all into place. The notice tells of a kill in that moment, and lets the next evaluation complete it."""
        finished = self.finished
        write_text(finished.path / _NOTICE, f"{_NOTICE_TEXT} {self.unfinished.path.name}\n")
        _publish(self.unfinished, finished)
        for name in set(finished.recorded_names()).difference(names):
            record = finished.record(name)
            if not (record and record["model"] == self._model and record["exported"]):
                remove(finished.record_path(name))
        attempts = list((finished.path / _UNFINISHED).glob("*"))
        of_other_models = [path for path in attempts if not path.name.startswith(self._model[:12])]
        for path in [finished.path / _UNFINISHED] if of_other_models == attempts else of_other_models:
            remove(path)

    def _key(self, case: Case) -> str:
        """A thinned curated case has loads only while `data.accept` vouches for its surface."""
        return digest([self._model, case.fingerprint, bool(case.info.loads), self._settings])

    def _is_of(self, record: Record, fingerprint: str) -> bool:
        return (record["model"], record["case"]) == (self._model, fingerprint)

    def _paths(self, name: str, parts: Sequence[str]) -> list[str]:
        """Of the fields that this evaluation writes for a case."""
        layout = self.finished
        paths = [layout.export_path(name, part) for part in parts if self._exports]
        paths += [layout.submission.folder_of(name, part) for part in parts if self._submits]
        return list(map(layout.relative, paths))

    def _valid_fields(self, fingerprints: Mapping[str, str]) -> set[str]:
        """Those that this model made, of cases that are not known to have changed."""
        valid: set[str] = set()
        for name in self.finished.recorded_names():
            record = self.finished.record(name)
            if record and self._is_of(record, fingerprints.get(name, record["case"])):
                valid.update(record["exported"])
        return valid


def _publish(new: Layout, finished: Layout) -> None:
    """Only renames, and can be run again from any point at which it was killed."""
    metrics, report = "metrics.json", finished.path / "report.html"
    with writing(finished.path):
        if (new.path / metrics).exists() and report.exists() and not (new.path / report.name).exists():
            earlier = (finished.path / metrics).read_bytes() if (finished.path / metrics).exists() else None
            if earlier != (new.path / metrics).read_bytes():
                log.info(f"{report} is removed, since it showed other scores.")
                report.unlink()
        for name in new.recorded_names():
            if record := new.record(name):
                for path in [*record["exported"], new.relative(new.record_path(name))]:
                    _move(new.path / path, finished.path / path)
        for path in [_ENTRY, *_SUMMARIES]:
            _move(new.path / path, finished.path / path)
        (finished.path / _NOTICE).unlink()
    remove(new.path)


def _move(source: Path, target: Path) -> None:
    if not source.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_dir():  # a rename cannot replace a folder
        target.rename(source.with_name(f"{source.name}.replaced"))
    source.replace(target)


def _is_torn(path: Path) -> bool:
    """Empty, or the start of a JSON object, as a crash of the machine may leave it."""
    try:
        json.loads(path.read_bytes())
    except ValueError:
        return begins_with(path, rb"\{|\Z")
    except OSError:
        pass
    return False
