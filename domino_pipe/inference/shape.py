"""A shape that is ready to be predicted on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference
from domino_pipe.geometry.halves import Mirrored
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.geometry.repair import Triangles
from domino_pipe.geometry.skin.wetted import Skin
from domino_pipe.inference.conditions import Conditions
from domino_pipe.models.out_of_distribution import OodScore

NEWTONS, PER_DENSITY = "N", "N per unit density"
PER_SPAN = {NEWTONS: "N/m", PER_DENSITY: "N/m per unit density"}  # in two dimensions


class Body(NamedTuple):
    """The way from a user's triangles to the wetted skin, which a gradient follows back."""

    mirror: Mirrored | None  # None if the triangles were a whole body
    whole: Case  # with all the triangles, mirrored and repaired
    skin: Skin | None  # None if the air reaches all of those
    wetted: Case  # with the skin as its geometry
    sewn: Triangles | None = None  # the user's, with their seams closed, if they had any


class Shape(NamedTuple):
    body: Body
    case: Case  # the body's wetted case, under these conditions
    conditions: Conditions
    points: QuadraturePoints | None  # None if the model has no use for them
    inputs: Mapping[str, Tensor]  # the batch keys that follow from those points
    ood: OodScore
    reference: Reference | None = None  # None if no forces are asked for
    area_factor: float | None = None  # the area that training would have used, over the reference's; None: no interval
    force_units: str = NEWTONS

    def notes(self) -> list[str]:
        """What a reader must know to understand its numbers."""
        notes = self.conditions.notes() + self.unit_notes()
        if self.reference and self.reference.length is None:
            notes.append(
                "The moments have no coefficients, since each training case took its reference length from a table. "
                "Give this shape's, as in forces.length=0.84."
            )
        return notes

    def unit_notes(self) -> list[str]:
        if self.force_units in (NEWTONS, PER_SPAN[NEWTONS]):
            return []
        return ["Forces are per unit density. For newtons, give the density, as in air_density=1.225."]


def bare(case: Case, rows: Mapping[str, np.ndarray] | None = None) -> Case:
    """A copy with the geometry alone, and with the arrays `rows`."""
    geometry = {name: array for name, array in case.arrays.items() if name.startswith("stl_")}
    return replace(case, arrays=geometry | dict(rows or {}))
