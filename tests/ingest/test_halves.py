"""Half models: each field is mirrored by its kind, and an STL may reach through the plane."""

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from domino_pipe.store.groups import open_stored_case
from tests.shapes import egg, egg_case
from tests.solids import part_of


def prepared(folder, extra, beyond=0.0, shift=0.0, **raw):
    """The half of an egg with y > 0, whose extra field is (1, 2, 3)."""
    (vertices, faces), fields = egg(0), egg_case(0)["surface_fields"]
    is_kept = vertices[faces, 1].mean(1) > 0
    wall = pv.PolyData.from_regular_faces(vertices + np.float32([0, shift, 0]), faces[is_kept])
    wall.cell_data["p"], wall.cell_data["wallShearStress"] = fields[is_kept, 0], fields[is_kept, 1:]
    wall.cell_data[extra] = np.tile([1.0, 2.0, 3.0], (wall.n_cells, 1))
    (folder / "raw/egg").mkdir(parents=True, exist_ok=True)
    wall.save(folder / "raw/egg/wall.vtp")
    if beyond:
        pv.PolyData.from_regular_faces(*part_of((vertices, faces), (0, 1, 0), -beyond)).save(folder / "raw/egg/a.stl")
    raw |= {"half_model": "y", "extra_surface_fields": [extra], "conditions": {"inlet_velocity": 1}}
    dp.prepare(folder / "raw", folder / "cases", {"raw": raw})
    return open_stored_case(folder / "cases/egg.zarr")


@pytest.mark.parametrize(
    ("name", "accept", "image"),
    [("vorticity", [], [-1, 2, -3]), ("heatFlux", [], [1, -2, 3]), ("mine", ["mirrored_fields"], [1, -2, 3])],
)
def test_a_vector_is_mirrored_by_its_kind(tmp_path, name, accept, image):
    arrays = prepared(tmp_path, name, accept=accept).arrays
    is_image = arrays["surface_mesh_centers"][:][:, 1] < 0
    assert np.unique(arrays["surface_extra_fields"][:][is_image], axis=0).tolist() == [image]


def test_a_field_of_unknown_kind_and_a_half_off_its_plane_are_refused(tmp_path):
    with pytest.raises(dp.DataError, match=r"raw\.accept=\[mirrored_fields\]"):
        prepared(tmp_path, "mine")
    with pytest.raises(dp.DataError, match=r"raw\.accept=\[detached_half\]"):
        prepared(tmp_path, "heatFlux", shift=0.1)


def test_an_stl_that_reaches_through_the_plane_is_clipped_there(tmp_path):
    geometry = prepared(tmp_path, "heatFlux", beyond=0.05).info.geometry
    assert geometry["volume"] == pytest.approx(pv.PolyData.from_regular_faces(*egg(0)).volume, rel=1e-3)
    assert (geometry["connected_parts"], geometry["defects"]["open_edges"]) == (1, 0)
