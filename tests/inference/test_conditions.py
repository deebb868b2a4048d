"""No condition is made up or ignored, and a new shape's area means what it meant in training."""

import warnings

import numpy as np
import pytest
import pyvista as pv

import domino_pipe as dp
from tests.helpers import SMALL_POTENTIAL, command, table_of
from tests.raw_files import ascii_stl
from tests.shapes import egg, egg_case, sphere

pytestmark = pytest.mark.filterwarnings("ignore")
GROUND = np.float32([[[-1, -0.5, -0.4], [1, -0.5, -0.4], [0, 0.5, -0.4]]])
CONFIG = {
    "raw": {
        "tables": "*.csv",
        "patches": ["body"],
        "conditions": {"inlet_velocity": ["Ux", "Uy", "Uz"], "flap": 0, "ride": "ride"},
    },
    "forces": {"area": "Sref", "length": "mac"},
    "data": {"mode": "surface"},
    "split": {"val_share": 0},
}
USUAL = {"inlet_velocity": [30, 0, 1], "ride": 0.5}


def planform(vertices, faces):
    """Of a convex body."""
    a, b, c = vertices[faces].transpose(1, 0, 2)
    return float(np.abs(np.cross(b - a, c - a)[:, 2]).sum() / 4)


def trained_on(folder, count, area_of):
    """Eggs at several angles of attack, in kinematic units and with no density, each with an area in its table."""
    for number in range(count):
        (case := folder / f"raw/run_{number}").mkdir(parents=True)
        vertices, faces = egg(number)
        (case / "egg.stl").write_bytes(ascii_stl({"body": vertices[faces], "sting": GROUND}))
        mesh, fields = pv.PolyData.from_regular_faces(vertices, faces), 900 * egg_case(number)["surface_fields"]
        mesh.cell_data["p"], mesh.cell_data["wallShearStress"] = fields[:, 0], fields[:, 1:]
        mesh.save(case / "wall.vtp")
        values = (900 - (number % 4) ** 2) ** 0.5, 0, number % 4, number % 2, area_of(vertices, faces), 1 + number / 100
        (case / "setup.csv").write_text(f"Ux,Uy,Uz,ride,Sref,mac\n{','.join(map(str, values))}\n")
    dp.prepare(folder / "raw", folder / "cases", CONFIG)
    return dp.train(folder / "cases", folder / "run", CONFIG, overrides=SMALL_POTENTIAL | {"train.steps": 20})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained_on(tmp_path_factory.mktemp("planforms"), 20, planform)


@pytest.fixture(scope="module")
def forces(run):
    predictor = dp.Predictor(run, "cpu")
    return lambda conditions=USUAL, **sizes: predictor.forces(*egg(24), conditions, **sizes)


def test_an_area_that_the_table_measured_is_measured_again_in_the_bodys_axes(forces):
    level, steep = (forces(USUAL | {"inlet_velocity": [30, 0, climb]}) for climb in (0, 3))
    assert level["reference_area"] == steep["reference_area"] == pytest.approx(planform(*egg(24)), rel=2e-3)
    assert level["cd"] == pytest.approx(2 * level["drag"] / 900 / planform(*egg(24)), rel=2e-3)
    assert level["reference_length"] is level["c_pitch"] is None and "forces.length" in " ".join(level["notes"])


def test_a_given_area_and_length_rescale_the_coefficients_and_the_intervals(forces):
    usual = forces()
    given = forces(area=2 * usual["reference_area"], length=0.5)
    for name in ("cd", "cl", "cd_interval", "cl_interval"):
        np.testing.assert_allclose(given[name], np.divide(usual[name], 2), rtol=1e-6)
    assert given["drag"] == pytest.approx(usual["drag"]) and given["pitch_moment"] == usual["pitch_moment"]
    assert given["c_pitch"] == pytest.approx(2 * given["pitch_moment"] / 901 / given["reference_area"] / 0.5)


def test_an_area_that_no_measure_gives_is_asked_for(tmp_path):
    run = trained_on(tmp_path, 2, lambda *mesh: 3 * planform(*mesh))
    pv.PolyData.from_regular_faces(*egg(24)).save(tmp_path / "egg.stl")
    words = "predict", run, tmp_path / "egg.stl", "--out", tmp_path / "out", "inlet_velocity=[30,0,1]", "ride=0"
    assert "forces.area=" in command(*words, status=1)
    assert "reference area 2.635, length 0.8" in command(*words, "forces.area=2.635", "forces.length=0.8")


def test_a_comparison_is_on_the_baselines_area(run, forces, tmp_path):
    vertices, faces = egg(24)
    for name, width in (("base", 1), ("wide", 1.1)):
        pv.PolyData.from_regular_faces(vertices * np.float32([1, width, 1]), faces).save(tmp_path / f"{name}.stl")
    words = tmp_path / "base.stl", tmp_path / "wide.stl", "--out", tmp_path, "inlet_velocity=[30,0,1]", "ride=0.5"
    assert "baseline's reference area" in command("compare", run, *words)
    (row,) = table_of(tmp_path / "changes.csv")
    assert float(row["delta_cd"]) == pytest.approx(
        2 * float(row["delta_drag"]) / 901 / forces()["reference_area"], 1e-4
    )


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"inlet_velocity": [30, 0, 1]}, "ride: it varied in training"),
        ({"ride": 0}, "alpha: it varied in training"),
        (USUAL | {"flap": 15}, "flap: every training case had 0"),
        (USUAL | {"inlet_velocity": [30, 2, 1]}, "inlet_velocity: every training case had"),
    ],
)
def test_a_condition_is_neither_made_up_nor_ignored(forces, conditions, message):
    with pytest.raises(dp.ConfigError, match=message):
        forces(conditions)


def test_a_speed_that_never_varied_scales_the_forces_and_nothing_else(forces):
    usual, faster = (forces(USUAL | {"inlet_velocity": [30 * factor, 0, factor]}) for factor in (1, 1.2))
    assert faster["cd"] == pytest.approx(usual["cd"], rel=1e-5) and faster["drag"] == pytest.approx(
        1.44 * usual["drag"], 1e-5
    )


def test_beyond_the_trained_conditions_there_is_no_interval(forces):
    assert forces()["cd_interval"] and forces(USUAL | {"ride": 2})["cd_interval"] is None


def test_any_run_takes_a_density_and_forces_without_one_say_so(forces):
    bare, in_air = forces(), forces(USUAL | {"air_density": 1.225})
    assert (bare["force_units"], in_air["force_units"]) == ("N per unit density", "N")
    assert in_air["drag"] == pytest.approx(1.225 * bare["drag"]) and in_air["cd_interval"] == bare["cd_interval"]


def test_a_new_solid_counts_and_one_that_training_left_out_does_not(run, tmp_path):
    body, fin = (vertices[faces] for vertices, faces in (egg(24), sphere(5, (0.1,) * 3, (0, 0, 0.3))))
    shapes = {
        "plain": {"body": body},
        "on_its_sting": {"Body": body, "sting": GROUND},
        "merged": {"body": np.concatenate([body, fin])},
        "with_fin": {"body": body, "fin": fin, "sting": GROUND},
        "renamed": {"egg": body, "fin": fin, "sting": GROUND},
    }
    for name, solids in shapes.items():
        (tmp_path / f"{name}.stl").write_bytes(ascii_stl(solids))
    words = "predict", run, tmp_path, "--forces-only", "inlet_velocity=[30,0,1]", "ride=0", "--out"
    command(*words, tmp_path / "out")
    drags = {row["case"]: row["drag"] for row in table_of(tmp_path / "out/forces.csv")}
    assert drags["plain"] == drags["on_its_sting"] != drags["merged"] == drags["with_fin"] == drags["renamed"]
    assert "renamed.stl: raw.patches matches none" in command(*words, tmp_path / "own", "raw.patches=[body]", status=1)
    assert {row["case"]: row["drag"] for row in table_of(tmp_path / "own/forces.csv")}["with_fin"] == drags["plain"]


def test_a_speed_that_is_left_out_is_named_in_every_output(egg_run, tmp_path):
    pv.PolyData.from_regular_faces(*egg(24)).save(tmp_path / "egg.stl")
    printed = command("predict", egg_run, tmp_path / "egg.stl", "--out", tmp_path, "--only", "surface", "--report")
    notes = dp.Predictor(egg_run, "cpu").forces(*egg(24))["notes"][0]
    for text in (printed, notes, *((tmp_path / name).read_text() for name in ("forces.csv", "egg_report.html"))):
        assert "inlet_velocity was not given, so its reference value is used: 30." in text


@pytest.mark.parametrize("velocity", ["[29.9,2.6,0]", "[29.9,2.6,1]", "[[30,0,1]]"])
def test_a_velocity_is_not_taken_for_three_speeds(egg_run, tmp_path, velocity):
    words = "predict", egg_run, "egg.stl", "--out", tmp_path, f"inlet_velocity={velocity}"
    assert "takes no other" in command(*words, status=1)


def test_a_shapes_warning_comes_once_in_a_sweep(egg_run, tmp_path):
    vertices, faces = egg(24)
    pv.PolyData.from_regular_faces(vertices * np.float32([-1, 1, 1]), faces).save(tmp_path / "egg.stl")
    words = "predict", egg_run, tmp_path / "egg.stl", "--out", tmp_path, "--forces-only", "inlet_velocity=[30,40,50]"
    with warnings.catch_warnings(action="always"):
        assert command(*words, "raw.accept=[misplaced_shape]").count("face backwards") == 1


@pytest.mark.parametrize(
    ("scale", "shift", "message"),
    [(1000, 0, "raw.geometry_scale=0.001"), (2e8, 0, "other units"), (1, 1.8, r"another origin.*misplaced_shape")],
)
def test_a_shape_in_other_units_or_at_another_origin_is_refused(egg_run, scale, shift, message):
    vertices, faces = egg(24)
    with pytest.raises(dp.DataError, match=message):
        dp.Predictor(egg_run, "cpu").forces(scale * vertices + [shift, 0, 0], faces)


def test_a_shifted_shape_is_not_said_to_face_backwards_and_a_turned_one_is(egg_run):
    predictor, (vertices, faces) = dp.Predictor(egg_run, "cpu", overrides={"raw.accept": ["misplaced_shape"]}), egg(24)
    for sign in (1, -1):
        said = predictor.forces(vertices * [sign, 1, 1] + [0.2, 0, 0], faces)["warnings"]
        assert ("backwards" in " ".join(said)) == (sign < 0)


def test_a_new_shapes_axles_carry_its_lift_and_its_pitching_moment(run, forces, tmp_path):
    level = USUAL | {"inlet_velocity": 30, "alpha": 0}
    found = forces(level, length=1.5, axles=[-0.75, 0.75])
    assert found["cl_front"] == pytest.approx(found["cl"] / 2 + found["c_pitch"])
    assert found["cl_rear"] == pytest.approx(found["cl"] / 2 - found["c_pitch"])
    pv.PolyData.from_regular_faces(*egg(24)).save(tmp_path / "egg.stl")
    words = "inlet_velocity=30", "alpha=0", "ride=0.5", "forces.axles=[-0.75,0.75]", "--forces-only"
    assert f"front {found['cl_front']:.4f}" in command("predict", run, tmp_path / "egg.stl", "--out", tmp_path, *words)
