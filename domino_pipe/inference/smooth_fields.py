"""The fields that forces are summed from, as a smooth function of a surface's pieces and of the potential flow."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from domino_pipe.cases.case import Case
from domino_pipe.data.batch import POINT_KEYS
from domino_pipe.data.cache.potential_flow import FLOW_KEY
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.models.potential.pooling import Merging

_SMOOTH_KEYS = {
    *("surface_mesh_centers", "surface_normals", "surface_fields", "surface_mask", FLOW_KEY, "case_index"),
    *("global_params_values", "global_params_reference", "surface_min_max", "volume_min_max", "surf_grid", "grid"),
    *POINT_KEYS["volume"],
}
_MOST_ROWS_KEPT = 1 << 16  # for a derivative. More are worked out again on the way back.


def rough_keys(trained: TrainedModel) -> list[str]:
    """Those that the model reads, and that are no smooth function of the vertices."""
    return [key for key in trained.keys if key not in _SMOOTH_KEYS and not key.endswith("_mask")]


def smooth_fields(
    trained: TrainedModel, case: Case, pieces: QuadraturePoints, flow: Tensor | None, chunk_rows: int
) -> Tensor:
    """Each member's nondimensional fields (M, P, C).

    On a fine grid, one member answers at every piece. The others differ little from it, and answer at fewer points.
    """
    network, (areas, normals) = trained.network, pieces.areas_and_normals()
    context = trained.context_of(case, flow)
    state = network.encode(context)

    def at(state: Any, centers: Tensor, normals: Tensor) -> Tensor:
        def answer(centers: Tensor, normals: Tensor) -> Tensor:
            points = {
                "surface_mesh_centers": trained.normalization.scale("surface_mesh_centers", centers),
                "surface_normals": normals,
                "surface_mask": torch.ones_like(centers[:, 0], dtype=torch.bool),
            }
            batch = context | {key: own[None].to(trained.device) for key, own in points.items() if key in context}
            return network.by_member(state, batch, "surface")[:, 0].cpu()

        chunks = zip(centers.split(chunk_rows), normals.split(chunk_rows), strict=True)
        if centers.requires_grad and len(centers) > _MOST_ROWS_KEPT:
            return torch.cat([checkpoint(answer, *chunk, use_reentrant=False) for chunk in chunks], 1)
        return torch.cat([answer(*chunk) for chunk in chunks], 1)

    first = network.first_member_of(state) if trained.grid and trained.grid.is_fine else None
    scaled = at(state if first is None else first, pieces.centers, normals)
    if first is not None and trained.grid is not None:
        merging = Merging(trained.grid, pieces.centers, normals, areas)
        everyone = at(state, merging.centers, merging.normals)
        differences = merging.spread((everyone - everyone[0]).transpose(0, 1).flatten(1))
        scaled = scaled + differences.unflatten(1, (len(everyone), -1)).transpose(0, 1).contiguous()
    return trained.normalization.unscale("surface_fields", scaled)
