"""One self-contained HTML page that shows whether to believe a model."""

import base64
import functools
import io
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.evaluation.scores import SCORE_LABELS, shown
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.reports import pictures
from domino_pipe.runs.journal import read_journal
from domino_pipe.runtime.files import write_text

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2126; max-width: 1040px; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #d5d9de; } p, figcaption { color: #4d5761; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block; overflow-x: auto; }
th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #e4e7ea; }
th:first-child, td:first-child { text-align: left; padding-left: 0; }
figure { margin: 1.2rem 0; } img { max-width: 100%; }
"""
_CASE_COLUMNS = {
    "surface_pressure": "Surface pressure",
    "wall_shear": "Wall shear",
    "velocity": "Velocity",
    "volume_pressure": "Volume pressure",
    "cd": "Cd",
    "cd_true": "Cd, true",
    "cl": "Cl",
    "cl_true": "Cl, true",
}


def write_report(path: Path, metrics: dict[str, Any], trained: TrainedModel, data: DoMINODataset) -> None:
    cases, title = metrics["cases"], f"Surrogate report: {trained.run.resolve().name}"
    seen = sum(data.case(index).fingerprint in trained.state["fingerprints"].values() for index in range(len(data)))
    coverage = (
        f"{metrics['volume_points']:,} volume cells of each case"
        if metrics["volume_points"]
        else "all volume cells inside the box"
    )
    body = [
        f"<h1>{escape(title)}</h1>",
        f"<p>Step {metrics['step']:,}, scored on {len(cases)} case(s) of the split '{escape(metrics['split'])}', "
        "of which the model was "
        f"trained on {seen or 'none'}. Field errors are relative L2 over all surface cells and {coverage}, "
        "averaged over cases. "
        "The trivial predictor gives the training set's mean everywhere.</p>",
        _table(
            ["Score", "Model", "Trivial predictor"],
            (
                [label, shown(key, metrics[key]), shown(key, metrics["trivial"][key])]
                for key, label in SCORE_LABELS.items()
                if metrics[key] is not None
            ),
        ),
    ]
    if records := read_journal(trained.run if trained.run.is_dir() else trained.run.parent):
        body += ["<h2>Training</h2>", _figure(pictures.loss_curves(records), "Loss curves")]
    if with_forces := [case for case in cases.values() if None not in (case["cd"], case["cd_true"])]:
        body += [
            "<h2>Forces</h2>",
            _figure(pictures.coefficient_scatter(with_forces), "Predicted against true Cd and Cl"),
        ]
    for heading, name in _best_and_worst(cases).items():
        figures = data.with_view(data.names.index(name), functools.partial(pictures.case_figures, trained))
        body += [
            f"<h2>{heading}: {escape(name)}</h2>",
            *(_figure(figure, caption) for caption, figure in figures.items()),
        ]
        if len(by_part := cases[name].get("drag_by_part", {})) > 1:
            body.append(
                _table(
                    ["Part", "Cd", "Cd, true"],
                    ([part, shown("cd", own["cd"]), shown("cd", own.get("cd_true"))] for part, own in by_part.items()),
                )
            )
    body += [
        "<h2>Cases</h2>",
        _table(
            ["Case", *_CASE_COLUMNS.values()],
            ([name, *(shown(key, case[key]) for key in _CASE_COLUMNS)] for name, case in cases.items()),
        ),
    ]
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    write_text(
        path, f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n' + "\n".join(body) + "\n</body></html>\n"
    )


def _best_and_worst(cases: dict[str, Any]) -> dict[str, str]:
    """By surface pressure, or else by velocity; among the cases with both parts, if there are two."""
    for keys in (("surface_pressure", "velocity"), ("surface_pressure",), ("velocity",)):
        names = sorted(
            (name for name, case in cases.items() if all(case[key] is not None for key in keys)),
            key=lambda name: cases[name][keys[0]],
        )
        if len(names) > 1:
            return {"Best case": names[0], "Worst case": names[-1]}
    return {"Case": next(iter(cases))}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        "".join(f"<th>{escape(cell)}</th>" for cell in header),
        *("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows),
    ]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _figure(figure: Figure, caption: str) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110, bbox_inches="tight")
    source = "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
    return f'<figure><figcaption>{escape(caption)}</figcaption><img alt="{escape(caption)}" src="{source}"></figure>'
