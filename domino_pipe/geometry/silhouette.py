"""How a body's projected area A changes with its vertices: dA is the integral of n . dx along the outline."""

import numpy as np

from domino_pipe.kernels.cpu.raster import depth_image
from domino_pipe.kernels.cpu.search.distance import closest_faces
from domino_pipe.kernels.cpu.search.mesh_tree import build_mesh_tree

PIXELS = 1500


def outline_of(vertices: np.ndarray, faces: np.ndarray, camera: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points (N, 3) on the outline that is seen along the last of three axes, and the area's derivative by each."""
    points, gains = [], []
    for axes in (camera, camera * [[1], [1], [-1]]):  # a grazing surface is met early from either side
        depth, box = depth_image(vertices @ axes.T, faces, (PIXELS, PIXELS))
        pixel, covered = (box[1] - box[0]) / PIXELS, np.pad(np.isfinite(depth), 1).astype(np.int8)
        sides = np.stack([covered[:-2, 1:-1] - covered[2:, 1:-1], covered[1:-1, :-2] - covered[1:-1, 2:]], -1)
        rim = np.isfinite(depth) & sides.any(-1)
        points.append(np.column_stack([box[0] + (np.argwhere(rim) + 0.5) * pixel, depth[rim]]) @ axes)
        gains.append(sides[rim] * pixel[::-1] / 2 @ axes[:2])
    return np.concatenate(points), np.concatenate(gains)


def on_vertices(vertices: np.ndarray, faces: np.ndarray, points: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(V, 3): derivatives (N, 3) by points on the triangles, as derivatives by their corners."""
    corners = faces[closest_faces(build_mesh_tree(vertices, faces), points.astype(np.float32))]
    spokes = vertices[corners] - points[:, None]
    weights = np.linalg.norm(np.cross(spokes[:, [1, 2, 0]], spokes[:, [2, 0, 1]]), axis=2) + 1e-30
    sums = np.zeros(vertices.shape)
    np.add.at(sums, corners, (weights / weights.sum(1, keepdims=True))[..., None] * vectors[:, None])
    return sums
