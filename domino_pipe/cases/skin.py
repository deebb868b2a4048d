"""A case whose geometry is its wetted skin. Models, forces and warnings see nothing else of a shape."""

from dataclasses import replace
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.repair import geometry_of
from domino_pipe.geometry.skin.slots import slot_share
from domino_pipe.geometry.skin.wetted import Skin, wetted_skin
from domino_pipe.geometry.summary import GeometrySummary
from domino_pipe.kernels.cpu.search.mesh_tree import build_mesh_tree


def skin_of(case: Case, cell: float = 0.0) -> Case:
    """A copy without the triangles, or the parts of them, that the air does not reach.

    `cell` is the side of a cell of the model's grid, if it has one.
    """
    if case.info.geometry.get("skin_for_cell") == cell:
        return case
    return with_skin(case, *skin_geometry(case, cell)[:2], cell)


def skin_geometry(case: Case, cell: float = 0.0) -> tuple[dict[str, np.ndarray], GeometrySummary, Skin | None]:
    """The `stl_*` arrays and the measures in which the skin differs from the case's triangles; and the skin."""
    if case.span_axis is not None:  # outlines that meet are refused
        return {}, {"slot_share": 0.0}, None
    vertices, faces = case.triangles()
    tree = build_mesh_tree(vertices, faces)
    skin = wetted_skin(vertices, faces, cell, tree)
    if skin is None:
        return {}, {"slot_share": slot_share(vertices, faces, tree)}, None
    mesh = Polygons.of_faces(skin.vertices(vertices), skin.faces)
    has_patches = "stl_part_ids" in case.arrays  # curated cases have none
    patch_ids = case.arrays["stl_part_ids"][:][skin.sources] if has_patches else 0 * skin.sources
    arrays, measures = geometry_of(mesh, *mesh.measure(), patch_ids)
    del measures["digest"]  # splits and folds know a shape by that of its file
    return arrays, measures | {"slot_share": slot_share(mesh.points, skin.faces)}, skin


def with_skin(case: Case, arrays: dict[str, Any], measures: GeometrySummary, cell: float = 0.0) -> Case:
    geometry = case.info.geometry | measures | {"skin_for_cell": cell, "has_hidden_faces": bool(arrays)}
    return replace(case, arrays=case.arrays | arrays, info=replace(case.info, geometry=geometry))
