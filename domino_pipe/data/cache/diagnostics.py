"""A stored case's diagnostics, which the physics checks read."""

from domino_pipe.cases.case import Case
from domino_pipe.cases.records import Diagnostics
from domino_pipe.data.cache.folder import Cache
from domino_pipe.ingest.checks.diagnostics import diagnostics_of


def cached_diagnostics(case: Case, cache: Cache) -> Diagnostics:
    """Curated cases and those of older stores record none, so theirs are measured once and cached."""
    if "evidence" in case.info.provenance:
        return diagnostics_of(case)
    return cache.entry(case.fingerprint, "evidence", None, lambda _: {"result": diagnostics_of(case)}).facts["result"]
