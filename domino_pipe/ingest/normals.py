"""Finds which way the normals of a surface face, when it has no polygons to wind."""

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.geometry.repair import longest_side
from domino_pipe.kernels.cpu.search.distance import query_mesh
from domino_pipe.kernels.cpu.search.mesh_tree import build_mesh_tree


def normal_signs(case: Case, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Records in `normal_sign` whether the normals face out of the body. If they differ, returns each one's sign.

    The signed distance d to the geometry rises outward, so a normal n faces out if (d(x + h n) - d(x - h n)) / 2h > 0,
    with h = 2e-4 times the body's length. If that is unclear for half the cells, the sign of the flux sum((x -
    centroid) . n A) decides.
    """
    centers, normals, areas = (arrays[f"surface_{name}"] for name in ("mesh_centers", "normals", "areas"))
    tree, size = build_mesh_tree(*case.triangles()), longest_side(case.info.geometry)

    def slopes_at(rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The slope of the signed distance along each normal, and whether its cell lies near the geometry."""
        on_body = query_mesh(tree, np.ascontiguousarray(centers[rows]))
        step = normals[rows] * np.float32(2e-4 * size)
        ahead, behind = (query_mesh(tree, on_body[:, 1:] + side * step)[:, 0] for side in (1, -1))
        return (ahead - behind) / (4e-4 * size), np.abs(on_body[:, 0]) < 0.02 * size

    slope, is_near = slopes_at(slice(None, None, max(len(centers) // 8192, 1)))
    clear = slope[is_near & (np.abs(slope) > 0.7)]
    if len(clear) < len(slope) / 2:  # the cells do not follow the STL closely enough to ask it
        flux = np.einsum("i,ij,ij->", areas.astype(float), centers - np.array(case.info.geometry["centroid"]), normals)
        case.info.normal_sign = 1 if flux >= 0 else -1
    elif min((clear > 0).mean(), (clear < 0).mean()) < 0.01:
        case.info.normal_sign = 1 if clear.mean() > 0 else -1
    else:
        case.info.normal_sign = 0
        case.info.warnings.append("its surface normals face both ways, so each was turned outward by the STL.")
        return {"surface_normal_signs": np.where(slopes_at(slice(None))[0] < 0, -1, 1).astype(np.float32)}
    return {}
