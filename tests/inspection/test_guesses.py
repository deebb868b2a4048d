"""The starter config's guesses, on small bodies whose forces are known by hand."""

import re

import numpy as np
import pytest
import pyvista as pv

from domino_pipe.config.loading import load_config
from domino_pipe.inspection.starter import starter_config
from tests.helpers import command
from tests.ingest.formats.cubes import CD, cube, write_openfoam
from tests.raw_files import ascii_stl

KNOWN = ("raw.conditions.inlet_velocity=1", "raw.pressure_units=kinematic")


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


def put(raw, name, content):
    (raw / name).parent.mkdir(parents=True, exist_ok=True)
    (raw / name).write_text(content) if isinstance(content, str) else content.save(raw / name)


def body(scale=1.0, lift=0.0):
    """Its force over the dynamic pressure is (1.4, 0, lift), times `scale`."""
    mesh = cube()
    mesh["p"] = scale * (mesh["p"] + lift / 2 * (mesh.cell_centers().points[:, 2] < -0.499))
    mesh.cell_data["wallShearStress"] = np.zeros((mesh.n_cells, 3))
    return mesh


def along(degrees):
    return np.array([np.cos(np.radians(degrees)), 0, np.sin(np.radians(degrees))])


def force_table(degrees, lift, area=1.0):
    force = np.array([CD, 0, lift]) / area
    return f"cd,cl\n{force @ along(degrees)},{force @ along(degrees + 90)}\n"


def started(raw, *overrides, status=0):
    """The config, what was printed, and each case's Cd and Cl."""
    output = command("inspect", raw, "--write-config", raw.parent / "mine.yaml", *overrides, status=status)
    rows = {words[0]: words for words in map(str.split, re.findall(r"(?m)^# (\w+ +[\d,]+ .*)", output))}
    found = {name: (float(row[-4]), float(row[-2])) for name, row in rows.items() if len(row) == 9}
    return load_config(raw.parent / "mine.yaml"), " ".join(output.replace("#", "").split()), found


@pytest.mark.parametrize(
    ("earlier", "latest"),
    [
        ("VTK/{}_{}.vtm", "VTK/{}_{}.vtm"),
        ("VTK/body/body_{1}.vtk", "VTK/body/body_{1}.vtk"),
        ("VTK/{}_{}.vtm", "postProcessing/walls/{1}/body.vtp"),
        ("postProcessing/walls/{1}/body.vtp", "VTK/{}_{}.vtm"),
        ("surface_flow_{1:05}.vtu", "surface_flow_{1:05}.vtu"),
    ],
)
def test_each_cases_latest_output_is_taken_whatever_its_kind(raw, earlier, latest):
    for case, end in (("run_1", 100), ("run_2", 120)):
        for name, time, scale in ((earlier, 1, 0.4), (earlier, 90, 0.7), (latest, end, 1.0)):
            mesh = body(scale).cast_to_unstructured_grid() if name.endswith("vtu") else body(scale)
            put(raw, f"{case}/{name.format(case, time)}", pv.MultiBlock({"body": mesh}) if "vtm" in name else mesh)
    _, output, found = started(raw, *KNOWN, "forces.area=1")
    assert found == {"run_1": (CD, 0), "run_2": (CD, 0)}
    assert f"{latest.format('run_1', 100)} holds surface cells. It is the latest output" in output


def test_a_single_cases_export_folder_is_no_case(raw):
    for time in (40, 80):
        put(raw, f"VTK/car_{time}.vtm", pv.MultiBlock({"body": body(time / 80)}))
    assert started(raw, *KNOWN, "forces.area=1")[2] == {"raw": (CD, 0)}


def test_folders_of_two_speeds_are_both_shown(raw):
    for name in ("a/30", "a/40", "b/30", "b/40"):
        put(raw, f"{name}/wall.vtp", body())
    assert "Choose among 30/wall.vtp, 40/wall.vtp" in started(raw, *KNOWN, status=1)[1]


def test_patterns_are_tried_on_every_case(raw):
    for case, name in (("run_1", "audi"), ("run_2", "bmw"), ("run_3", "fiat")):
        put(raw, f"{case}/out/{name}.vtkhdf", body())
    put(raw, "run_1/shape.stl", cube().triangulate())
    put(raw, "run_4/other/wall.vtp", body())
    config, output, found = started(raw, *KNOWN)
    assert (config.raw.surface, list(found)) == ("out/*.vtkhdf", ["run_1", "run_2", "run_3"])
    assert "It matches no file in run_4." in output and "it matches no file of run_2, run_3." in output


def test_a_patch_that_only_a_later_case_has_is_part_of_the_body(raw):
    ground = pv.Plane(center=(0, 0, -2), i_size=20, j_size=20, i_resolution=1, j_resolution=1)
    put(raw, "a/all.vtm", pv.MultiBlock({"body": body(), "ground": ground}))
    put(raw, "b/all.vtm", pv.MultiBlock({"body": body(), "ground": ground, "box": body().translate((0, 0, 2))}))
    _, output, found = started(raw, *KNOWN, "forces.area=1")
    assert (found["a"][0], found["b"][0]) == (CD, 2 * CD)
    assert "Not the body: ground (named like a part of a tunnel)" in output


def test_the_ground_is_left_out_of_an_stl(raw):
    shape = cube().triangulate()
    corners = shape.points[shape.regular_faces]
    put(raw, "a/wall.vtp", body())
    put(raw, "a/car.stl", ascii_stl({"body": corners, "ground": corners[:2] * 30}).decode())
    assert [starter_config(raw, KNOWN).values[f"raw.{key}"] for key in ("geometry", "patches")] == ["car.stl", ["body"]]


@pytest.mark.parametrize("in_body_axes", [False, True])
def test_the_inflow_and_the_references_come_from_columns(raw, in_body_axes):
    for case, degrees, area in (("a", 0, 2.0), ("b", 10, 2.5)):
        put(raw, f"{case}/wall.vtp", body(lift=0.6))
        put(raw, f"{case}/setup.csv", "speed,Ux,Uy,Uz,Sref,mac\n1,{},{},{},{},0.8\n".format(*along(degrees), area))
        put(raw, f"{case}/forces.csv", force_table(0 if in_body_axes else degrees, 0.6, area))
    config, output, _ = started(raw)
    assert (config.forces.area, config.forces.length) == ("Sref", "mac")
    assert config.forces.drag_direction == ((1, 0, 0) if in_body_axes else None)
    assert "All 2 case(s) are usable" in output


@pytest.mark.parametrize(
    ("lifts", "degrees", "columns", "area"),
    [([0.6, 0.3], 0, 2, 2.0), ([0.6, 0.6], 10, 2, None), ([0.6], 0, 2, None), ([0.6, 0.3], 0, 1, None)],
    ids=["borne out", "an unseen angle", "one case", "no lift"],
)
def test_an_area_is_fitted_only_to_both_coefficients_of_several_cases(raw, lifts, degrees, columns, area):
    for number, lift in enumerate(lifts):
        put(raw, f"run_{number}/wall.vtp", body(lift=lift))
        lines = force_table(degrees, lift, 2.0).splitlines()
        put(raw, f"run_{number}/forces.csv", "".join(",".join(line.split(",")[:columns]) + "\n" for line in lines))
    config, output, _ = started(raw, *KNOWN)
    assert (config.forces.area, "usable" in output) == (area, bool(area))


def test_an_oblique_stream_is_not_rounded_to_an_axis(raw):
    flow = pv.PolyData(np.random.default_rng(0).uniform(1, 3, (200, 3))).cast_to_unstructured_grid()
    flow.point_data.update({"p": np.zeros(200), "U": np.tile(along(10), (200, 1))})
    put(raw, "wing/wall.vtp", body(lift=0.6))
    put(raw, "wing/flow.vtu", flow)
    assert starter_config(raw, KNOWN).values["forces.drag_direction"] == pytest.approx(along(10), abs=1e-4)


@pytest.mark.parametrize(("axes", "half", "up"), [([0, 1, 2], "y", [0, 0, 1]), ([0, 2, 1], "z", [0, 1, 0])])
def test_a_thin_half_wing_lifts_across_its_span(raw, axes, half, up):
    wing = pv.Box((0, 1, 0, 4, -0.02, 0.02), level=2)
    wing = wing.remove_cells(wing.cell_centers().points[:, 1] == 0)
    wing["p"] = np.where(wing.cell_centers().points[:, 0] == 0, 0.5, -0.1)
    wing.points = wing.points[:, axes]
    put(raw, "wing/wall.vtp", wing)
    values = starter_config(raw, KNOWN).values
    assert (values["raw.half_model"], values["forces.lift_direction"]) == (half, up)


def test_each_openfoam_case_keeps_its_own_inflow_and_its_stated_area(raw):
    for case, degrees in (("a", 0), ("b", 10)):
        write_openfoam(raw / case, scale=400)
        velocity = (raw / case / "100/U").read_text().replace("(1 0 0)", "(20 0 0)")
        put(raw, f"{case}/100/U", velocity.replace("(20 0 0)", "({:.6f} 0 {:.6f})".format(*20 * along(degrees)[::2])))
        put(raw, f"{case}/slice.vtp", body(0.1))
        history = f"# Aref : 2.0e+00\n# Time\tCd\n100\t{CD / 2 * along(degrees)[0]}\n"
        put(raw, f"{case}/postProcessing/coeffs/0/coefficient.dat", history)
    config, output, found = started(raw, "raw.volume=null")
    assert found["b"] == pytest.approx(CD / 2 * along(-10)[::2], abs=1e-4)
    assert (config.forces.area, config.raw.accept) == (2, ()) and "All 2 case(s) are usable" in output


def test_an_openfoam_cases_geometry_is_the_stl_that_it_was_meshed_from(raw):
    write_openfoam(raw / "a")
    put(raw, "a/constant/triSurface/body.stl", cube().triangulate())
    put(raw, "a/debug.obj", cube().triangulate())
    assert starter_config(raw, KNOWN).values["raw.geometry"] == "constant/triSurface/body.stl"


def test_an_unusual_gauge_is_read_far_from_the_body(raw):
    wall, flow = body(), pv.PolyData(np.random.default_rng(0).uniform(1, 3, (200, 3))).cast_to_unstructured_grid()
    wall["p"] = 37330 + 1.31 * 40**2 * wall["p"]
    flow.point_data.update({"p": np.full(200, 37330.0), "U": np.tile([40.0, 0, 0], (200, 1))})
    put(raw, "car/wall.vtp", wall)
    put(raw, "car/flow.vtu", flow)
    put(raw, "car/setup.csv", "u0\n40\n")
    values = starter_config(raw, ["raw.conditions.inlet_velocity=u0"]).values
    assert (values["raw.reference_pressure"], values["raw.pressure_units"]) == (pytest.approx(37330, abs=1), "pascal")
    assert values["raw.tables"] == ["setup.csv"]


def test_inspect_honours_raw_accept_and_the_starter_never_writes_it(raw):
    wall = body()
    wall["wallShearStress"][:, 0] = 0.01
    put(raw, "car/wall.vtp", wall)
    config, output, _ = started(raw, *KNOWN, "raw.shear_on=fluid", status=1)
    assert config.raw.accept == () and "raw.accept=[reversed_shear]" in output
    assert "All 1 case(s) are usable" in started(raw, *KNOWN, "raw.shear_on=fluid", "raw.accept=[reversed_shear]")[1]


@pytest.mark.parametrize("lacking", [["body.stl"], ["setup.csv", "forces.csv"], ["setup.csv"]])
def test_what_only_the_first_case_lacks_is_taken_from_the_next(raw, lacking):
    files = {"wall.vtp": body(), "body.stl": cube().triangulate(), "setup.csv": "speed\n1\n"}
    for name, content in (files | {"forces.csv": force_table(0, 0)}).items():
        for case in ("run_2",) if name in lacking else ("run_1", "run_2"):
            put(raw, f"{case}/{name}", content)
    draft = starter_config(raw, ["raw.pressure_units=kinematic"])
    keys = ("raw.geometry", "raw.tables", "raw.conditions.inlet_velocity", "forces.table")
    assert [draft.values[key] for key in keys] == ["body.stl", ["setup.csv"], "speed", "forces.csv"]
    said = repr(vars(draft))
    assert re.search("matches no file (in|of) run_1", said) and "not fit" not in said and "not be checked" not in said
