"""A stored case as a run takes it, which is as `predict` takes a new shape."""

from dataclasses import replace

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import ALONG_THE_INFLOW, force_reference
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.data.cache.diagnostics import cached_diagnostics
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.skin import with_cached_skin
from domino_pipe.ingest.checks.declared import accepted_for, is_curated
from domino_pipe.ingest.checks.flow import FlowChecks
from domino_pipe.ingest.checks.skin import SkinChecks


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
    diagnostics = cached_diagnostics(stored, cache)
    flow = FlowChecks(case, forces or ForcesConfig(), diagnostics)
    is_thinned = SkinChecks(case, diagnostics, flow.drag, flow.up).is_thinned()
    return replace(case, info=replace(case.info, loads=[])) if is_thinned else case
