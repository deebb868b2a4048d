"""What the checks need to know of a stored case."""

from domino_pipe.cases.case import Case
from domino_pipe.data.derived.cache import Cache
from domino_pipe.ingest.evidence import Evidence, evidence_of


def cached_evidence(case: Case, cache: Cache) -> Evidence:
    """Curated cases and those of older stores record none, so theirs is measured once and cached."""
    if "evidence" in case.info.provenance:
        return evidence_of(case)
    return cache.entry(case.fingerprint, "evidence", None, lambda _: {"result": evidence_of(case)}).facts["result"]
