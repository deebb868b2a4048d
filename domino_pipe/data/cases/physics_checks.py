"""Runs the physics checks on the cases of a store, before a command relies on them."""

from domino_pipe.cases.case import Case
from domino_pipe.cases.records import Diagnostics
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.data.cache.diagnostics import cached_diagnostics
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.ingest.checks.physics import announce, findings_of
from domino_pipe.runtime.distributed.manager import DistributedManager


def vet_cases(cases: CaseCollection, forces: ForcesConfig) -> None:
    """Warns of what is unusual, and raises DataError for what is surely wrong."""

    def diagnostics(case: Case) -> Diagnostics:
        return cached_diagnostics(case, cases.member(case.name).cache)

    manager, opened = DistributedManager(), list(cases.as_stored())
    for case in opened[manager.rank :: manager.world_size]:  # the other ranks' work is then found in the cache
        diagnostics(case)
    findings = {case.name: findings_of(case, forces, diagnostics(case)) for case in opened}
    announce(findings, cases.store, warns=manager.rank == 0)
