"""`compare`: a baseline and its variants become `changes.csv` and one page."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.errors import ConfigError, DataError
from domino_pipe.geometry.repair import longest_side
from domino_pipe.inference.conditions import combinations, condition_columns
from domino_pipe.inference.export.fields import write_csv
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.prediction.batch_jobs import Outcome, run_jobs, unreadable_is_named
from domino_pipe.prediction.comparison import Predicted, changes, local_changes, running_change
from domino_pipe.prediction.inputs import InputReader, files_for, result_names
from domino_pipe.prediction.results import SUPERSEDED, read_rows
from domino_pipe.reports.labels import conditions_text
from domino_pipe.reports.pages import write_page
from domino_pipe.reports.views import around_zero, body_view, painted, points_of
from domino_pipe.runtime.distributed.manager import failing_together, join_ranks
from domino_pipe.runtime.files import atomic_path, check_replaceable, remove, remove_stale_temporaries, writing
from domino_pipe.runtime.lock import locked

_SIGNATURES = {"changes.csv": rb"case,rank,delta_cd,", "report.html": rb"<!doctype html>.*<title>Comparison: "}
_EYES = ("from the front", "from behind, on the other side", "from below")
_LEAST_MOVE, _LEAST_DRAG = 1e-3, 0.05  # ends of the colour scales: of the longest side, and of 1 / the reference area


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
        found = reader.read(path)  # always as a bare shape, so that no solver's mesh shows in a change
        triangles = found.triangles or (found.surface.triangles() if found.surface else None)
        return model.shape_of(triangles, conditions, str(path), sizes=sizes)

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
        area, axes = baseline.shape.reference.area, baseline.shape.reference.axes
        # Every variant is on the baseline's area, or else a thicker wing's drag could look lower.
        outcomes = list(
            run_jobs(
                "compare",
                files,
                lambda at, _: shape_in(files[at], area=area),
                lambda _, shape: _shown(baseline, predicted(shape), axes),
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
                    _write_page(page, trained, base.stem, baseline, ranked, failures)
                    remove(out / "report.html")
            elif writes:
                _set_aside(out, names)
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


def _shown(base: Predicted, variant: Predicted, axes: np.ndarray) -> dict[str, Any]:
    """All that the table and the page hold of a variant, as plain values."""
    case = variant.shape.case
    views = {eye: body_view(case, axes, eye) for eye in _EYES}
    moves, drags = local_changes(base, variant, points_of(views))
    row, least_move = changes(base, variant), _LEAST_MOVE * longest_side(case.info.geometry)
    least_drag = _LEAST_DRAG / base.forces.values["reference_area"]
    return {
        "row": row,
        "warnings": case.info.warnings,
        "similar": variant.shape.ood.similar,
        "moves": painted(views, moves, around_zero(moves, least_move), "RdBu_r"),
        "drags": painted(views, drags, around_zero(drags, least_drag), "RdBu_r"),
        "sum": _running_sum(base, variant, axes),
    }


def _running_sum(base: Predicted, variant: Predicted, axes: np.ndarray) -> dict[str, Any]:
    """In a unit square whose y points down, before the variant's side view."""
    stations, sums = running_change(base, variant, axes[0])
    low, high = min(sums.min(), -1e-3), max(sums.max(), 1e-3)
    along, _, up = (variant.forces.points.centers.numpy() @ axes.T).T
    across, heights = np.linspace(0, 1, len(stations)), (up.max() - up) / max(np.ptp(up), 1e-30)
    slots = np.searchsorted(stations[::2], along)
    filled = [(across[min(2 * slot, len(across) - 1)], heights[slots == slot]) for slot in np.unique(slots)]
    outline = [(x, own.min()) for x, own in filled] + [(x, own.max()) for x, own in reversed(filled)]

    def height(value: Any) -> Any:
        return (high - value) / (high - low)

    ticks = [(f"{end:+.3f}", height(end)) for end in (low, high) if abs(end) > 0.12 * (high - low)]
    lines = {
        "curve": zip(across, height(sums), strict=True),
        "zero": [(0, height(0)), (1, height(0))],
        "outline": outline,
    }
    texts = {name: " ".join(f"{x:.4f},{y:.4f}" for x, y in line) for name, line in lines.items()}
    return texts | {"ticks": [("0", height(0)), *ticks], "end": height(sums[-1])}


def _write_page(
    path: Path, trained: TrainedModel, name: str, base: Predicted, ranked: list[Outcome], failures: list[str]
) -> None:
    variants = [own.result for own in ranked]
    ends = [0.0, *(own["row"][f"delta_cd{end}"] or 0.0 for own in variants for end in ("", "_low", "_high"))]
    low, span, info = min(ends), max(np.ptp(ends), 1e-9), base.shape.case.info
    write_page(
        path,
        "comparison.html",
        run=trained.run.resolve().name,
        conditions=conditions_text(base.shape.conditions.with_angles),
        notes=variants[0]["row"]["notes"],
        base=base.forces.values | {"name": name, "warnings": info.warnings, "similar": base.shape.ood.similar},
        no_intervals=_why_no_intervals(trained, base),
        variants=variants,
        failures=failures,
        along_bar=lambda change: f"{(change - low) / span:.2%}",
    )


def _why_no_intervals(trained: TrainedModel, base: Predicted) -> str | None:
    if not trained.state["residuals"]:
        return trained.why_no_intervals()
    return (
        "the model's errors at these conditions, or on this area, are unknown."
        if base.shape.area_factor is None
        else None
    )
