"""A stored case as a run takes it, which is as `predict` takes a new shape."""

from dataclasses import replace

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import ALONG_THE_INFLOW
from domino_pipe.cases.records import ForceReference
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.data.cache.diagnostics import cached_diagnostics
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cache.skin import with_cached_skin
from domino_pipe.ingest.checks.declared import is_curated
from domino_pipe.ingest.checks.physics import has_thinned_surface


def as_in_a_run(stored: Case, cache: Cache, references: ForceReference) -> Case:
    """With its wetted skin as its geometry. A curated case records no references, and takes the run's."""
    case = with_cached_skin(stored, cache)
    if not is_curated(case):
        if references.get("area") != ALONG_THE_INFLOW or case.info.force_reference.get("area", 1) is not None:
            return case
        own = case.info.force_reference | {"area": ALONG_THE_INFLOW}
        return replace(case, info=replace(case.info, force_reference=own))
    case = replace(case, info=replace(case.info, force_reference=references))
    if case.info.loads and has_thinned_surface(case, ForcesConfig(), cached_diagnostics(stored, cache)):
        return replace(case, info=replace(case.info, loads=[]))
    return case
