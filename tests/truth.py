"""Independent answers, by brute force in float64."""

import numpy as np


def closest_distances(vertices, faces, points):
    """The least distance to any triangle: its plane where the foot lies within, else its edges."""
    a, b, c = (np.asarray(vertices, float)[faces[:, corner]][None] for corner in range(3))
    p = np.asarray(points, float)[:, None]

    def to_segment(start, end):
        edge = end - start
        along = np.clip(((p - start) * edge).sum(-1) / np.maximum((edge**2).sum(-1), 1e-300), 0, 1)
        return np.linalg.norm(p - start - along[..., None] * edge, axis=-1)

    best = np.minimum.reduce([to_segment(a, b), to_segment(b, c), to_segment(c, a)])
    edges = np.stack([b - a, c - a], -1)[0]
    uv = np.einsum("fij,pfj->pfi", np.linalg.pinv(edges), p - a)
    to_plane = np.linalg.norm(p - a - np.einsum("fij,pfj->pfi", edges, uv), axis=-1)
    within = (uv >= 0).all(-1) & (uv.sum(-1) <= 1)
    return np.where(within, np.minimum(to_plane, best), best).min(axis=1)


def winding_numbers(vertices, faces, points):
    a, b, c = (
        np.asarray(vertices, float)[faces[:, corner]][None] - np.asarray(points, float)[:, None] for corner in range(3)
    )
    la, lb, lc = (np.linalg.norm(v, axis=-1) for v in (a, b, c))
    below = la * lb * lc + (a * b).sum(-1) * lc + (b * c).sum(-1) * la + (c * a).sum(-1) * lb
    return np.arctan2((a * np.cross(b, c)).sum(-1), below).sum(1) / (2 * np.pi)


def nearest_rows(points, queries, k):
    distances = np.linalg.norm(np.asarray(queries, float)[:, None] - np.asarray(points, float), axis=-1)
    rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return rows, np.take_along_axis(distances, rows, axis=1)


def assert_signed_distances(vertices, faces, points, distance, closest):
    np.testing.assert_allclose(np.abs(distance), closest_distances(vertices, faces, points), rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(points - closest, axis=1), np.abs(distance), atol=2e-6)
    assert closest_distances(vertices, faces, closest).max() < 2e-6
    winding = winding_numbers(vertices, faces, points)
    clear = (np.abs(winding - 0.5) > 2e-3) & (np.abs(distance) > 1e-5)
    np.testing.assert_array_equal(distance[clear] < 0, winding[clear] > 0.5)


def forces_on(surface, pressure, shear):
    """Force and moment over rho, by VTK's own areas and normals, for outward polygons."""
    sized = surface.compute_normals(consistent_normals=False).compute_cell_sizes()
    loads = (
        -(surface[pressure][:, None] * sized.cell_data["Normals"] + surface[shear]) * sized.cell_data["Area"][:, None]
    )
    return loads.sum(0), np.cross(surface.cell_centers().points, loads).sum(0)
