"""`polar.html`: the coefficients of each sweep over the angle of attack, with their intervals."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.inference.export.fields import cell_text
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.prediction.polars import Polar
from domino_pipe.prediction.results import Row
from domino_pipe.reports.charts import Chart, chart, curve, error_bars
from domino_pipe.reports.facts import area_unit, conditions_text, run_facts
from domino_pipe.reports.labels import title_of
from domino_pipe.reports.pages import write_page

_COLORS = ("#d9541e", "#1761a8", "#2e8540", "#8a4fb0", "#222222", "#c79a00", "#00939c", "#c2447a", "#7a5230", "#77828c")
_PANELS = (("alpha", "cl"), ("cd", "cl"), ("alpha", "lift_to_drag"), ("alpha", "c_pitch"))
_TITLES = {"alpha": "Angle of attack, in degrees", "lift_to_drag": "L/D"}
_COLUMNS = ("cl", "cd", "lift_to_drag", "c_pitch")


def write_polars(trained: TrainedModel, polars: Sequence[Polar], path: Path) -> None:
    sweeps = [_sweep(polar) for polar in polars]
    write_page(
        path,
        "polar.html",
        _answer(sweeps),
        {"Coefficients": "Drag is along the stream, and lift is across it."} | run_facts(trained),
        charts=polar_charts(polars[-len(_COLORS) :], first_number=max(len(polars) - len(_COLORS), 0) + 1),
        drawn=min(len(polars), len(_COLORS)),
        header=[*map(_title, ("alpha", *_COLUMNS))],
        sweeps=sweeps,
        area_unit=area_unit(trained),
    )


def polar_charts(polars: Sequence[Polar], first_number: int = 1) -> list[Chart]:
    has_moments, charts = any(row["c_pitch"] for polar in polars for row in polar.rows), []
    for across, up in _PANELS if has_moments else (*_PANELS[:-1], ("alpha", "cd")):
        curves = []
        for number, (polar, color) in enumerate(zip(polars, _COLORS, strict=False), first_number):
            bars = {"error_x": error_bars(_reach(polar, across)), "error_y": error_bars(_reach(polar, up))}
            values = _column(polar, across), _column(polar, up)
            curves.append(curve(f"{number}. {polar.file}", *values, color, "lines+markers") | bars)
        caption = f"{_title(up)} against {'the angle of attack' if across == 'alpha' else _title(across)}"
        charts.append(chart(caption, curves, _title(across), _title(up)))
    return charts


def _answer(sweeps: Sequence[dict[str, Any]]) -> str:
    best = max(sweeps, key=lambda sweep: sweep["best"] or (-np.inf,))
    if not best["best"]:
        return "No angle has a drag above zero, so there is no ratio of lift to drag."
    ratio, angle = best["best"]
    return f"The best predicted ratio of lift to drag is {ratio:.1f}, for '{best['file']}' at {angle} degrees."


def _title(name: str) -> str:
    return _TITLES.get(name) or title_of(name)


def _column(polar: Polar, name: str) -> np.ndarray:
    """(angles,), with NaN for a blank."""
    return np.array([float(row.get(name) or "nan") for row in polar.rows])


def _reach(polar: Polar, name: str) -> np.ndarray:
    """(angles,): the intervals' half widths, or NaN."""
    return (_column(polar, f"{name}_high") - _column(polar, f"{name}_low")) / 2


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
