"""A run's charts: its losses, and its coefficients against the true ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from domino_pipe.reports.labels import title_of

TRUE, PREDICTED = "#222222", "#d9541e"


def loss_curves(records: list[dict[str, Any]]) -> Figure:
    figure = Figure((9, 3), layout="constrained")
    plot = figure.subplots()
    for name, label, color, marker in (("loss", "training", TRUE, ""), ("val_loss", "validation", PREDICTED, "o")):
        if points := [(record["step"], record[name]) for record in records if name in record]:
            plot.plot(*np.array(points).T, label=label, color=color, marker=marker, lw=1, ms=3)
    plot.set(xlabel="step", ylabel="loss", yscale="log")
    plot.grid(alpha=0.25, which="both")
    plot.legend()
    return figure


def coefficient_scatter(cases: list[dict[str, Any]], names: Sequence[str]) -> Figure:
    figure = Figure((3.3 * len(names), 3.3), layout="constrained")
    for plot, name in zip(figure.subplots(1, len(names)), names, strict=True):
        true, predicted = np.array([(case[f"{name}_true"], case[name]) for case in cases]).T
        bounds = predicted
        if cases[0].get(f"{name}_low") is not None:
            bounds = np.array([(case[f"{name}_low"], case[f"{name}_high"]) for case in cases]).T
            plot.vlines(true, *bounds, color=PREDICTED, lw=1, alpha=0.4)
        low, high = min(true.min(), bounds.min()), max(true.max(), bounds.max())
        ends = low - 0.1 * (high - low) - 1e-3, high + 0.1 * (high - low) + 1e-3
        plot.plot(ends, ends, color="#999999", lw=1)
        plot.scatter(true, predicted, color=PREDICTED, s=22, zorder=3)
        plot.set(
            xlabel=f"true {title_of(name)}", ylabel=f"predicted {title_of(name)}", xlim=ends, ylim=ends, aspect="equal"
        )
        plot.grid(alpha=0.25)
    return figure
