"""Tables for a terminal or a log file."""

import io
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from domino_pipe.reports.labels import score_rows


def table_text(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Columns as wide as their content, whatever the terminal's width. The first is on the left."""
    table = Table(box=None, pad_edge=False)
    for place, title in enumerate(header):
        table.add_column(Text(title), justify="right" if place else "left")
    for row in rows:
        table.add_row(*map(Text, row))
    text = io.StringIO()
    Console(file=text, width=10_000, color_system=None, force_jupyter=False).print(table)
    return text.getvalue().rstrip()


def scores_text(metrics: dict[str, Any], **columns: dict[str, Any]) -> str:
    """By default, the model beside the trivial predictor."""
    columns = columns or {"model": metrics, "trivial": metrics["trivial"]}
    title = f"{len(metrics['cases'])} case(s) of '{metrics['split']}'"
    text = table_text([title, *columns], score_rows(metrics, *columns.values()))
    if metrics["trained_on"]:
        text += f"\nThe model was trained on the geometry of {len(metrics['trained_on'])} of these cases."
    if metrics["volume_points"]:
        text += f"\nVolume scores are of a sample: at most {metrics['volume_points']:,} cells of each case."
    if metrics["from_geometry"]:
        text += "\nPredictions are of the bare geometry, as `predict` makes them."
    return text


def changes_text(rows: Sequence[dict[str, Any]]) -> str:
    """Of the rows of `changes.csv`."""
    lines = []
    for row in rows:
        bounds = row["delta_cd_low"], row["delta_cd_high"]
        interval = "" if bounds[0] is None else "{:+.3f} to {:+.3f}".format(*bounds)
        lines.append([row["case"], f"{row['delta_cd']:+.4f}", interval, row["cd_verdict"], f"{row['delta_cl']:+.4f}"])
    return table_text(["variant", "change of Cd", "interval", "verdict", "change of Cl"], lines)
