"""A shape that is ready to be predicted on."""

from typing import NamedTuple

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.inference.conditions import Conditions
from domino_pipe.inference.uncertainty.out_of_distribution import UNKNOWN, Likeness

NEWTONS, PER_DENSITY = "N", "N per unit density"


class Shape(NamedTuple):
    case: Case  # with the wetted skin as its geometry
    body: Case  # with all the triangles, whole and repaired
    conditions: Conditions
    likeness: Likeness
    pieces: QuadraturePoints | None  # for a model that reads potential flow
    reference: Reference | None  # for a model that gives forces
    area_factor: float | None  # the area that training would have used, over the reference's; None for no interval
    force_units: str = NEWTONS

    @classmethod
    def of_mesh(cls, case: Case) -> "Shape":
        """A solved case as it is, for a caller that needs nothing of its shape as a whole."""
        return cls(case, case, Conditions(case.info.conditions, ()), UNKNOWN, None, None, None)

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
        if self.force_units == NEWTONS:
            return []
        return ["Forces are per unit density. For newtons, give the density, as in air_density=1.225."]
