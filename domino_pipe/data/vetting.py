"""Holds the cases of a store to the checks of physical sense, before a command relies on them."""

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.data.collection import CaseCollection
from domino_pipe.distributed.manager import DistributedManager
from domino_pipe.ingest.evidence import Evidence, evidence_of
from domino_pipe.ingest.sense import announce, findings_of


def vet_cases(cases: CaseCollection, forces: ForcesConfig) -> None:
    """Warns of what is unusual, and raises DataError for what is surely wrong."""

    def evidence(case: Case) -> Evidence:
        """Curated cases and those of older stores record none, so theirs is measured once and cached."""
        if "evidence" in case.info.provenance:
            return evidence_of(case)
        entry = cases.member(case.name).cache.entry(
            case.fingerprint, "evidence", None, lambda _: {"result": evidence_of(case)}
        )
        return entry.facts["result"]

    manager, opened = DistributedManager(), list(cases)
    for case in opened[manager.rank :: manager.world_size]:  # the other ranks' work is then found in the cache
        evidence(case)
    findings = {case.name: findings_of(case, forces, evidence(case)) for case in opened}
    announce(findings, cases.store, warns=manager.rank == 0)
