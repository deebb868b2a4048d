"""Concave polygons against the shoelace formulas."""

import numpy as np
import pytest

from domino_pipe.geometry.polygons import Polygons

L_SHAPE = [(3, 1), (1, 1), (1, 3), (0, 3), (0, 0), (3, 0)]
COMB = [(0, 0), (2, 0), (5, 0), (5, 4), (4, 4), (4, 1), (3, 1), (3, 4), (2, 4), (2, 1), (1, 1), (1, 4), (0, 4)]
KEYHOLE = [(0, 0), (4, 0), (4, 4), (0, 4), (0, 0), (1, 1), (1, 2), (2, 2), (2, 1), (1, 1)]
DART = [(0, 0), (2, 1), (0, 2), (1.5, 1)]


def star(seed):
    generator = np.random.default_rng(seed)
    turns = np.exp(2j * np.pi * np.arange(30) / 30) * generator.uniform(0.1, 1, 30)
    return np.c_[turns.real, turns.imag]


@pytest.mark.parametrize("outline", [L_SHAPE, COMB, KEYHOLE, DART, star(0), star(1)])
def test_triangles_and_centroids_keep_to_the_outline_from_any_first_corner(outline):
    flat = np.array(outline, float)
    following = np.roll(flat, -1, axis=0)
    shoelace = flat[:, 0] * following[:, 1] - flat[:, 1] * following[:, 0]
    area, centroid = shoelace.sum() / 2, shoelace @ (flat + following) / (3 * shoelace.sum())
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0][:2]
    points = np.float32(flat @ axes)
    rings = np.array([np.roll(np.arange(len(flat)), step) for step in range(len(flat))], np.int32)
    mesh = Polygons.of_faces(points, np.concatenate([rings, rings[:, ::-1]]))
    faces, owners = mesh.triangulated()
    a, b, c = points[faces].transpose(1, 0, 2)
    np.testing.assert_allclose(np.bincount(owners, np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2), area, 1e-5)
    np.testing.assert_allclose(mesh.measure()[0] - centroid @ axes, 0, atol=1e-5)
