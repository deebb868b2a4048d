"""`evaluate --export`: predicted, true and error fields, in the source's units and order."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.fields import Field
from domino_pipe.cases.units import in_source_terms
from domino_pipe.evaluation.source_order import InSourceOrder
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.inference.coupled_chunks import joined
from domino_pipe.inference.export import fields as export
from domino_pipe.inference.export.volumes import save_cloud
from domino_pipe.store.external_shuffle import NamedRows

EXPORTED_ARRAYS = ("mesh_centers", "fields")


def export_fields(case: Case, fields: Sequence[Field], rows: InSourceOrder, path: Path) -> None:
    """On the source's polygons, or on points where the case keeps no cells."""
    blocks = rows.blocks(only_scored=True)
    if fields[0].part == "volume":
        named = ((block["mesh_centers"], _named(case, fields, block)) for block in blocks)
        return save_cloud(path, rows.scored_count, named, "CellData")
    whole = joined(list(blocks))
    if (polygons := stored_polygons(case)) is None:
        kept = Polygons.of_faces(whole["mesh_centers"], np.arange(rows.scored_count)[:, None])
    else:
        kept = polygons.subset(np.isin(np.arange(len(polygons.offsets) - 1), whole["source_rows"]))
    export.save_polygons(kept, _named(case, fields, whole), path)


def stored_polygons(case: Case) -> Polygons | None:
    if "surface_polygon_points" not in case.arrays:
        return None
    return Polygons(*(case.arrays[f"surface_polygon_{name}"][:] for name in Polygons._fields))


def _named(case: Case, fields: Sequence[Field], block: NamedRows) -> dict[str, np.ndarray]:
    predicted = in_source_terms(fields, block["predicted"], case.info)
    arrays = {"source_row": block["source_rows"]} | {f"{name}_predicted": own for name, own in predicted.items()}
    if "fields" in block:
        for name, true in in_source_terms(fields, block["fields"], case.info).items():
            arrays |= {f"{name}_true": true, f"{name}_error": predicted[name] - true}
    return arrays
