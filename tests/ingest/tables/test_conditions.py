"""The inflow that an OpenFOAM case states."""

import shutil

import numpy as np
import pytest

import domino_pipe as dp
from domino_pipe.ingest.formats.openfoam import inflow_velocity
from domino_pipe.store.groups import open_stored_case
from tests.helpers import FIXTURES, command
from tests.raw_files import coefficients

RAW = {"geometry": None, "surface": ".", "volume": None, "patches": "body"}


def write_case(folder, inlet):
    shutil.copytree(FIXTURES / "openfoam/cube", folder, ignore=shutil.ignore_patterns("processor*"))
    velocity = folder / "60/U"
    velocity.write_bytes(velocity.read_bytes().replace(b"uniform (20 0 0)", f"uniform ({inlet})".encode()))
    return folder


def prepared(root, speed="0/U", **forces):
    config = {"raw": RAW | {"conditions": {"inlet_velocity": speed}}, "forces": {"area": 0.4} | forces}
    names = dp.prepare(root / "raw", root / "cases", config)
    return [open_stored_case(root / f"cases/{name}.zarr") for name in names]


@pytest.mark.parametrize("speed", ["0/U", 20])
def test_the_stated_direction_is_kept_and_a_stream_along_x_stays_a_speed(tmp_path, speed):
    write_case(tmp_path / "raw/run_0", "20 0 0")
    assert inflow_velocity(write_case(tmp_path / "raw/run_1", "19.2 0 5.6")) == (19.2, 0, 5.6)
    level, turned = prepared(tmp_path, speed)
    assert level.info.conditions == {"inlet_velocity": [20]}
    assert turned.info.conditions["inlet_velocity"] == pytest.approx([19.2, 0, 5.6])
    body_axes = coefficients(level)
    assert coefficients(turned)["cd"] == pytest.approx(0.96 * body_axes["cd"] + 0.28 * body_axes["cl"])
    data = dp.DoMINODataset(tmp_path / "cases", keys=["global_params_values"])
    np.testing.assert_allclose(data.normalization.condition_ranges(), [[19.2, 20], [0, 0], [0, 5.6]])
    batch = dp.collate([data[0], data[1]])
    np.testing.assert_allclose(batch["global_params_values"][..., 0].cpu(), [[20, 0, 0], [19.2, 0, 5.6]])
    assert "Unusable" not in command("inspect", tmp_path / "cases")


def test_a_stream_along_the_given_drag_stays_a_speed(tmp_path):
    write_case(tmp_path / "raw/run_1", "19.2 0 5.6")
    (case,) = prepared(tmp_path, drag_direction=[0.96, 0, 0.28])
    assert case.info.conditions["inlet_velocity"] == pytest.approx([20])


def test_inflows_of_one_speed_in_two_directions_are_refused(tmp_path):
    velocity = write_case(tmp_path / "run_1", "20 0 0") / "60/U"
    velocity.write_bytes(velocity.read_bytes().replace(b"slip;", b"fixedValue; value uniform (0 20 0);"))
    with pytest.raises(dp.DataError, match=r"no single uniform inflow.*inlet_velocity"):
        inflow_velocity(tmp_path / "run_1")
