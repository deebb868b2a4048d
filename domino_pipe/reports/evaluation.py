"""One self-contained HTML page that shows whether to believe a model."""

from pathlib import Path
from typing import Any

from domino_pipe.evaluation.scoring import Evaluation
from domino_pipe.reports import charts
from domino_pipe.reports.answers import on_a_model
from domino_pipe.reports.facts import area_unit, run_facts, run_name
from domino_pipe.reports.labels import label, score_rows, shown, shown_coefficients
from domino_pipe.reports.pages import write_page
from domino_pipe.reports.scenes import viewer_of
from domino_pipe.reports.solved import SolvedScenes
from domino_pipe.runs.journal import read_journal
from domino_pipe.runtime.progress import Progress


def write_report(path: Path, evaluation: Evaluation) -> None:
    metrics, trained, data = evaluation
    fields = [field.name for part in trained.parts for field in trained.normalization.fields(part)]
    measure = next(
        (key for key in fields if any(case[key] is not None for case in metrics["cases"].values())), fields[0]
    )
    cases = dict(sorted(metrics["cases"].items(), key=lambda pair: -(pair[1][measure] or 0)))
    maker, scenes = SolvedScenes(trained, len(cases)), []
    with Progress("report") as progress:
        for name in cases:
            scenes.append(data.with_view(data.names.index(name), maker.scene))
            progress.update(len(scenes) / len(cases), f"{len(scenes)}/{len(cases)} cases")
    with_forces = {name: case for name, case in cases.items() if None not in (case["cd"], case["cd_true"])}
    drawn = [charts.coefficient_scatter(with_forces, name) for name in shown_coefficients(metrics) if with_forces]
    if records := read_journal(trained.run if trained.run.is_dir() else trained.run.parent):
        drawn.append(charts.loss_curves(records))
    keys = [*fields, "cd", "cd_true", "cl", "cl_true"]
    write_page(
        path,
        "evaluation.html",
        on_a_model(metrics),
        _reference_facts(with_forces, area_unit(trained)) | run_facts(trained),
        viewer_of(scenes, maker.layers["surface"], maker.layers["volume"]),
        drawn,
        run=run_name(trained),
        metrics=metrics,
        measure=label(measure).lower(),
        scores=score_rows(metrics, metrics, metrics["trivial"]),
        patches=[_by_patch(case) for case in cases.values()],
        case_header=["Case", *map(label, keys)],
        case_rows=[[name, *(shown(key, case[key]) for key in keys)] for name, case in cases.items()],
    )


def _reference_facts(cases: dict[str, Any], unit: str) -> dict[str, str]:
    areas = sorted({float(f"{case['reference_area']:.5g}") for case in cases.values()})
    if not areas:
        return {}
    sizes = f"each case's own reference area, from {areas[0]:g} to {areas[-1]:g}"
    sizes = sizes if len(areas) > 1 else f"a reference area of {areas[0]:g}"
    return {"Coefficients": f"They are on {sizes} {unit}, at each case's own conditions."}


def _by_patch(case: dict[str, Any]) -> list[list[str]]:
    patches = case.get("drag_by_part", {})
    return [[patch, shown("cd", own["cd"]), shown("cd", own.get("cd_true"))] for patch, own in patches.items()]
