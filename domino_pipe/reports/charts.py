"""Charts, as the plain values that Plotly draws."""

import html
from collections.abc import Sequence
from typing import Any

import numpy as np

from domino_pipe.errors import printable
from domino_pipe.reports.labels import title_of

Chart = dict[str, Any]  # a `caption`, and Plotly's `data` and `layout`
TRUE, PREDICTED, GREY = "#222222", "#d9541e", "#9aa3ab"


def as_text(name: str) -> str:
    """Plotly would take a user's tags for markup, but it shows their entities as they were."""
    return html.escape(printable(name), quote=False)


def numbers(values: Any) -> list[float | None]:
    """To six digits. A gap in a line is None."""
    return [float(f"{value:.6g}") if np.isfinite(value) else None for value in np.asarray(values, float).ravel()]


def curve(name: str, x: Any, y: Any, color: str | None = None, mode: str = "lines", **options: Any) -> dict[str, Any]:
    style = {"line": {"color": color, "width": 2}, "marker": {"color": color, "size": 6}}
    return {"name": as_text(name), "x": numbers(x), "y": numbers(y), "mode": mode} | style | options


def error_bars(reaches: Any) -> dict[str, Any]:
    return {"array": numbers(reaches), "thickness": 1, "width": 2}


def chart(caption: str, curves: Sequence[dict[str, Any]], x: str, y: str, **y_axis: Any) -> Chart:
    """`x` and `y` are the axes' titles."""
    layout = {"xaxis": {"title": {"text": as_text(x)}}, "yaxis": {"title": {"text": as_text(y)}} | y_axis}
    return {"caption": printable(caption), "data": list(curves), "layout": layout}


def loss_curves(records: list[dict[str, Any]]) -> Chart:
    curves = []
    for name, label, color, mode in (
        ("loss", "training", TRUE, "lines"),
        ("val_loss", "validation", PREDICTED, "lines+markers"),
    ):
        if points := [(record["step"], record[name]) for record in records if name in record]:
            steps, losses = np.array(points).T
            curves.append(curve(label, steps, losses, color, mode))
    return chart("The loss during training", curves, "step", "loss", type="log")


def coefficient_scatter(cases: dict[str, dict[str, Any]], name: str) -> Chart:
    """Of the cases' scores, by their names."""
    true, predicted, high = np.array(
        [[own[name + end] for end in ("_true", "", "_high")] for own in cases.values()], float
    ).T
    ends, title = [min(true.min(), predicted.min()), max(true.max(), predicted.max())], title_of(name)
    dots = curve("case", true, predicted, PREDICTED, "markers", text=list(map(as_text, cases)), showlegend=False)
    curves = [
        curve("exact", ends, ends, GREY, showlegend=False, hoverinfo="skip"),
        dots | {"error_y": error_bars(high - predicted)},
    ]
    caption = f"{title}, predicted against solved" + ", with 90% intervals" * bool(np.isfinite(high).any())
    return chart(caption, curves, f"solved {title}", f"predicted {title}")
