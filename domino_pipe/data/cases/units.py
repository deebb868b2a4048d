"""Refuses cases whose units differ from each other's, and whatever needs units that nobody has declared."""

from collections.abc import Iterable, Sequence

from domino_pipe.cases.case import Case
from domino_pipe.config.findings import how_to_accept, refuse_unless_accepted
from domino_pipe.errors import DataError
from domino_pipe.geometry.repair import longest_side
from domino_pipe.ingest.checks.declared import accepted_for, has_known_units

_OTHER_UNITS = 200  # millimetres are 1,000 times metres, and pascals at 20 m/s are 490 times our pressure
_DECLARE = (
    "Declare how the curator scaled it, as in data.curated={pressure_units: kinematic, inlet_velocity: 38.889}. To "
    "take it as already over the true rho U^2 and U, set data.accept=[undeclared_scaling]."
)


def require_known_units(cases: Iterable[Case]) -> None:
    """For forces and physical fields, and for a run that will give them."""
    for case in cases:
        if not has_known_units(case):
            raise DataError(
                f"{case.origin}: a curated file does not say how its fields were scaled, so forces and physical "
                f"fields cannot be known. {_DECLARE}"
            )


def check_scaling_agrees(case: Case, others_have_units: bool | None) -> None:
    if others_have_units and not has_known_units(case):
        raise DataError(
            f"{case.origin}: this curated file's scaling is undeclared, so its units may differ from those of the "
            f"prepared or declared cases that it is used with. {_DECLARE}"
        )
    if others_have_units is False and has_known_units(case) and "undeclared_scaling" not in accepted_for(case):
        raise DataError(
            f"{case.origin}: its units are known, but the statistics come from curated files whose scaling was not "
            f"declared, and may be in other units. Declare data.curated for those. "
            f"{how_to_accept('undeclared_scaling', 'data')}"
        )


def check_sizes_agree(cases: Sequence[Case]) -> None:
    """Of the bodies' lengths, and of each part's first field, by what the cases record."""
    spans = {"the body's length": [(longest_side(case.info.geometry), case) for case in cases]}
    for key, label in (("surface_fields", "surface pressure"), ("volume_fields", "velocity")):
        moments = [(case.info.moments[key], case) for case in cases if key in case.info.moments]
        spans[f"the range of the {label}"] = [(own["max"][0] - own["min"][0], case) for own, case in moments]
    for label, pairs in spans.items():
        sized = sorted((pair for pair in pairs if pair[0] > 0), key=lambda pair: pair[0])
        if sized and sized[-1][0] > _OTHER_UNITS * sized[0][0]:
            (least, small), (most, large) = sized[0], sized[-1]
            text = (
                f"{large.origin}: {label} is {most:.4g}, but {least:.4g} in {small.origin}, so their units differ. "
                "Prepare or curate them in the same units (raw.mesh_scale, raw.geometry_scale, raw.pressure_units)."
            )
            refuse_unless_accepted("mixed_units", accepted_for(small) + accepted_for(large), text, "data")
