"""`compare`: a baseline and its variants become `changes.csv` and one page."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.errors import ConfigError, DataError
from domino_pipe.inference.conditions import combinations, condition_columns
from domino_pipe.inference.export.fields import write_csv
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.prediction.batch_jobs import Outcome, run_jobs, unreadable_is_named
from domino_pipe.prediction.comparison import Predicted, changes
from domino_pipe.prediction.inputs import InputReader, files_for, result_names
from domino_pipe.prediction.results import SUPERSEDED, read_rows
from domino_pipe.reports.answers import chance_text, on_a_comparison
from domino_pipe.reports.changes import LAYERS, change_scene, change_viewer
from domino_pipe.reports.facts import shape_facts
from domino_pipe.reports.pages import write_page
from domino_pipe.reports.scenes import triangle_budget
from domino_pipe.runtime.distributed.manager import failing_together, join_ranks
from domino_pipe.runtime.files import atomic_path, check_replaceable, remove, remove_stale_temporaries, writing
from domino_pipe.runtime.lock import locked

_SIGNATURES = {"changes.csv": rb"case,rank,delta_cd,", "report.html": rb"<!doctype html>.*<title>Comparison: "}


def write_comparison(
    trained: TrainedModel,
    reader: InputReader,
    base: Path,
    variants: Sequence[Path],
    out: Path,
    given: dict[str, Any],
    chunk_size: int | None = None,
) -> list[dict[str, Any]]:
    """Returns the table's rows. A bad variant stops no other: one DataError at the end lists them."""
    model, writes = ShapeModel(trained, chunk_size, reader.settings), join_ranks().rank == 0

    def shape_in(path: Path, **sizes: float) -> Shape:
        return model.shape_of(reader.read(path).bare_shape(), conditions, str(path), sizes=sizes)

    def predicted(shape: Shape) -> Predicted:
        return Predicted(shape, model.forces(shape))

    with contextlib.ExitStack() as stack:
        with failing_together():
            model.checked_parts("surface")
            conditions, *others = combinations(given, trained.normalization, trained.inflow).values()
            if others:
                raise ConfigError("compare: it takes one value of each condition. Run it once for each.")
            files = _variant_files(base, variants)
            names = result_names(files)
            with unreadable_is_named(base):
                baseline = predicted(shape_in(base))
            if writes:
                stack.enter_context(locked(out))
            for name, signature in _SIGNATURES.items():
                check_replaceable(out / name, signature)
        assert baseline.shape.reference is not None
        area, most = baseline.shape.reference.area, triangle_budget(len(files) + 1, LAYERS)
        # Every variant is on the baseline's area, or else a thicker wing's drag could look lower.
        outcomes = list(
            run_jobs(
                "compare",
                files,
                lambda at, _: shape_in(files[at], area=area),
                lambda at, shape: _shown(names[at], model, baseline, predicted(shape), most),
                trained.device,
            )
        )
        failures = list(dict.fromkeys(outcome.failure for outcome in outcomes if outcome.failure))
        ranked = sorted((own for own in outcomes if not own.failure), key=lambda own: own.result["row"]["delta_cd"])
        for rank, own in enumerate(ranked, 1):
            own.result["row"] = {"case": names[own.place], "rank": rank} | own.result["row"]
        rows = [
            own.result["row"] | condition_columns(conditions.with_angles) | {"model": trained.label} for own in ranked
        ]
        with failing_together():
            if writes and rows:
                remove_stale_temporaries(out)
                # Both files are finished before either replaces its predecessor, and they never disagree.
                with atomic_path(out / "report.html") as page, atomic_path(out / "changes.csv") as table:
                    write_csv(table, rows)
                    _write_page(page, model, base.stem, baseline, ranked, failures, most)
                    remove(out / "report.html")
            elif writes:
                _set_aside(out, names)
                if not (out / "changes.csv").exists():  # the page then only says why
                    _write_page(out / "report.html", model, base.stem, baseline, [], failures, most)
    if failures:
        raise DataError("\n".join(failures))
    return rows


def _set_aside(out: Path, failed: Sequence[str]) -> None:
    """No number may stand under the name of a variant that can no longer be read."""
    if read_rows(out / "changes.csv").keys().isdisjoint(failed):
        return
    with writing(out / SUPERSEDED):
        (out / SUPERSEDED).mkdir(exist_ok=True)
        for path in filter(Path.exists, (out / name for name in _SIGNATURES)):
            path.replace(out / SUPERSEDED / path.name)


def _variant_files(base: Path, variants: Sequence[Path]) -> list[Path]:
    """A baseline that merely lies in the variants' folder is none of them."""
    files = [file for file in files_for(variants) if file in variants or file.resolve() != base.resolve()]
    if not files:
        raise DataError(f"{variants[0]}: it holds no shape but the baseline. Add the variants.")
    return files


def _shown(name: str, model: ShapeModel, base: Predicted, variant: Predicted, most: int) -> dict[str, Any]:
    """All that the table and the page hold of a variant, as plain values."""
    remarks = {"warnings": variant.shape.case.info.warnings, "similar": variant.shape.ood.similar}
    return remarks | {"row": changes(base, variant), "scene": change_scene(name, model, base, variant, most)}


def _write_page(
    path: Path, model: ShapeModel, name: str, base: Predicted, ranked: list[Outcome], failures: list[str], most: int
) -> None:
    variants, info = [own.result for own in ranked], base.shape.case.info
    ends = [0.0, *(own["row"][f"delta_cd{end}"] or 0.0 for own in variants for end in ("", "_low", "_high"))]
    low, span = min(ends), max(np.ptp(ends), 1e-9)
    scenes = [*(own["scene"] for own in variants), change_scene(f"{name} (the baseline)", model, base, base, most)]
    write_page(
        path,
        "comparison.html",
        on_a_comparison([own["row"] for own in variants], len(failures)),
        shape_facts(model.trained, [base.shape], whose="the baseline's "),
        change_viewer(model, base, scenes) if variants else None,
        base=base.forces.values | {"name": name, "warnings": info.warnings, "similar": base.shape.ood.similar},
        no_intervals=_why_no_intervals(model.trained, base),
        variants=variants,
        failures=failures,
        chance_text=chance_text,
        along_bar=lambda change: f"{(change - low) / span:.2%}",
    )


def _why_no_intervals(trained: TrainedModel, base: Predicted) -> str | None:
    if not trained.state["residuals"]:
        return trained.why_no_intervals()
    is_unknown = base.shape.area_factor is None
    return "the model's errors at these conditions, or on this area, are unknown." if is_unknown else None
