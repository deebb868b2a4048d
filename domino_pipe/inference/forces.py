"""A shape's forces, from the fields that a model gives on its pieces."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.cases.forces import Reference, integrate, stresses
from domino_pipe.errors import DataError
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.inference.uncertainty.intervals import COEFFICIENTS, Interval, intervals

DIRECTED = ("cd", "cs", "cl")  # the coefficients along the reference's axes


class Forces(NamedTuple):
    values: dict[str, Any]  # forces, coefficients and references
    intervals: dict[str, Interval | None]
    patches: list[str]
    loads: np.ndarray  # (patches, 3, 3), as `integrate` gives them
    pieces: QuadraturePoints
    drags: np.ndarray  # (P,) what each piece adds to Cd
    by_member: dict[str, np.ndarray]  # (M,) for Cd and for Cl


def forces_on(trained: TrainedModel, shape: Shape, pieces: QuadraturePoints, fields: Tensor) -> Forces:
    """Of each member's nondimensional fields (M, P, C). If the shape has a solver's cells, they are the pieces."""
    case, reference, (areas, normals) = shape.case, shape.reference, pieces.areas_and_normals()
    assert reference is not None
    if case.rows("surface"):
        shares, names, patch_ids = torch.ones_like(areas), case.info.surface_patches, case.arrays["surface_part_ids"]
    else:
        shares, names = shares_above_ground(trained, pieces), case.info.geometry_patches
        patch_ids = case.arrays["stl_part_ids"][pieces.faces] if len(names) > 1 else None
    mean = fields.mean(0).numpy()
    cells = pieces.centers.numpy(), normals.numpy(), (areas * shares).numpy()
    loads = integrate(*cells, stresses(trained.normalization.fields("surface"), mean), patch_ids, len(names))
    if not np.isfinite(loads).all():
        raise DataError(f"{case.origin}: the model's forces on it are not finite. Check its units and its conditions.")
    values = reference.forces(loads.sum(0)) | reference.coefficients(loads.sum(0))
    values |= {"reference_area": reference.area, "reference_length": reference.length}
    factors = {name: factors_of(trained, reference, name, pieces) * shares[:, None] for name in COEFFICIENTS}
    by_member = {name: (fields.flatten(1) @ own.flatten()).numpy() for name, own in factors.items()}
    residuals = None if shape.area_factor is None else trained.state["residuals"]
    bounds = intervals(values, residuals, shape.likeness.strangeness, shape.area_factor or 1.0)
    return Forces(values, bounds, names, loads, pieces, np.einsum("pc,pc->p", mean, factors["cd"].numpy()), by_member)


def factors_of(trained: TrainedModel, reference: Reference, name: str, pieces: QuadraturePoints) -> Tensor:
    """(P, C): times the nondimensional fields, they give what a wetted piece adds to a DIRECTED coefficient."""
    axis = pieces.vectors.new_tensor(reference.axes[DIRECTED.index(name)] * (-2 / reference.area))
    columns = [(pieces.vectors * axis).sum(1, keepdim=True)]
    for field in trained.normalization.fields("surface")[1:]:
        own = axis if field.scale == "shear" else axis.new_zeros(len(field.columns))
        columns.append(pieces.areas_and_normals()[0][:, None] * own)
    return torch.cat(columns, 1)


def shares_above_ground(trained: TrainedModel, pieces: QuadraturePoints) -> Tensor:
    """(P,): 0 for the pieces that lie beyond a wall of the tunnel, as where wheels enter the ground."""
    grid, solved = trained.grid, trained.training_set.get("surface_extent")
    # A box that merely cuts through the bodies is no wall, and the solver's own cells show which it is.
    if grid is not None and solved and grid.exposure(torch.tensor(solved)).min() >= 0.25:
        return grid.exposure(pieces.centers)
    return torch.ones_like(pieces.centers[:, 0])
