"""Which way a case's stream runs, and its body's own axes."""

import numpy as np

from domino_pipe.cases.angles import body_axes
from domino_pipe.cases.case import Case


def flow_direction(case: Case) -> np.ndarray:
    """(3,): that of `inlet_velocity` if it is a vector, or else that of the drag, or else +x."""
    inlet = case.info.conditions.get("inlet_velocity", [])
    direction = np.array(inlet if len(inlet) == 3 else case.info.force_reference.get("drag_direction") or (1, 0, 0))
    return direction / np.linalg.norm(direction)


def axes_of(case: Case) -> np.ndarray:
    """(3, 3): the body's own, which point aft, sideways and up."""
    reference = case.info.force_reference
    return body_axes(reference.get("downstream") or flow_direction(case), reference.get("lift_direction") or (0, 0, 1))
