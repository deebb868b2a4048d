"""Meshes that PhysicsNeMo wrote give the cube's drag, whatever their `global_data` says."""

import shutil

import numpy as np
import pytest

import domino_pipe as dp
from tests.helpers import FIXTURES, command
from tests.ingest.formats.cubes import CD, prepared
from tests.raw_files import coefficients

FLOW = {"pressure": "p mean", "velocity": "U", "turbulent_viscosity": None, "geometry": None}


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(FIXTURES / "meshes.zip", tmp_path / "raw/a")
    return tmp_path / "raw/a"


@pytest.mark.parametrize("name", ["domain.pdmsh", "domain.zarr"])
def test_a_domain_gives_the_chosen_boundary_and_the_interior(folder, name):
    case = prepared(folder, **FLOW, surface=name, volume=name, patches="vehicle")
    assert coefficients(case)["cd"] == pytest.approx(CD)
    centers, fields = (case.arrays[f"volume_{name}"][:] for name in ("mesh_centers", "fields"))
    assert len(centers) == 64
    np.testing.assert_allclose(fields, np.c_[centers / 10 + [1, 0, 0], centers[:, 0] / 10], atol=1e-6)


@pytest.mark.parametrize("name", ["body.pmsh", "body.zarr"])
def test_a_lone_mesh_is_a_surface_and_a_geometry(folder, name):
    assert coefficients(prepared(folder, **FLOW | {"geometry": name}, surface=name))["cd"] == pytest.approx(CD)


def test_the_tunnel_is_never_taken_for_the_body(folder):
    with pytest.raises(dp.DataError, match=r"raw\.patches"):
        prepared(folder, **FLOW, surface="domain.pdmsh")


def test_a_truncated_array_is_refused(folder):
    (folder / "body.pmsh/_tensordict/points.memmap").write_bytes(bytes(48))
    with pytest.raises(dp.DataError, match=r"points\.memmap.*truncated"):
        prepared(folder, **FLOW, surface="body.pmsh")


def test_inspect_drafts_a_config_for_them(folder, tmp_path):
    for name in ("body.pmsh", "body.zarr", "domain.zarr"):
        shutil.rmtree(folder / name)
    command("inspect", folder.parent, "--write-config", tmp_path / "a.yaml")
    assert all(word in (tmp_path / "a.yaml").read_text() for word in ("domain.pdmsh", "vehicle"))
