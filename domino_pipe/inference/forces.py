"""A shape's surface fields at its points, and the forces that are their integral."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import STRESSES, Stresses, integrate
from domino_pipe.errors import DataError
from domino_pipe.inference.evaluator import Evaluator
from domino_pipe.inference.shape import Shape, bare
from domino_pipe.inference.surface_points import SURFACE_KEYS, SurfacePoints
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.inference.uncertainty.intervals import Interval, error_scales, intervals


class Forces(NamedTuple):
    points: SurfacePoints
    fields: np.ndarray  # (P, C), nondimensional: the members' mean
    stresses: Stresses  # those among the fields
    patches: list[str]
    loads: np.ndarray  # (patches, 3, 3), as `integrate` gives them
    values: dict[str, Any]  # forces, coefficients and references
    intervals: dict[str, Interval | None]
    by_member: Callable[[], list[dict[str, Any]]]  # works out each member's coefficients

    def by_patch(self, shape: Shape, name: str) -> dict[str, float]:
        """Each patch's share of a force or a coefficient."""
        reference = shape.reference
        assert reference is not None
        shares = zip(self.patches, self.loads, strict=False)
        return {patch: (reference.forces(own) | reference.coefficients(own))[name] for patch, own in shares}


def surface_fields(trained: TrainedModel, shape: Shape, points: SurfacePoints, chunk_rows: int) -> Tensor:
    """The nondimensional fields (M, P, C). They are each member's if they can be differentiated, or else the mean."""
    case, has_mesh = bare(shape.case, dict(zip(SURFACE_KEYS, points.arrays(), strict=True))), shape.case.rows("surface")
    case.arrays |= {name: array for name, array in shape.case.arrays.items() if name.startswith("surface_polygon")}
    if has_mesh and "surface_source_rows" in shape.case.arrays:
        case.arrays["surface_source_rows"] = shape.case.arrays["surface_source_rows"]
    evaluator = Evaluator.in_memory(trained, case, "surface", chunk_rows, shape.inputs, points.centers.requires_grad)
    if has_mesh or trained.why_not_differentiable:
        return torch.from_numpy(evaluator.fields(with_context=trained.network.reads_graph and not has_mesh)[0])[None]
    return evaluator.by_member(points.centers, points.normals, points.areas)


def above_ground(trained: TrainedModel, points: SurfacePoints, fields: Tensor) -> Tensor:
    """The fields (..., P, C), with stresses that fade to zero where a bare shape enters the ground, as wheels do."""
    exposure = trained.shapes.exposure(points.centers, trained.training_set["surface_extent"])
    is_stress = [field.name in STRESSES for field in trained.normalization.fields("surface") for _ in field.columns]
    return fields * exposure[:, None].where(exposure.new_tensor(is_stress, dtype=torch.bool), 1)


def patch_ids_of(case: Case, points: SurfacePoints) -> np.ndarray:
    """(P,), among the names of `Forces.patches`."""
    return case.arrays["surface_part_ids" if case.rows("surface") else "stl_part_ids"][points.faces]


def forces_on(trained: TrainedModel, shape: Shape, points: SurfacePoints, chunk_rows: int) -> Forces:
    case, reference, described = shape.case, shape.reference, trained.normalization.fields("surface")
    assert reference is not None
    members, cells = surface_fields(trained, shape, points, chunk_rows), points.arrays()
    if case.rows("surface"):
        names = case.info.surface_patches
    else:
        names, members = case.info.geometry_patches, above_ground(trained, points, members)
    patch_ids = patch_ids_of(case, points) if len(names) > 1 else None
    fields = members.mean(0).numpy()
    stresses = Stresses.of(described, fields)
    loads = integrate(*cells, stresses, patch_ids, len(names))
    if not np.isfinite(loads).all():
        raise DataError(f"{case.origin}: the model's forces on it are not finite. Check its units and its conditions.")
    values = reference.forces(loads.sum(0)) | reference.coefficients(loads.sum(0))
    values |= {"reference_area": reference.area, "reference_length": reference.length}
    values["lift_to_drag"] = values["cl"] / values["cd"] if values["cd"] > 0 else None
    residuals = None if shape.area_factor is None else trained.state["residuals"]
    bounds = intervals(values, residuals, shape.ood.strangeness, error_scales(case, reference, shape.area_factor or 1))

    def by_member() -> list[dict[str, Any]]:
        return [reference.coefficients(integrate(*cells, Stresses.of(described, own))[0]) for own in members.numpy()]

    return Forces(points, fields, stresses, names, loads, values, bounds, by_member)
