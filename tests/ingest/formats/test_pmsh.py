"""Meshes that PhysicsNeMo wrote give the cube's drag, whatever their `global_data` says."""

import json
import shutil

import numpy as np
import pytest

import domino_pipe as dp
from domino_pipe.ingest.formats.registry import read_source
from domino_pipe.ingest.source import Request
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


def write_memmaps(folder, arrays):
    folder.mkdir()
    entries = {}
    for name, value in arrays.items():
        if isinstance(value, dict):
            write_memmaps(folder / name, value)
            entries[name] = {"type": "TensorDict"}
        else:
            value.tofile(folder / f"{name}.memmap")
            entries[name] = {"shape": value.shape, "dtype": f"torch.{value.dtype}"}
    (folder / "meta.json").write_text(json.dumps(entries))


@pytest.mark.parametrize(
    ("names", "location", "rows_are_points", "expected"),
    [
        ([], "cells", False, {}),
        (["U"], "cells", True, {"U": [0, 4, 8, 12, 16]}),
        (["p", "U"], "cells", False, {"p": [7, 9], "U": [6, 10]}),
        (["p", "U"], "points", True, {"p": [0, 1, 2, 3, 4], "U": [0, 4, 8, 12, 16]}),
        (["p", "k"], "points", False, {"p": [1.5, 2.5], "k": [2, 3]}),
    ],
)
def test_tetrahedra_are_the_rows_unless_all_fields_lie_on_points(tmp_path, names, location, rows_are_points, expected):
    points, cells = np.random.default_rng(0).random((5, 3)), np.array([[0, 1, 2, 3], [1, 2, 3, 4]])
    on_cells = {"p": np.array([7.0, 9.0]), "k": np.array([2.0, 3.0])}
    on_points = {"p": np.arange(5.0), "U": 4 * np.arange(5.0)}
    mesh = {"points": points, "cells": cells, "cell_data": on_cells, "point_data": on_points}
    write_memmaps(tmp_path / "a.pmsh", mesh)
    (block,) = read_source(tmp_path / "a.pmsh", Request({"volume": names}, location)).blocks
    assert block.rows_are_points == rows_are_points and not block.point_arrays
    assert {name: rows[:].ravel().tolist() for name, rows in block.arrays.items()} == expected
    np.testing.assert_allclose(block.centers[:], points if rows_are_points else points[cells].mean(axis=1))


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
