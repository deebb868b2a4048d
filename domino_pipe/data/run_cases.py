"""A stored case as a run takes it, which is as `predict` takes a new shape."""

from dataclasses import replace

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import ALONG_THE_INFLOW, force_reference
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.data.derived.cache import Cache
from domino_pipe.data.derived.evidence import cached_evidence
from domino_pipe.data.derived.skin import with_cached_skin
from domino_pipe.ingest.flow_checks import FlowChecks
from domino_pipe.ingest.skin_checks import SkinChecks
from domino_pipe.ingest.vouching import accepted_for, is_curated


def as_in_a_run(stored: Case, cache: Cache, forces: ForcesConfig | None) -> Case:
    """With its wetted skin as its geometry. A curated case records no references, and takes those of `forces`."""
    case = with_cached_skin(stored, cache)
    if not is_curated(case):
        if forces is None or forces.area != ALONG_THE_INFLOW or case.info.force_reference.get("area", 1) is not None:
            return case
        references = case.info.force_reference | {"area": ALONG_THE_INFLOW}
        return replace(case, info=replace(case.info, force_reference=references))
    if forces is not None:
        case = replace(case, info=replace(case.info, force_reference=force_reference(forces)))
    if not case.info.loads or "partial_surface" in accepted_for(case):
        return case
    evidence = cached_evidence(stored, cache)
    flow = FlowChecks(case, forces or ForcesConfig(), evidence)
    is_thinned = SkinChecks(case, evidence, flow.drag, flow.up).is_thinned()
    return replace(case, info=replace(case.info, loads=[])) if is_thinned else case
