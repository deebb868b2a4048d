"""Tiles cover their triangles, and slivers cost no more than other shapes."""

import numpy as np
import pytest
import pyvista as pv

from domino_pipe.geometry.refinement import tiles_of_size, usual_tile_size


def area_vectors(corners):
    corners = corners.astype(float)
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2


@pytest.mark.parametrize("sides", [8, 14, 40, 100, 1024])
def test_a_cylinder_as_cad_exports_it(sides):
    mesh = pv.Cylinder(radius=0.15, resolution=sides).triangulate()
    tiles, owners = tiles_of_size(mesh.points, mesh.regular_faces, usual_tile_size(mesh.area))
    vectors = area_vectors(tiles)
    summed = np.stack([np.bincount(owners, column, mesh.n_cells) for column in vectors.T], axis=1)
    np.testing.assert_allclose(summed, area_vectors(mesh.points[mesh.regular_faces]), atol=1e-7)
    areas = np.linalg.norm(vectors, axis=1)
    assert len(tiles) < 150_000 and areas.sum() == pytest.approx(mesh.area, rel=1e-4)
    # A peak of suction 5 cm wide, integrated over the side.
    x = tiles.mean(axis=1)[:, 0]
    on_side = np.abs(vectors[:, 0]) < 1e-3 * areas
    exact = 0.05 * np.sqrt(np.pi) * 2 * sides * 0.15 * np.sin(np.pi / sides)
    assert (areas * np.exp(-((x / 0.05) ** 2)))[on_side].sum() == pytest.approx(exact, rel=0.005)
