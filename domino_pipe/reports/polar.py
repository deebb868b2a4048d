"""`polar.html`: the coefficients of each sweep over the angle of attack, with their intervals."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from domino_pipe.inference.export.fields import cell_text
from domino_pipe.prediction.polars import Polar
from domino_pipe.prediction.results import Row
from domino_pipe.reports.labels import conditions_text, title_of
from domino_pipe.reports.pages import write_page

_MOST_CURVES = 10  # as many as there are colours
_PANELS = (("alpha", "cl"), ("cd", "cl"), ("alpha", "lift_to_drag"), ("alpha", "c_pitch"))
_TITLES = {"alpha": "Angle of attack, in degrees", "lift_to_drag": "L/D"}
_COLUMNS = ("cl", "cd", "lift_to_drag", "c_pitch")


def write_polars(run: str, polars: Sequence[Polar], path: Path) -> None:
    sweeps = [_sweep(polar) for polar in polars]
    write_page(
        path,
        "polar.html",
        run=run,
        chart=polar_chart(polars[-_MOST_CURVES:], first_number=max(len(polars) - _MOST_CURVES, 0) + 1),
        drawn=min(len(polars), _MOST_CURVES),
        header=[*map(_title, ("alpha", *_COLUMNS))],
        sweeps=sweeps,
    )


def polar_chart(polars: Sequence[Polar], first_number: int = 1) -> Figure:
    figure = Figure((9, 7), layout="constrained")
    has_moments = any(row["c_pitch"] for polar in polars for row in polar.rows)
    panels = _PANELS if has_moments else (*_PANELS[:-1], ("alpha", "cd"))
    for plot, (across, up) in zip(figure.subplots(2, 2).flat, panels, strict=True):
        for number, polar in enumerate(polars, first_number):
            values = _column(polar, across), _column(polar, up)
            bars = {"xerr": _reach(polar, across), "yerr": _reach(polar, up)}
            plot.errorbar(*values, **bars, marker="o", ms=4, elinewidth=0.8, capsize=2, label=f"{number}. {polar.file}")
        plot.set(xlabel=_title(across), ylabel=_title(up))
        plot.grid(alpha=0.25)
    legend = figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    for text in legend.get_texts():
        text.set_parse_math(False)  # a file's name may hold dollar signs
    return figure


def _title(name: str) -> str:
    return _TITLES.get(name) or title_of(name)


def _column(polar: Polar, name: str) -> np.ndarray:
    """(angles,), with NaN for a blank."""
    return np.array([float(row.get(name) or "nan") for row in polar.rows])


def _reach(polar: Polar, name: str) -> np.ndarray | None:
    """(angles,): the intervals' half widths, if there are any."""
    reach = (_column(polar, f"{name}_high") - _column(polar, f"{name}_low")) / 2
    return reach if np.isfinite(reach).any() else None


def _sweep(polar: Polar) -> dict[str, Any]:
    best, first = max(polar.rows, key=lambda row: float(row["lift_to_drag"] or "-inf")), polar.rows[0]
    return {
        "file": polar.file,
        "conditions": conditions_text({name: [value] for name, value in polar.conditions.items()}),
        "area": float(first["reference_area"]),
        "best": best["lift_to_drag"] and (float(best["lift_to_drag"]), best["alpha"]),
        "rows": [[row["alpha"], *(_cell(row, name) for name in _COLUMNS)] for row in polar.rows],
        "warnings": dict.fromkeys(cell_text(row["warnings"]) for row in polar.rows if row["warnings"]),
        "notes": cell_text(first["notes"]),
    }


def _cell(row: Row, name: str) -> str:
    if not row[name]:
        return "-"
    digits, low, high = 1 if name == "lift_to_drag" else 4, row.get(f"{name}_low"), row.get(f"{name}_high")
    return f"{float(row[name]):.{digits}f}" + (f" ({float(low):.4f} to {float(high):.4f})" if low and high else "")
