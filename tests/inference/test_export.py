"""VTK reads what our writer wrote."""

import numpy as np
import pyvista as pv

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.inference.export.fields import save_polygons
from domino_pipe.inference.export.volumes import save_on_cells
from domino_pipe.ingest.source import Block


def test_a_cloud_keeps_its_fields_whatever_they_are_called(tmp_path):
    name, points = "p <&> \"größe\" 'x'", np.random.default_rng(0).random((9, 3), np.float32)
    save_polygons(Polygons.of_faces(points, np.arange(9)[:, None]), {name: np.arange(9)}, tmp_path / "a.vtp")
    found = pv.read(tmp_path / "a.vtp")
    assert found.n_verts == 9 and found.cell_data[name].tolist() == list(range(9))
    np.testing.assert_array_equal(found.cell_centers().points, points)


def test_blocks_of_hexahedra_and_polyhedra_become_one_scaled_mesh(tmp_path):
    cubes = pv.ImageData(dimensions=(3, 2, 2), origin=(5, 0, 0)).cast_to_unstructured_grid()
    pyramid = [5, 4, 3, 2, 1, 0, 3, 0, 1, 4, 3, 1, 2, 4, 3, 2, 3, 4, 3, 3, 0, 4]
    corners = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1.0]])
    grids = [cubes, pv.UnstructuredGrid([len(pyramid), *pyramid], [pv.CellType.POLYHEDRON], corners), cubes]
    blocks = [Block("volume", centers=grid.cell_centers().points, mesh=grid) for grid in grids]
    centers = np.concatenate([block.centers for block in blocks])
    save_on_cells(tmp_path / "a.vtu", blocks, 2, [(own, {"at": 2 * own}) for own in np.split(centers, [2])])
    found = pv.read(tmp_path / "a.vtu")
    np.testing.assert_allclose(found.compute_cell_sizes()["Volume"], [8, 8, 8 / 3, 8, 8])
    np.testing.assert_allclose(found.cell_data["at"], found.cell_centers().points)
    assert found.get_cell(2).n_faces == 5
