"""Finds the sweeps over the angle of attack among the rows of `forces.csv`."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from domino_pipe.cases.fields import extra_columns
from domino_pipe.inference.export.fields import cell_text, csv_cell
from domino_pipe.inference.inflow import SPEED
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.prediction.results import Row


class Polar(NamedTuple):
    file: str
    conditions: dict[str, float]  # all but the angle of attack
    rows: list[Row]  # from the lowest angle


def polars_in(rows: Iterable[Row], trained: TrainedModel) -> list[Polar]:
    """One for each shape that these weights predicted at several angles, with all else the same."""
    sweeps: dict[tuple[object, ...], Polar] = {}
    for row in rows:
        if row.get("alpha") and row["model"] == trained.label:
            conditions = _other_conditions(row, trained)
            key = row["folder"], row["file"], row["reference_area"], row["reference_length"], *conditions.items()
            sweeps.setdefault(key, Polar(cell_text(row["file"]), conditions, [])).rows.append(row)
    by_angle = [{float(row["alpha"]): row for row in polar.rows} for polar in sweeps.values()]
    return [
        polar._replace(rows=[own[angle] for angle in sorted(own)])
        for polar, own in zip(sweeps.values(), by_angle, strict=True)
        if len(own) > 1
    ]


def _other_conditions(row: Row, trained: TrainedModel) -> dict[str, float]:
    references = trained.normalization.references
    columns = {name: extra_columns(name, len(values)) for name, values in references.items() if name != "alpha"}
    found = {SPEED: _speed(row, columns.pop(SPEED))} if SPEED in columns else {}
    names = ["yaw", *(column for own in columns.values() for column in own)]
    return found | {name: float(cell) for name in names if (cell := row.get(csv_cell(name)))}


def _speed(row: Row, columns: Sequence[str]) -> float:
    """Rounded, since the table's components are."""
    return float(f"{math.hypot(*(float(row[column]) for column in columns)):.5g}")
