"""`evaluate`: scores a run on every cell of a store's cases, shared over ranks and resumable by case."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference, integrate
from domino_pipe.cases.units import in_source_terms
from domino_pipe.config.coercion import plain
from domino_pipe.config.loading import load_config, parse_overrides
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.derived.view import CaseView
from domino_pipe.data.opening import find_cases
from domino_pipe.data.sampling.sampler import Sampler
from domino_pipe.distributed.manager import failing_together, gather_from_ranks, join_ranks
from domino_pipe.errors import ConfigError, DataError, listing, log
from domino_pipe.evaluation.scores import FIELD_SCORES, RelativeErrors, finite, summary
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.inference import export
from domino_pipe.inference.trained import CHUNK_ROWS, TrainedModel
from domino_pipe.runtime.files import sweep, write_json
from domino_pipe.runtime.progress import Progress
from domino_pipe.runtime.threads import thread_count
from domino_pipe.store.description import digest

_OVERRIDABLE = ("device", "cache_dir", "drop_invalid_rows", "curated")


@dataclass(frozen=True)
class Options:
    split: str | None = None
    checkpoint: str = "latest"
    model: str | None = None
    volume_points: int | None = None
    chunk_size: int = CHUNK_ROWS
    export: bool = False
    report: bool = True


def evaluate(run: Path, store: Path, out: Path, options: Options, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Writes `metrics.json`, `cases.csv` and `report.html` into `out`, and returns the metrics."""
    manager = join_ranks()
    torch.set_num_threads(thread_count())
    results = {}
    with failing_together():
        given = parse_overrides(overrides)
        if given.keys() - {"data"} or set(given.get("data") or ()) - set(_OVERRIDABLE):
            raise ConfigError(
                f"{' '.join(overrides)}: a run fixes that. Only these can change: "
                f"{listing(f'data.{key}' for key in _OVERRIDABLE)}."
            )
        trained = TrainedModel(run, load_config(None, overrides).data.device, options.checkpoint, options.model)
        config = load_config(plain(trained.config) | {"data": plain(trained.data_config)}, overrides).data
        split, names = _chosen_cases(trained, store, options.split)
        data = DoMINODataset(store, config, names, trained.normalization)
        mine = range(manager.rank, len(data), manager.world_size)
        with Progress("evaluate") as progress:
            scorer = _Scorer(trained, options, out)
            for done, index in enumerate(mine, 1):
                results[data.names[index]] = data.with_view(index, scorer.result)
                progress.update(done / len(mine), f"{done}/{len(mine)} cases")
    results = {name: result for share in gather_from_ranks(results) for name, result in share.items()}
    cases = [results[name] for name in data.names]
    metrics: dict[str, Any] = summary(cases, cases) | {
        "trivial": summary([case["trivial"] for case in cases], cases),
        "split": split,
        "step": trained.state["step"],
        "volume_points": options.volume_points,
        "cases": dict(zip(data.names, cases, strict=True)),
    }
    with failing_together():
        if manager.rank == 0:
            write_json(out / "metrics.json", metrics)
            flat = [
                {"case": name} | {key: value for key, value in case.items() if not isinstance(value, dict)}
                for name, case in metrics["cases"].items()
            ]
            export.write_csv(out / "cases.csv", flat)
            if options.report:
                from domino_pipe.reports.evaluation import write_report

                write_report(out / "report.html", metrics, trained, data)
    return metrics


def _chosen_cases(trained: TrainedModel, store: Path, asked: str | None) -> tuple[str, list[str]]:
    """Unless told otherwise: the run's validation cases if the store has them, else its test cases, else all."""
    present, lists = list(find_cases(store)), trained.state["split"]
    if asked is None:
        asked = next((name for name in ("val", "test") if lists[name] and set(lists[name]) <= set(present)), "all")
        seen = [name for name in present if name in lists["train"]] if asked == "all" else []
        log.info(
            f"Scoring the split '{asked}'" + (f", with {len(seen)} names that the run was trained on." if seen else ".")
        )
    if asked == "all":
        return asked, present
    if not lists[asked]:
        raise ConfigError(f"--split {asked}: {trained.run} has no such cases. Choose another split, or `all`.")
    if absent := [name for name in lists[asked] if name not in present]:
        raise DataError(
            f"{store}: it lacks the run's {asked} cases {listing(absent)}. Give the run's own store, or --split all."
        )
    return asked, lists[asked]


class _Scorer:
    def __init__(self, trained: TrainedModel, options: Options, out: Path) -> None:
        self._trained, self._options, self._out = trained, options, out
        weights = xxhash.xxh3_128()
        for tensor in trained.state["model"].values():
            weights.update(tensor.reshape(-1).contiguous().view(torch.uint8).numpy())
        self._identity = [
            weights.hexdigest(),
            *(trained.state[key] for key in ("config", "normalization", "training_set")),
            options.volume_points,
        ]
        sweep(out / "cases")

    def result(self, sampler: Sampler, view: CaseView) -> dict[str, Any]:
        """The case's figures, from an earlier attempt if that had the same weights, data and options."""
        case = view.case
        path, key = self._out / "cases" / f"{case.name}.json", digest([self._identity, case.fingerprint])
        try:
            saved = json.loads(path.read_text())
            if saved["key"] == key and (
                not self._options.export
                or (saved["exported"] and all(self._export_path(case, part).exists() for part in view.parts))
            ):
                return saved["result"]
        except (OSError, ValueError, KeyError, TypeError):
            pass
        result: dict[str, Any] = dict.fromkeys((*FIELD_SCORES, "cd", "cl", "cd_true", "cl_true"))
        result["trivial"] = dict(self._trained.training_set["mean_coefficients"])
        for part in view.parts:
            self._score_part(sampler, view, part, result)
        write_json(path, {"key": key, "exported": self._options.export, "result": result})
        return result

    def _score_part(self, sampler: Sampler, view: CaseView, part: str, result: dict[str, Any]) -> None:
        case, table, key = view.case, view.table(part), f"{part}_fields"
        columns, mean = (
            self._trained.normalization.columns[key],
            np.array(self._trained.normalization.statistics[key]["mean"]),
        )
        errors, trivial = RelativeErrors(part, columns), RelativeErrors(part, columns)
        limit = self._options.volume_points if part == "volume" else None
        chunks = self._trained.fields(sampler, view, part, self._options.chunk_size, limit)
        kept = []
        for span, predicted, chunk in chunks:
            if not np.isfinite(predicted).all():
                raise DataError(
                    f"{case.origin}: the model's {part} prediction is not finite. Check the case with `inspect`, "
                    "or train again."
                )
            if key in case.arrays:
                true = table.true_fields(span)
                areas = chunk["surface_areas"].cpu().numpy() if part == "surface" else None  # type: ignore[union-attr]
                errors.add(predicted, true, areas)
                trivial.add(mean, true, areas)
            if part == "surface" or self._options.export:
                kept.append((table.store_rows(span), predicted))
        result |= errors.result()
        result["trivial"] |= trivial.result()
        if kept:
            rows, predicted = (np.concatenate(pieces) for pieces in zip(*kept, strict=True))
            order = np.argsort(rows)
            if part == "surface":
                result |= self._coefficients(case, predicted[order])
            if self._options.export:
                self._export(case, part, rows[order], predicted[order], columns)

    def _coefficients(self, case: Case, predicted: np.ndarray) -> dict[str, Any]:
        arrays, names = case.arrays, case.info.surface_patches
        cells = arrays["surface_mesh_centers"][:], case.outward_normals(), arrays["surface_areas"][:]
        patch_ids = arrays["surface_part_ids"][:] if "surface_part_ids" in arrays else None
        reference = Reference.of(case, self._trained.config.forces)
        found: dict[str, Any] = {}
        by_part: dict[str, dict[str, float]] = {name: {} for name in names}
        sources = {"": predicted} | ({"_true": arrays["surface_fields"][:]} if "surface_fields" in arrays else {})
        for suffix, fields in sources.items():
            loads = integrate(*cells, fields, patch_ids, len(names))
            found |= {name + suffix: finite(value) for name, value in reference.coefficients(loads.sum(0)).items()}
            found[f"cd_friction{suffix}"] = reference.friction_drag(loads.sum(0)) if fields.shape[1] >= 4 else None
            for name, own in zip(names, loads, strict=True):
                by_part[name][f"cd{suffix}"] = reference.coefficients(own)["cd"]
        solver = {f"{name}_solver": value for name, value in case.info.solver_coefficients.items()}
        return found | solver | {"reference_area": reference.area, "drag_by_part": by_part}

    def _export_path(self, case: Case, part: str) -> Path:
        return self._out / "fields" / f"{case.name}_{part}.{'vtp' if part == 'surface' else 'vtu'}"

    def _export(self, case: Case, part: str, rows: np.ndarray, predicted: np.ndarray, columns: list[str]) -> None:
        """In the source's row order: on its polygons, or on points where the case keeps no cells."""
        source_rows = case.arrays[f"{part}_source_rows"][:][rows]
        order = np.argsort(source_rows)
        rows, arrays = rows[order], {"source_row": source_rows[order]}
        fields = self._trained.normalization.fields(part)
        named = in_source_terms(fields, predicted[order], case.info)
        arrays |= {f"{name}_predicted": values for name, values in named.items()}
        if f"{part}_fields" in case.arrays:
            for name, true in in_source_terms(fields, case.arrays[f"{part}_fields"][:][rows], case.info).items():
                arrays |= {f"{name}_true": true, f"{name}_error": named[name] - true}
        if f"{part}_polygon_points" in case.arrays:
            polygons = Polygons(*(case.arrays[f"surface_polygon_{name}"][:] for name in Polygons._fields))
            mesh = export.polygon_mesh(polygons.subset(np.isin(np.arange(len(polygons.offsets) - 1), source_rows)))
        else:
            mesh = export.point_cloud(case.arrays[f"{part}_mesh_centers"][:][rows], as_grid=part == "volume")
        export.save_mesh(mesh, arrays, self._export_path(case, part))
