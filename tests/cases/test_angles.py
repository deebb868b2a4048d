"""Angles turn the inflow, and axles share out the lift."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import domino_pipe as dp
from domino_pipe.cases.angles import body_axes, speed_and_angles, velocity_at
from domino_pipe.cases.case import Case, CaseInfo
from domino_pipe.cases.forces import Reference
from domino_pipe.config.loading import load_config
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.ingest.discovery.layout import find_raw_cases
from domino_pipe.ingest.tables.conditions import read_case_info

TURNED = {"speed": "speed", "alpha": "alpha"}


@pytest.mark.parametrize(("aft", "up"), [((1, 0, 0), (0, 0, 1)), ((0, 0, -1), (0, 1, 0))])
def test_the_stream_is_yawed_about_the_up_axis_and_then_pitched_upward(aft, up):
    axes = body_axes(aft, up)
    pitched = Rotation.from_rotvec(-8 * np.cross(up, aft), degrees=True)
    yawed = Rotation.from_rotvec(20 * np.array(up), degrees=True)
    velocity = velocity_at(30, 8, 20, axes)
    np.testing.assert_allclose(velocity, 30 * (pitched * yawed).apply(aft), atol=1e-12)
    assert speed_and_angles(velocity, axes) == pytest.approx({"speed": 30, "alpha": 8, "yaw": 20})


def inflow_of(folder, table, inflow=TURNED, **forces):
    (folder / "run_1").mkdir()
    (folder / "run_1/wall.vtp").touch()
    (folder / "run_1/setup.csv").write_text(table, encoding="utf-8")
    config = load_config({"raw": {"tables": "*.csv", "conditions": {"inlet_velocity": inflow}}, "forces": forces})
    return read_case_info(find_raw_cases(folder, config)[0], config).conditions["inlet_velocity"]


@pytest.mark.parametrize(
    "table",
    [
        "speed,alpha\n10,30\n",
        "Speed [km/h];Alpha (°)\n36;30,0\n",
        "speed,alpha\nm/s,°\n10,30\n",
        "speed,alpha\nm/s,degrees\n10,30\n",
        "speed,alpha [rad]\n10,0.5235988\n",
    ],
)
def test_a_table_gives_the_angle_in_degrees_unless_it_says_otherwise(tmp_path, table):
    assert inflow_of(tmp_path, table) == pytest.approx([75**0.5, 0, 5])


def test_the_angles_follow_the_bodys_axes(tmp_path):
    inflow = {"speed": 10, "alpha": "alpha", "downstream": [0, 0, -1]}
    assert inflow_of(tmp_path, "alpha\n30\n", inflow, lift_direction=[0, 1, 0]) == pytest.approx([0, 5, -(75**0.5)])


@pytest.mark.parametrize("row", ["10,95", "-10,5"])
def test_a_stream_from_behind_is_refused(tmp_path, row):
    with pytest.raises(dp.DataError, match=r"setup.csv: raw.conditions.inlet_velocity.\w+ of 'run_1' is"):
        inflow_of(tmp_path, f"speed,alpha\n{row}\n")


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"inlet_velocity": {"column": "U", "alpha": 3}}, "speed: alpha, yaw and downstream turn a speed"),
        ({"inlet_velocity": {"value": 3, "speed": 3}}, "comes from one place"),
        ({"inlet_velocity": {"speed": 3, "downstream": [1, 1, 0]}}, "no coordinate axis"),
        ({"jet": {"speed": 3}}, "only inlet_velocity has a speed"),
    ],
)
def test_a_muddled_inflow_is_refused(conditions, message):
    with pytest.raises(dp.ConfigError, match=message):
        load_config({"raw": {"conditions": conditions}})


def coefficients_of(place, force, **forces):
    """Of one force, on an area of 2."""
    case = Case("car", "car", {}, CaseInfo())
    reference = Reference.of(case, ForcesConfig(area=2, length=1, **forces))
    return reference.coefficients([force, [0, 0, 0], np.cross(place, force)])


def test_the_axles_share_the_lift_by_the_law_of_the_lever():
    found = coefficients_of([-0.5, 0.3, 0.4], [0, 0, 1], axles=[-1, 1])
    assert (found["cl_front"], found["cl_rear"]) == pytest.approx((0.75, 0.25))
    found = coefficients_of([0.2, 0, 0.4], [1, 0, 0], axles=[-1, 1], moment_center=[9, 9, -0.1])
    assert (found["cl_front"], found["cl_rear"]) == pytest.approx((0.25, -0.25))  # drag above the road lifts the nose
    found = coefficients_of([0.5, 0, 0.4], [0, 0, 1], axles=[1, -1], drag_direction=[-1, 0, 0])
    assert found["cl_front"] == pytest.approx(0.75)
    with pytest.raises(dp.ConfigError, match="Give the front axle first"):
        coefficients_of([0, 0, 0], [0, 0, 1], axles=[1, -1])
