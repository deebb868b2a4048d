"""A setting takes effect or says that it does not, and `raw.overwrite` loses nothing."""

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from tests.ingest.formats.cubes import CD, cube, prepared
from tests.raw_files import coefficients


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "raw/run_1").mkdir(parents=True)
    cube().save(tmp_path / "raw/run_1/wall.vtp")
    return tmp_path / "raw/run_1"


def test_patches_cannot_be_chosen_from_a_file_that_has_none(folder):
    cube().append_polydata(cube().scale(3)).save(folder / "wall.vtp")
    with pytest.raises(dp.DataError, match=r"wall\.vtp: it has no patches for raw\.patches"):
        prepared(folder, patches="body")


@pytest.mark.parametrize(("patches", "idle"), [(["body"], "body"), (["wall", "wheel*"], r"wheel\*")])
def test_a_pattern_that_chose_nothing_is_named(folder, patches, idle):
    with pytest.warns(UserWarning, match=rf"raw\.patches \({idle}\) matches no patch"):
        assert coefficients(prepared(folder, patches=patches))["cd"] == pytest.approx(CD)


def test_settings_for_absent_files_are_named(folder, caplog):
    (folder / "a.csv").write_text("speed\n1\n")
    settings = {"tables": ["a.csv", "b.csv"], "conditions": {"inlet_velocity": "speed"}}
    prepared(folder, extra_volume_fields=["T"], geometry_scale=0.001, **settings)
    for text in ("raw.extra_volume_fields has no effect", "raw.geometry_scale has no effect", "raw.tables (b.csv)"):
        assert text in caplog.text


def test_a_corrected_force_table_is_named_and_then_stored(folder):
    forces = {"table": "forces.csv"}
    (folder / "forces.csv").write_text("cd\n1.39\n")
    prepared(folder, forces)
    (folder / "forces.csv").write_text("cd\n1.4\n")
    with pytest.warns(UserWarning, match="other coefficients than are stored for run_1"):
        assert prepared(folder, forces).info.solver_coefficients == {"cd": 1.39}
    assert prepared(folder, forces, overwrite=True).info.solver_coefficients == {"cd": 1.4}


@pytest.mark.parametrize(("role", "name"), [("volume", "flow.vtu"), ("surface", "wall.vtp"), ("geometry", "car.stl")])
def test_overwriting_never_drops_what_only_the_store_holds(folder, role, name):
    flow = pv.ImageData(dimensions=(3, 3, 3), origin=(0.5, -1, -1)).cast_to_unstructured_grid()
    flow["p"], flow["U"] = np.zeros(8), np.tile([1.0, 0, 0], (8, 1))
    flow.save(folder / "flow.vtu")
    cube().triangulate().save(folder / "car.stl")
    before = prepared(folder, volume="*.vtu").fingerprint
    (folder / name).unlink()
    settings = {"volume": "*.vtu", "overwrite": True, "seed": 1}
    with pytest.raises(dp.DataError, match=f"would lose its {role}"):
        prepared(folder, **settings)
    assert prepared(folder, volume="*.vtu").fingerprint == before
    assert prepared(folder, **settings | {role: None}).fingerprint != before


@pytest.mark.parametrize("pattern", ["body.stl + wheel*.stl", "*.stl+"])
def test_a_plus_joins_the_files_of_one_geometry(folder, pattern):
    cube(0).triangulate().save(folder / "body.stl")
    cube(0).triangulate().scale(0.05).translate((0, 0.5, -0.45)).save(folder / "wheel.stl")
    with pytest.raises(dp.DataError, match=r"mirror\.stl: cannot be read"):
        prepared(folder, geometry=f"{pattern}+mirror.stl")
    case = prepared(folder, geometry=pattern)
    assert (len(case.arrays["stl_areas"]), case.info.geometry_patches) == (24, ["body", "wheel"])
    assert case.info.geometry["area"] == pytest.approx(6 + 6 * 0.05**2)
