"""A new shape's reference area and length, which mean what they meant in training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import MEASURED_AREAS, UNKNOWN, Reference, force_reference
from domino_pipe.cases.records import ForceReference
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.errors import ConfigError
from domino_pipe.inference.trained import TrainedModel

_MOST_MEASURED, _USUAL_MISMATCH, _WORST_MISMATCH = 32, 0.02, 0.05  # a solver's coarse mesh rounds off the outline


def shared_reference(cases: Sequence[Case], forces: ForcesConfig) -> ForceReference:
    """What the training cases' references say of a new shape's. A size that came from a table, case by case, says
    nothing, unless it is an area that can be measured on the shape."""
    references = [case.info.force_reference or force_reference(forces) for case in cases]
    shared = references[0].copy()
    varying = [key for key, value in shared.items() if any(other.get(key) != value for other in references)]
    if "drag_direction" in varying:
        shared["drag_direction"] = None
    if "axles" in varying:
        del shared["axles"]
    if "length" in varying:
        shared["length"] = UNKNOWN
    if "area" in varying:
        measured = cases[:: -(-len(cases) // _MOST_MEASURED)]
        areas = np.array([Reference.of(case, forces).area for case in measured])
        shared["area"] = _measure_that_fits(measured, areas, forces)
        shared["share_of_wetted_area"] = float(np.median(areas / [case.info.geometry["area"] for case in measured]))
    return shared


def _measure_that_fits(cases: Sequence[Case], areas: np.ndarray, forces: ForcesConfig) -> str:
    for name in MEASURED_AREAS:
        mismatches = np.abs([Reference.of(case, forces, area=name).area for case in cases] / areas - 1)
        if np.median(mismatches) < _USUAL_MISMATCH and mismatches.max() < _WORST_MISMATCH:
            return name
    return UNKNOWN


def reference_of(trained: TrainedModel, case: Case, given: Mapping[str, Any]) -> tuple[Reference, float | None]:
    """The case's reference with the `given` sizes, and the factor that takes a coefficient's error to its area.

    The factor is None where nothing says on what area the errors were measured.
    """
    check_area_is_known(trained, given)
    reference = Reference.of(case, trained.config.forces, **given)
    usual = case.info.force_reference
    if "area" not in given:
        return reference, 1.0
    if usual.get("area") != UNKNOWN:
        return reference, Reference.of(case, trained.config.forces).area / reference.area
    if "share_of_wetted_area" in usual:
        return reference, usual["share_of_wetted_area"] * case.info.geometry["area"] / reference.area
    # With no share on record, a number is taken to mean what the table's did.
    return reference, None if given["area"] in MEASURED_AREAS else 1.0


def solved_reference(trained: TrainedModel, case: Case) -> Reference:
    """For a stored case. Its own area serves, unless `predict` would measure it."""
    usual_area = trained.training_set["force_reference"].get("area")
    sizes = {"area": usual_area} if usual_area in MEASURED_AREAS else {}
    return Reference.of(case, trained.config.forces, **sizes)


def check_area_is_known(trained: TrainedModel, given: Mapping[str, Any]) -> None:
    if trained.training_set["force_reference"].get("area") == UNKNOWN and "area" not in given:
        raise ConfigError(
            f"forces.area: each training case of {trained.run} took its reference area from a table, and the run knows "
            "no measure of the shape that gives it. Give this shape's, defined as the table's was, as in "
            "forces.area=2.6 (area=2.6 for a Predictor)."
        )
