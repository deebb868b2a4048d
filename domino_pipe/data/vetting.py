"""Holds the cases of a store to the checks of physical sense, before a command relies on them."""

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.data.collection import CaseCollection
from domino_pipe.data.derived.evidence import cached_evidence
from domino_pipe.distributed.manager import DistributedManager
from domino_pipe.ingest.evidence import Evidence
from domino_pipe.ingest.sense import announce, findings_of


def vet_cases(cases: CaseCollection, forces: ForcesConfig) -> None:
    """Warns of what is unusual, and raises DataError for what is surely wrong."""

    def evidence(case: Case) -> Evidence:
        return cached_evidence(case, cases.member(case.name).cache)

    manager, opened = DistributedManager(), list(cases.as_stored())
    for case in opened[manager.rank :: manager.world_size]:  # the other ranks' work is then found in the cache
        evidence(case)
    findings = {case.name: findings_of(case, forces, evidence(case)) for case in opened}
    announce(findings, cases.store, warns=manager.rank == 0)
