"""Signed distances by Warp's own mesh query, to time ours against."""

import warp as wp


@wp.kernel
def _distances(
    mesh: wp.uint64, points: wp.array(dtype=wp.vec3), distances: wp.array(dtype=float), closest: wp.array(dtype=wp.vec3)
):
    i = wp.tid()
    hit = wp.mesh_query_point_sign_winding_number(mesh, points[i], 1.0e6)
    closest[i] = wp.mesh_eval_position(mesh, hit.face, hit.u, hit.v)
    distances[i] = hit.sign * wp.length(points[i] - closest[i])


def prepared(mesh: dict, device: str):
    """A call that builds the tree and answers all points, with the uploads already done."""
    vertices, points = (wp.array(mesh[name], dtype=wp.vec3, device=device) for name in ("vertices", "points"))
    faces = wp.array(mesh["faces"].ravel(), dtype=wp.int32, device=device)

    def work(_: int) -> wp.array:
        tree, distances = (
            wp.Mesh(vertices, faces, support_winding_number=True),
            wp.empty(len(points), dtype=float, device=device),
        )
        wp.launch(_distances, len(points), [tree.id, points, distances, wp.empty_like(points)], device=device)
        wp.synchronize_device(device)
        return distances

    return work
