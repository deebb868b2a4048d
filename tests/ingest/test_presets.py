"""Each public dataset's preset, on one real run rewritten in that dataset's layout and conventions."""

import numpy as np
import pytest
import pyvista as pv

from domino_pipe.cases.forces import Reference
from domino_pipe.config.loading import load_config, presets
from domino_pipe.config.schema import ForcesConfig
from tests.helpers import command
from tests.raw_files import AREA, CD, CL, SPEED, Run, coefficients, in_source_order


def restate(mesh, speed, **names):
    """Rescales the fields to another inlet speed, and renames them."""
    for old, power in (("pMean", 2), ("wallShearStressMean", 2), ("UMean", 1), ("nutMean", 1)):
        for data in (mesh.cell_data, mesh.point_data):
            if old in data:
                data[names.get(old, old)] = data.pop(old) * (speed / SPEED) ** power


def on_points(surface):
    """Point data whose integral is the cells': each polygon gets points of its own."""
    return surface.separate_cells().cell_data_to_point_data().cast_to_unstructured_grid()


def drivaerml(raw):
    names = {name: f"{name}Trim" for name in ("pMean", "wallShearStressMean", "UMean", "nutMean")}
    for mesh in (raw.surface, raw.volume):
        restate(mesh, 38.889, **names)
    pv.Sphere().save(raw.folder / "drivaer_1_single_solid.stl")
    whole = raw.save("drivaer_1.stl").folder / "volume_1.vtu"
    for number, piece in enumerate(np.array_split(np.fromfile(whole, "u1"), 3)):
        piece.tofile(f"{whole}.{number:02}.part")
    whole.unlink()
    (raw.folder / "force_mom_1.csv").write_text("Cd,Cl\n9,9\n")
    (raw.folder / "force_mom_constref_1.csv").write_text(
        f"Cd,Cl,Clf,Clr,Cs\n{CD * AREA / 2.17},{CL * AREA / 2.17},0,0,0\n"
    )


def ahmedml(raw):
    for mesh in (raw.surface, raw.volume):
        restate(mesh, 1.0)
    raw.save()
    (raw.folder / "force_mom_1.csv").write_text(f"cd, cl\n{CD}, {CL}\n")


def windsorml(raw):
    up = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])  # +y is up
    raw.surface = on_points(raw.surface.flip_faces())
    for mesh in (raw.stl, raw.surface, raw.volume):
        mesh.points = mesh.points @ up.T
    data = raw.surface.point_data
    data["cpavg"] = data.pop("pMean") * 2 / SPEED**2
    data.update(
        {
            f"cf{axis}avg": values.copy()
            for axis, values in zip("xyz", up @ data.pop("wallShearStressMean").T * -2 / SPEED**2, strict=True)
        }
    )
    data = raw.volume.point_data
    data["pressureavg"] = data.pop("pMean").astype(float) * 1.31 * (40 / SPEED) ** 2 + 37330.4
    data.update(
        {
            f"velocity{axis}avg": values.copy()
            for axis, values in zip("xyz", up @ data.pop("UMean").T * 40 / SPEED, strict=True)
        }
    )
    raw.folder = raw.folder.rename(raw.root / "run_0")
    raw.save("windsor_0.stl", "boundary_0.vtu", "volume_0.vtu")


def drivaernet(raw):
    raw.folder, name = raw.root, "E_S_WW_WM_075.vtk"
    restate(raw.volume, 30, pMean="p", UMean="U")
    restate(raw.surface, 30, pMean="p", wallShearStressMean="wallShearStress")
    raw.surface = raw.surface.cell_data_to_point_data()
    order, faces = np.random.default_rng(0).permutation(raw.surface.n_points), raw.surface.irregular_faces
    shear = pv.PolyData.from_irregular_faces(
        raw.surface.points[order], [np.argsort(order)[face] for face in faces[:50]]
    )
    shear.point_data["wallShearStress"] = raw.surface.point_data.pop("wallShearStress")[order]
    pressure = raw.surface["p"]
    raw.surface = pv.PolyData.from_irregular_faces(
        raw.surface.points, [face[:: 1 if number % 2 else -1] for number, face in enumerate(faces)]
    )
    raw.surface.point_data["p"] = pressure
    raw.save(None, f"PressureVTK/E_S_WW_WM/DrivAer_{name}", f"CFD/E_S_WW_WM_part2/{name}")
    raw.surface = shear
    raw.save(None, f"WallShearStressVTK_Updated/E_S_WW_WM/{name}", None)


@pytest.mark.parametrize("rewrite", [drivaerml, ahmedml, windsorml, drivaernet])
def test_every_layout_gives_the_same_drag(tmp_path, rewrite):
    raw = Run(tmp_path)
    speeds, pressures, cd, cl = (
        np.linalg.norm(raw.volume["UMean"], axis=1) / SPEED,
        raw.volume["pMean"] / SPEED**2,
        CD,
        CL,
    )
    if rewrite is drivaernet:  # averaging onto shared points smooths the field, so the truth is that field's integral
        smooth = (
            raw.surface.cell_data_to_point_data()
            .point_data_to_cell_data()
            .compute_normals(consistent_normals=False)
            .compute_cell_sizes()
        )
        cd, _, cl = (
            smooth.cell_data["Area"]
            @ (smooth["pMean"][:, None] * smooth.cell_data["Normals"] - smooth["wallShearStressMean"])
            * 2
            / SPEED**2
            / AREA
        )
    rewrite(raw)
    case = raw.prepare(config=rewrite.__name__)
    found, area = coefficients(case), Reference.of(case, ForcesConfig()).area
    assert (found["cd"] * area / AREA, found["cl"] * area / AREA) == pytest.approx(
        (cd, cl), rel=5e-3 if rewrite is drivaernet else 1e-4
    )
    fields = in_source_order(case, "volume_fields")
    np.testing.assert_allclose([np.linalg.norm(fields[:, :3], axis=1), fields[:, 3]], [speeds, pressures], atol=1e-5)
    if rewrite is drivaernet:
        assert case.name == "E_S_WW_WM_075" and area == pytest.approx(0.4805 * 0.3099, rel=5e-3)
    assert "off the table" not in command("inspect", raw.root, "--config", rewrite.__name__)


def test_cars_rans_completes_its_halves(tmp_path):
    raw = Run(tmp_path)
    raw.surface = raw.surface.remove_cells(raw.surface.cell_centers().points[:, 1] < 0)
    raw.volume = raw.volume.extract_points(raw.volume.points[:, 1] > 0)
    raw.volume.point_data["kMean"] = raw.volume.points[:, 1] ** 2
    (raw.folder / "geo_parameters_1.csv").rename(raw.folder / "setup_1.csv")
    (raw.folder / "force_mom_1.csv").write_text(f"cd,cl\n{CD},{CL}\n")
    case = raw.save("car_1.stl").prepare(config="cars_rans")
    found = coefficients(case)
    assert (found["cd"], found["cl"], found["cs"]) == pytest.approx((CD, CL, 0), rel=5e-3, abs=1e-6)
    assert case.info.solver_coefficients == {"cd": CD, "cl": CL} and case.rows("volume") == 2 * raw.volume.n_points
    y = case.arrays["volume_mesh_centers"][:][:, 1]
    np.testing.assert_allclose(case.arrays["volume_extra_fields"][:][:, 0], y**2, rtol=1e-6)


@pytest.mark.parametrize("name", presets())
def test_presets_resolve_from_any_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "inlet_velocity" in load_config(name).raw.full_conditions()
