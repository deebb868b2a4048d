"""`evaluate --submission fluidsbench`: a prediction for every cell, as that leaderboard's evaluator takes it."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.cases.fields import Field, source_names, standard_fields
from domino_pipe.cases.units import in_source_terms
from domino_pipe.errors import DataError, listing, warn
from domino_pipe.evaluation.exporting import stored_polygons
from domino_pipe.evaluation.source_order import InSourceOrder
from domino_pipe.inference.coupled_chunks import joined
from domino_pipe.runtime.files import (
    begins_with,
    check_replaceable,
    foreign_file,
    remove_stale_temporaries,
    write_json,
    writing,
)
from domino_pipe.store.external_shuffle import BLOCK_ROWS
from domino_pipe.store.local import LocalFolder

_ROLE = "local_evaluator_input_not_official_submission_artifact"
_MANIFEST, _ENTRY = rb'\{\n  "format": "\w+-native-prediction-chunks', rb'.*"fluidsbench-\w+-entry-v1"'


class Dataset(NamedTuple):
    name: str
    prefix: str  # of its supports
    fields: dict[str, dict[str, int]]  # by part and name: the components
    surface_rows: str = "cells"


_DATASETS = (
    Dataset(
        "drivaerml",
        "",
        {"surface": {"pMeanTrim": 1, "wallShearStressMeanTrim": 3}, "volume": {"pMeanTrim": 1, "UMeanTrim": 3}},
    ),
    Dataset(
        "ahmedml", "ahmedml_", {"surface": {"pMean": 1, "wallShearStressMean": 3}, "volume": {"pMean": 1, "UMean": 3}}
    ),
    Dataset(
        "windsorml",
        "windsorml_",
        {
            "surface": dict.fromkeys(("cpavg", "cfxavg", "cfyavg", "cfzavg"), 1),
            "volume": dict.fromkeys(("velocityxavg", "velocityyavg", "velocityzavg", "pressureavg"), 1),
        },
        surface_rows="points",
    ),
)


class Submission:
    """The folder `submission`, whose cases each appear whole or not at all."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def check(self, cases: Sequence[Case], parts: Sequence[str], trained_on: Sequence[str]) -> None:
        """Refuses, before any work, what the evaluator would refuse or misread. `parts` are the model's."""
        datasets, identifiers = {dataset_of(case).name for case in cases}, [_identifier(case.name) for case in cases]
        if len(datasets) > 1 or len(set(identifiers)) < len(cases):
            raise DataError(
                f"{self._path}: a submission is of one dataset, and these cases are not. Give its store alone."
            )
        if "surface" not in parts or ("volume" not in parts and datasets != {"drivaerml"}):
            raise DataError(
                f"{self._path}: the model predicts only the {parts[0]}, and the leaderboard of {listing(datasets)} "
                "takes no such entry. Train with data.mode=combined."
            )
        check_replaceable(self._path / "entry.json", _ENTRY)
        for case in cases:
            _check_case(case, parts)
            for folder in (self.folder_of(case.name, part) for part in parts):
                if folder.exists() and not begins_with(folder / "manifest.json", _MANIFEST):
                    raise foreign_file(folder)
        if trained_on:
            raise DataError(
                f"{self._path}: the model was trained on the geometry of {listing(trained_on)}, so a submission would "
                "flatter it. Give a store of the test cases alone, or train again with those in split.test."
            )
        if on_points := [case.name for case in cases if case.info.provenance.get("volume_rows_are_points")]:
            warn(f"{listing(on_points)}: their volumes' rows are points, and the leaderboard wants cells.")

    def folder_of(self, name: str, part: str) -> Path:
        return self._path / "cases" / _identifier(name) / part

    def save(self, case: Case, fields: Sequence[Field], rows: InSourceOrder) -> None:
        """`rows` holds every cell of one part."""
        dataset, part = dataset_of(case), fields[0].part
        on_points = part == "surface" and dataset.surface_rows == "points"
        blocks: Iterable[np.ndarray] = (block["predicted"] for block in rows.blocks(only_scored=False))
        if on_points:
            blocks = _on_points(case, joined(list(rows.blocks(only_scored=False)))["predicted"])
        folder, chunks = self.folder_of(case.name, part), []
        remove_stale_temporaries(folder.parent)
        with LocalFolder(folder).replacement() as new, writing(folder):
            (new.scratch / "chunks").mkdir()
            count = 0
            for index, values in enumerate(blocks):
                named = in_source_terms(fields, values, case.info)
                arrays = {name: named[name] for name in dataset.fields[part]}
                if not all(np.isfinite(own).all() for own in arrays.values()):
                    raise DataError(f"{case.origin}: the model's {part} prediction is not finite. Train again.")
                chunks.append(_saved_chunk(new.scratch, index, count, arrays))
                count += len(values)
            manifest = {
                "format": f"{dataset.name}-native-prediction-chunks-candidate",
                "format_version": 1,
                "artifact_role": _ROLE,
                "case_id": _identifier(case.name),
                "support_id": f"{dataset.prefix}{part}_native_{'points' if on_points else 'cells'}",
                "association": "PointData" if on_points else "CellData",
                "total_row_count": count,
                "field_components": dataset.fields[part],
                "chunks": chunks,
            }
            write_json(new.scratch / "manifest.json", manifest)

    def folders(self) -> list[Path]:
        """Those of the cases' parts that are here."""
        folders = [folder for part in PARTS for folder in self._path.glob(f"cases/*/{part}")]
        return [folder for folder in folders if begins_with(folder / "manifest.json", _MANIFEST)]

    def finish(self, case: Case, parts: Sequence[str], run_name: str, earlier: "Submission") -> None:
        """Writes `entry.json`. The user's own identifier and split stay as `earlier` has them."""
        entry = {"submission_id": re.sub(r"[^a-z0-9]+", "-", f"domino-pipe-{run_name}".lower()).strip("-")[:100]}
        entry["split_id"] = "full"
        try:
            entry |= json.loads((earlier._path / "entry.json").read_bytes())
        except FileNotFoundError:
            pass
        except ValueError as error:
            raise DataError(f"{earlier._path / 'entry.json'}: it is no JSON ({error}). Mend or remove it.") from None
        entry["schema"] = f"fluidsbench-{dataset_of(case).name}-entry-v1"
        entry["prediction_scope"] = "surface_and_volume" if "volume" in parts else "surface_only"
        write_json(self._path / "entry.json", entry)


def dataset_of(case: Case) -> Dataset:
    """By the names of its fields."""
    units = case.info.source_units
    names = {name for field in standard_fields("surface") for name in source_names(field, units)}
    flow = {name for field in standard_fields("volume") for name in source_names(field, units)}
    for dataset in _DATASETS:
        if names == dataset.fields["surface"].keys() and (
            not case.rows("volume") or flow >= dataset.fields["volume"].keys()
        ):
            return dataset
    raise DataError(
        f"{case.origin}: its fields ({listing(sorted(names))}) are those of none of the leaderboard's datasets. "
        f"Prepare the dataset's own files, with the preset {listing(dataset.name for dataset in _DATASETS)}."
    )


def _check_case(case: Case, parts: Sequence[str]) -> None:
    facts = case.info.provenance
    if not re.fullmatch(r"run_[0-9]+", _identifier(case.name)):
        cause = "the leaderboard names its cases run_N"
    elif absent := [part for part in parts if not case.rows(part)]:
        cause = f"it has no {absent[0]}"
    elif facts.get("is_reordered") or "recipe" not in facts:
        cause = "its rows are not in the dataset's own order"
    elif facts["recipe"].get("half_model"):
        cause = "its rows were doubled by raw.half_model"
    elif "dropped_surface_rows" in facts or ("volume" in parts and case.rows("volume") != facts["source_volume_rows"]):
        cause = "it lacks some of the source's cells, as with raw.volume_share or raw.drop_invalid_rows"
    else:
        return
    raise DataError(
        f"{case.origin}: it cannot be submitted, since {cause}. Prepare the test cases whole, from the dataset's own "
        "files, into a store of their own."
    )


def _identifier(name: str) -> str:
    return name.rpartition("/")[2]


def _on_points(case: Case, values: np.ndarray) -> Iterator[np.ndarray]:
    """Each point takes the mean of its polygons' values (S, C), weighted by their areas."""
    polygons = stored_polygons(case)
    assert polygons is not None
    sizes, count = np.diff(polygons.offsets), len(polygons.points)
    weights = np.linalg.norm(polygons.measure()[1], axis=1) + 1e-30
    sums = [np.bincount(polygons.corners, np.repeat(weights * column, sizes), count) for column in values.T]
    means = np.stack(sums, 1) / np.bincount(polygons.corners, np.repeat(weights, sizes), count).clip(1e-300)[:, None]
    return iter(np.split(means, range(BLOCK_ROWS, count, BLOCK_ROWS)))


def _saved_chunk(folder: Path, index: int, start: int, arrays: dict[str, Any]) -> dict[str, Any]:
    name, stop = f"chunks/chunk-{index:05}.npz", start + len(next(iter(arrays.values())))
    np.savez(folder / name, raw_cell_id=np.arange(start, stop, dtype=np.int64), **arrays)
    return {
        "chunk_index": index,
        "file": name,
        "sha256": hashlib.sha256((folder / name).read_bytes()).hexdigest(),
        "row_count": stop - start,
        "raw_cell_id_start": start,
        "raw_cell_id_stop": stop,
    }
