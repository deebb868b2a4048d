"""A stored case's wetted skin, which is found once."""

from typing import cast

from domino_pipe.cases.case import Case
from domino_pipe.cases.skin import skin_geometry, with_skin
from domino_pipe.data.cache.entries import EntryWriter
from domino_pipe.data.cache.folder import Cache
from domino_pipe.geometry.summary import GeometrySummary
from domino_pipe.store.chunks import CHUNK_ROWS


def with_cached_skin(case: Case, cache: Cache) -> Case:
    """A case of one solid stays as it is, so that opening it costs nothing more."""
    if case.info.geometry["connected_parts"] == 1:
        return case

    def build(writer: EntryWriter) -> GeometrySummary:
        arrays, measures, _ = skin_geometry(case)
        for name, values in arrays.items():
            writer.add(name, values, CHUNK_ROWS)
        return measures

    entry = cache.entry(case.fingerprint, "skin", None, build)
    return with_skin(case, entry.arrays, cast(GeometrySummary, entry.facts))


def geometry_key(case: Case) -> bool:
    """What tells the cache's entries for a case's skin from those for all its triangles."""
    return bool(case.info.geometry.get("has_hidden_faces"))
