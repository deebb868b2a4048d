"""What the user has declared or accepted of a case. The case carries it, so that every check sees the same."""

import dataclasses
from collections.abc import Collection

from domino_pipe.cases.case import Case


def accepted_for(case: Case) -> list[str]:
    """The findings of `raw.accept` when it was prepared, and those of `data.accept` when it was opened."""
    return case.info.provenance.get("accepted", [])


def with_accepted(case: Case, names: Collection[str]) -> Case:
    if not names:
        return case
    provenance = case.info.provenance | {"accepted": sorted({*accepted_for(case), *names})}
    return dataclasses.replace(case, info=dataclasses.replace(case.info, provenance=provenance))


def is_curated(case: Case) -> bool:
    return "scaling" in case.info.provenance


def has_known_units(case: Case) -> bool:
    """False for a curated file, until `data.curated` says how it was scaled or `undeclared_scaling` is accepted."""
    return case.info.provenance.get("scaling") != "undeclared" or "undeclared_scaling" in accepted_for(case)
