"""`optimize`: a shape's file becomes a better one, `steps.csv` and one page."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.errors import ConfigError, DataError, listing
from domino_pipe.geometry.placing import Placing
from domino_pipe.geometry.refinement import with_short_edges
from domino_pipe.geometry.repair import Triangles
from domino_pipe.inference.export import shapes
from domino_pipe.inference.export.fields import write_csv
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.ingest.discovery.patterns import format_suffix
from domino_pipe.ingest.formats.registry import STEP_SUFFIXES
from domino_pipe.prediction.batch_jobs import unreadable_is_named
from domino_pipe.prediction.inputs import InputReader
from domino_pipe.prediction.optimization.function import all_conditions, summary_of
from domino_pipe.prediction.optimization.problem import Goal, Problem
from domino_pipe.prediction.optimization.search import Outcome, searched
from domino_pipe.reports.answers import on_an_optimization
from domino_pipe.reports.changes import change_scene, change_viewer
from domino_pipe.reports.charts import PREDICTED, chart, curve
from domino_pipe.reports.facts import conditions_text, shape_facts
from domino_pipe.reports.labels import title_of
from domino_pipe.reports.pages import write_page
from domino_pipe.reports.scenes import MOST_TRIANGLES
from domino_pipe.runtime.distributed.launchers import detect_launch
from domino_pipe.runtime.files import atomic_path, check_replaceable, remove, remove_stale_temporaries
from domino_pipe.runtime.lock import locked

_TABLE, _PAGE = "steps.csv", "report.html"
_SIGNATURES = {_TABLE: rb"step,cd,cl,", _PAGE: rb"<!doctype html>.*<title>Optimization: "}
_HELD = {"volume": "its volume", "symmetry": "its left-right symmetry", "ground": "what touches the ground"}


def shape_name(trained: TrainedModel) -> str:
    return "optimized.stl" if trained.normalization.span_axis is None else "optimized.dat"


def write_optimization(
    trained: TrainedModel,
    reader: InputReader,
    base: Path,
    out: Path,
    given: dict[str, Any],
    goal: Goal,
    chunk_size: int | None = None,
) -> dict[str, Any]:
    """Returns what `dp.optimize` does, without the vertices, and with the page's `answer`."""
    if detect_launch().world_size > 1:
        raise ConfigError("optimize: one shape is one job, which ranks cannot share. Start it without a launcher.")
    target, conditions = out / shape_name(trained), all_conditions(trained, given)
    if target.resolve() == base.resolve():
        raise DataError(f"{base}: the result would replace it. Use another --out.")
    with unreadable_is_named(base):
        triangles = reader.read(base).bare_shape()
    assert triangles is not None
    if format_suffix(base) in STEP_SUFFIXES:  # a flat face of it is a few huge triangles, which could not bend
        triangles = with_short_edges(triangles)
    problem = Problem(trained, reader.settings, triangles, str(base), conditions, goal, chunk_size)
    with locked(out):
        for name, signature in (_SIGNATURES | {target.name: shapes.SIGNATURE}).items():
            check_replaceable(out / name, signature)
        outcome = searched(problem)
        summary = summary_of(problem, outcome)
        summary["answer"] = on_an_optimization(goal.minimize, outcome.steps[0][goal.minimize], summary)
        remove_stale_temporaries(out)
        # All are finished before any replaces its predecessor, and the page comes last, so that they never disagree.
        with atomic_path(out / _PAGE) as page, atomic_path(out / _TABLE) as table, atomic_path(target) as shape:
            _save_shape(triangles._replace(vertices=outcome.best.vertices), trained, reader, shape)
            write_csv(table, outcome.steps)
            _write_page(page, base.stem, target.name, problem, outcome, summary)
            remove(out / _PAGE)
            remove(out / _TABLE)
    return summary


def _save_shape(triangles: Triangles, trained: TrainedModel, reader: InputReader, path: Path) -> None:
    """In the frame from which the same settings read it back."""
    is_airfoil = trained.normalization.span_axis is not None
    vertices = Placing.of(reader.raw, trained.axes, is_airfoil).undone(triangles.vertices).astype(np.float32)
    if is_airfoil:
        shapes.save_airfoil(vertices[:, [0, 2]], triangles.faces, path)
    else:
        shapes.save_stl(triangles._replace(vertices=vertices), path)


def _write_page(
    path: Path, name: str, file: str, problem: Problem, outcome: Outcome, summary: Mapping[str, Any]
) -> None:
    goal, design, model = problem.goal, problem.design, problem.model
    pairs = list(zip(problem.base.predicted, outcome.best.predicted, strict=True))
    names, rows, scenes = list(dict.fromkeys((goal.minimize, "cd", "cl", *goal.hold))), [], []
    most = MOST_TRIANGLES // len(pairs) ** 0.5
    for base, best in pairs:
        at = f", at {conditions_text(base.shape.conditions.with_angles)}" * (len(pairs) > 1)
        scenes.append(change_scene(f"optimized{at}", model, base, best, int(most)))
        for key in names:
            before, after = base.forces.values[key], best.forces.values[key]
            role = " (lowered)" if key == goal.minimize else " (held)" * (key in goal.hold)
            rows.append([f"{title_of(key)}{role}{at}", f"{before:.4f}", f"{after:.4f}", f"{after - before:+.4f}"])
    first = problem.base.predicted[0]
    scenes.append(change_scene(f"{name} (the baseline)", model, first, first, int(most)))
    kept = [*map(title_of, goal.hold), *(_HELD[key] for key in design.held)]
    kept += [f"the patches {listing(design.fixed_patches)}"] * bool(design.fixed_patches)
    steps, values = ([row[key] for row in outcome.steps] for key in ("step", goal.minimize))
    title = title_of(goal.minimize)
    write_page(
        path,
        "optimization.html",
        summary["answer"],
        shape_facts(model.trained, [base.shape for base, _ in pairs], whose="the baseline's "),
        change_viewer(model, first, scenes),
        [
            chart(
                f"The predicted {title} after each step",
                [curve(title, steps, values, PREDICTED, "lines+markers")],
                "step",
                title,
            )
        ],
        name=name,
        file=file,
        rows=rows,
        kept=listing(kept, 20),
        summary=summary,
        similar=outcome.best.predicted[0].shape.ood.similar,
    )
