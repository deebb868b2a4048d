"""Above the size at which work is split: `evaluate` and `predict` give what one piece gives, with both networks."""

import functools
import random
import shutil

import numpy as np
import pytest
import pyvista as pv

from tests.evaluation.test_submission import submitted
from tests.helpers import DEMO_DATA, command, metrics_of, seeds, table_of
from tests.shapes import egg
from tests.thresholds.lowering import in_one_piece, in_pieces


def numbers_in(folder):
    """All that a command wrote there, by file and name."""
    found = {}
    for path in sorted(folder.rglob("*.vt[pu]")):
        mesh = pv.read(path)
        found[path.name, "points"] = mesh.points
        found |= {
            (path.name, name): values for data in (mesh.cell_data, mesh.point_data) for name, values in data.items()
        }
    for path in folder.glob("submission/cases/*/*/manifest.json"):
        found |= {(path.parent.name, name): values for name, values in submitted(path.parent)[1].items()}
    if (folder / "metrics.json").exists():
        for case, scores in metrics_of(folder)["cases"].items():
            found |= {(case, name): value for name, value in scores.items() if isinstance(value, float)}
    if (folder / "forces.csv").exists():
        for row in table_of(folder / "forces.csv"):
            found |= {(row["case"], name): float(row[name]) for name in ("cd", "cl", "cd_low", "drag") if row[name]}
    return found


def assert_same_numbers(found, expected):
    """Sums of float32 in another order differ in their last digits."""
    assert found.keys() == expected.keys() and len(expected) > 3
    for key, values in expected.items():
        tolerance = 1e-4 * np.nanmax(np.abs(values)) + 1e-6
        np.testing.assert_allclose(found[key], values, rtol=0, atol=tolerance, err_msg=str(key))


@pytest.fixture(scope="module")
def jobs(tmp_path_factory, trained, stencil_run, store, egg_run, eggs):
    """By name: a command, and the rows of the smallest part that it works on."""
    folder = tmp_path_factory.mktemp("inputs")
    shutil.copytree(store / "run_41.zarr", folder / "car/run_41.zarr")
    for name in ("egg", "shapes"):
        (folder / name).mkdir()
    shutil.copy(eggs / "run_30.npz", folder / "egg")
    for number in range(3):
        pv.PolyData.from_regular_faces(*egg(number)).save(folder / f"shapes/egg_{number}.stl")
    air = pv.ImageData(dimensions=(12, 11, 11), spacing=(0.3, 0.2, 0.15), origin=(-1.5, -1, -0.75))
    air = air.cast_to_unstructured_grid()
    air.extract_cells(np.abs(air.cell_centers().points[:, 1]) > 0.05).save(folder / "air.vtu")
    scoring, shape, speed = (
        ["--split", "all", "--export", "--no-report"],
        folder / "shapes/egg_0.stl",
        "inlet_velocity=30",
    )
    car = DEMO_DATA / "run_41"
    return {
        "evaluate": (["evaluate", egg_run, folder / "egg", *scoring], 150),
        "evaluate on a fine grid": (
            ["evaluate", trained, folder / "car", *scoring, "--submission", "fluidsbench"],
            1500,
        ),
        "evaluate from geometry": (["evaluate", egg_run, folder / "egg", *scoring, "--from-geometry"], 360),
        "predict on a volume": (["predict", egg_run, folder / "air.vtu", "--geometry", shape, speed], 1100),
        "predict a gradient": (["predict", egg_run, shape, speed, "--only", "surface", "--gradient", "cd"], 4000),
        "predict a folder": (["predict", egg_run, folder / "shapes", speed, "--forces-only"], 4000),
        "predict on a fine grid": (["predict", trained, car / "boundary_41.vtp", "inlet_velocity=40"], 4000),
        "predict with stencil": (["predict", stencil_run, car / "boundary_41.vtp", "inlet_velocity=40"], 4000),
    }


@pytest.fixture(scope="module")
def in_one(jobs, tmp_path_factory):
    @functools.cache
    def result(name):
        out = tmp_path_factory.mktemp("whole")
        with in_one_piece():
            command(*jobs[name][0], "--out", out, "--chunk-size", 1 << 20)
        return numbers_in(out)

    return result


@pytest.mark.parametrize("seed", seeds(8))
def test_evaluate_and_predict(jobs, in_one, tmp_path, seed):
    chance, name = random.Random(seed), list(jobs)[seed % len(jobs)]
    (words, rows), expected = jobs[name], in_one(name)
    if words[0] == "evaluate":
        shutil.rmtree(words[2].with_suffix(".cache"), ignore_errors=True)
    with in_pieces(chance, rows):
        command(*words, "--out", tmp_path, "--chunk-size", chance.randint(rows // 3, rows - 1))
    assert_same_numbers(numbers_in(tmp_path), expected)
    shutil.rmtree(tmp_path)
