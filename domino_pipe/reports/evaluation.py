"""One self-contained HTML page that shows whether to believe a model."""

import functools
from pathlib import Path
from typing import Any

from domino_pipe.evaluation.scoring import Evaluation
from domino_pipe.reports import charts, pictures
from domino_pipe.reports.labels import label, score_rows, shown, shown_coefficients
from domino_pipe.reports.pages import write_page
from domino_pipe.runs.journal import read_journal


def write_report(path: Path, evaluation: Evaluation) -> None:
    metrics, trained, _ = evaluation
    cases = metrics["cases"]
    records = read_journal(trained.run if trained.run.is_dir() else trained.run.parent)
    with_forces = [case for case in cases.values() if None not in (case["cd"], case["cd_true"])]
    fields = [field.name for part in trained.parts for field in trained.normalization.fields(part)]
    keys = [*fields, "cd", "cd_true", "cl", "cl_true"]
    write_page(
        path,
        "evaluation.html",
        run=trained.run.resolve().name,
        metrics=metrics,
        scores=score_rows(metrics, metrics, metrics["trivial"]),
        losses=charts.loss_curves(records) if records else None,
        forces=charts.coefficient_scatter(with_forces, shown_coefficients(metrics)) if with_forces else None,
        shown_cases=[_shown_case(evaluation, heading, name) for heading, name in _best_and_worst(cases).items()],
        case_header=["Case", *map(label, keys)],
        case_rows=[[name, *(shown(key, case[key]) for key in keys)] for name, case in cases.items()],
    )


def _shown_case(evaluation: Evaluation, heading: str, name: str) -> dict[str, Any]:
    metrics, trained, data = evaluation
    figures = data.with_view(data.names.index(name), functools.partial(pictures.case_figures, trained))
    by_patch = metrics["cases"][name].get("drag_by_part", {})
    patches = [[patch, shown("cd", own["cd"]), shown("cd", own.get("cd_true"))] for patch, own in by_patch.items()]
    return {"heading": heading, "name": name, "figures": figures, "patches": patches}


def _best_and_worst(cases: dict[str, Any]) -> dict[str, str]:
    """By surface pressure, or else by velocity; among the cases with both parts, if there are two."""
    for keys in (("surface_pressure", "velocity"), ("surface_pressure",), ("velocity",)):
        errors = {name: case[keys[0]] for name, case in cases.items() if all(case[key] is not None for key in keys)}
        if len(errors) > 1:
            names = sorted(errors, key=errors.__getitem__)
            return {"Best case": names[0], "Worst case": names[-1]}
    return {"Case": next(iter(cases))}
