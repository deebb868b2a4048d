"""A stored case as a run takes it, which is as `predict` takes a new shape."""

from dataclasses import replace

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import ALONG_THE_INFLOW, force_reference
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.data.derived.cache import Cache
from domino_pipe.data.derived.evidence import cached_evidence
from domino_pipe.data.derived.skin import with_cached_skin
from domino_pipe.ingest.skin_checks import WHOLE_COVER
from domino_pipe.ingest.vouching import accepted_for, is_curated


def as_in_a_run(stored: Case, cache: Cache, forces: ForcesConfig | None) -> Case:
    """With its wetted skin as its geometry. A curated case records no references, and takes those of `forces`."""
    case = with_cached_skin(stored, cache)
    if not is_curated(case):
        if forces is None or forces.area != ALONG_THE_INFLOW or case.info.force_reference.get("area", 1) is not None:
            return case
        references = case.info.force_reference | {"area": ALONG_THE_INFLOW}
        return replace(case, info=replace(case.info, force_reference=references))
    info = case.info if forces is None else replace(case.info, force_reference=force_reference(forces))
    if info.loads and "partial_surface" not in accepted_for(case):
        is_thinned = cached_evidence(stored, cache)["area"] < WHOLE_COVER * info.geometry["area"]
        info = replace(info, loads=[]) if is_thinned else info  # its rows are right, but their sum is no force
    return replace(case, info=info)
