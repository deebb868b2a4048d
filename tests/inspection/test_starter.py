"""The starter config: `prepare` takes it, and it gives the solver's drag or says what it cannot know."""

import json
import re

import numpy as np
import pytest

from domino_pipe.config.loading import load_config
from tests.helpers import command
from tests.raw_files import AREA, CD, SPEED, Run, coefficients

_DENSITY = 1.225


def started(raw, tmp_path):
    """The config's text, and the case that it prepares."""
    command("inspect", raw.root, "--write-config", tmp_path / "mine.yaml")
    return (tmp_path / "mine.yaml").read_text(), raw.prepare(config=load_config(tmp_path / "mine.yaml"))


def as_solver(raw, solver):
    """In pascals, with the stress on the wall."""
    pressure = np.array(raw.surface.cell_data.pop("pMean"), float) * _DENSITY
    shear = np.array(raw.surface.cell_data.pop("wallShearStressMean")) * -_DENSITY
    flow_pressure, velocity = np.array(raw.volume["pMean"], float) * _DENSITY, np.array(raw.volume["UMean"])
    raw.volume.clear_data()
    q = _DENSITY * SPEED**2 / 2
    if solver == "su2":
        wall = {"Pressure": pressure + 101325, "Pressure_Coefficient": pressure / q}
        wall["Skin_Friction_Coefficient"] = shear / q
        flow = {"Pressure": flow_pressure + 101325, "Momentum": velocity * _DENSITY}
    else:
        name, shear_name, velocity_name, axes, gauge = {
            "fluent": ("pressure", "{}_wall_shear", "{}_velocity", "xyz", 0),
            "star": ("AbsolutePressure", "WallShearStress{}", "Velocity{}", "ijk", 101325),
        }[solver]
        wall = {name: pressure + gauge, shear_name.format("Magnitude"): np.linalg.norm(shear, axis=1)}
        wall |= {shear_name.format(axis): shear[:, place].copy() for place, axis in enumerate(axes)}
        flow = {velocity_name.format(axis): velocity[:, place].copy() for place, axis in enumerate(axes)}
        flow[name] = flow_pressure + gauge
    raw.surface.cell_data.update(wall)
    raw.volume.point_data.update(flow)


@pytest.mark.parametrize(
    ("solver", "unknown"), [("fluent", "the density"), ("star", "the density"), ("su2", ".* it holds momentum")]
)
def test_other_solvers_names_units_and_signs(tmp_path, solver, unknown):
    raw = Run(tmp_path)
    as_solver(raw, solver)
    (raw.folder / "geo_parameters_1.csv").write_text(f"U_inf [m/s],Aref\n{SPEED},{AREA}\n")
    text, case = started(raw.save(surface="post/wall.vtp"), tmp_path)
    assert coefficients(case)["cd"] == pytest.approx(CD, rel=1e-3)
    assert len(re.findall("SET: ", text)) == 1 and re.search(f"SET: {unknown}", text)


def test_a_half_with_y_up_and_flow_along_minus_x_beside_an_stl_in_millimetres(tmp_path):
    raw, turn = Run(tmp_path), np.array([[-1.0, 0, 0], [0, 0, 1], [0, 1, 0]])
    raw.surface = raw.surface.remove_cells(raw.surface.cell_centers().points[:, 1] < 0)
    raw.surface.points, raw.stl.points = raw.surface.points @ turn, raw.stl.points @ turn * 1000
    raw.surface["wallShearStressMean"] = raw.surface["wallShearStressMean"] @ turn
    (raw.folder / "geo_parameters_1.csv").write_text(f"Cd\n{CD}\n")
    (raw.folder / "setup.json").write_text(json.dumps({"flow": {"velocity": SPEED}}))
    text, case = started(raw.save(volume=None), tmp_path)
    assert case.info.force_reference["area"] is None  # one Cd is too little to fit it to
    assert float(re.search(r"Cd[\s#]+on[\s#]+([0-9.]+)", text)[1]) == pytest.approx(AREA, rel=0.005)
    for line in ('half_model: "z"', "geometry_scale: 0.001", "[-1, 0, 0]", "lift_direction: [0, 1, 0]"):
        assert line in text


def test_only_an_unedited_starter_is_replaced(tmp_path):
    raw, path = Run(tmp_path).save(volume=None), tmp_path / "mine.yaml"
    for area in (1, 2):
        command("inspect", raw.root, "--write-config", path, f"forces.area={area}")
    assert load_config(path).forces.area == 2
    for text in (path.read_text().replace("area: 2", "area: 3"), "raw: {}\n"):
        path.write_text(text)
        assert "did not write it" in command("inspect", raw.root, "--write-config", path, status=1)
        assert path.read_text() == text
