"""The store's format: zarr reads it, damage shows, and old versions open."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
import pyvista as pv
import torch
import zarr

import domino_pipe as dp
from domino_pipe.store.groups import open_stored_case
from tests.helpers import DEMO_DATA, FIXTURES, command, metrics_of, run, small_config
from tests.raw_files import SPEED, in_source_order
from tests.shapes import egg, egg_case_of_format_3, write_cases


@pytest.fixture
def copy(store, tmp_path):
    return shutil.copytree(store / "run_1.zarr", tmp_path / "cases/run_1.zarr")


def test_zarr_reads_what_we_read(store):
    group, case = zarr.open_group(store / "run_1.zarr", mode="r"), open_stored_case(store / "run_1.zarr")
    assert group.attrs["format_version"] == 1 and sorted(group.array_keys()) == sorted(case.arrays)
    for name, array in group.arrays():
        assert array.shards is not None
        np.testing.assert_array_equal(array[:], case.arrays[name][:])


def test_the_source_can_be_rebuilt_from_the_store(store):
    case, source = open_stored_case(store / "run_1.zarr"), pv.read(DEMO_DATA / "run_1/boundary_1.vtp")
    points, offsets, corners = (case.arrays[f"surface_polygon_{name}"][:] for name in ("points", "offsets", "corners"))
    for cell in range(0, source.n_cells, 500):
        assert sorted(points[corners[offsets[cell] : offsets[cell + 1]]].tolist()) == sorted(
            source.get_cell(cell).points.tolist()
        )
    np.testing.assert_allclose(in_source_order(case, "surface_fields")[:, 0] * SPEED**2, source["pMean"], rtol=1e-6)
    assert abs(np.corrcoef(case.arrays["surface_source_rows"][:], np.arange(source.n_cells))[0, 1]) < 0.05


@pytest.mark.parametrize("name", ["volume_fields/c/0/0", "surface_areas/c/0", "stl_coordinates/c/0/0", "zarr.json"])
@pytest.mark.parametrize("fault", ["missing", "truncated", "flipped", "rotted"])
def test_damage_is_refused(copy, name, fault):
    path = copy / name
    content, status = bytearray(path.read_bytes()), path.stat()
    content[content.index(b"37.18") if name == "zarr.json" else 200] ^= 1
    path.unlink() if fault == "missing" else path.write_bytes(content[:-30] if fault == "truncated" else content)
    if fault == "rotted":  # no timestamp gives it away
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(dp.DataError, match=r"run_1\.zarr"):
        dp.DoMINODataset(copy.parent, small_config())[0]
    assert "Unusable" in command("inspect", copy.parent, status=1)


def test_an_array_rewritten_by_another_program_is_not_served_from_the_cache(copy):
    dp.DoMINODataset(copy.parent, small_config()).fill_cache()
    array = zarr.open_array(copy / "surface_fields", mode="r+")
    array[:] = 2 * array[:]
    with pytest.raises(dp.DataError, match=r"surface_fields.*changed since"):
        dp.DoMINODataset(copy.parent, small_config())[0]


def test_a_stores_checksum_does_not_depend_on_the_number_of_cores(tmp_path):
    code = "import sys, pathlib, benchmarks.car as c; c.write_car(pathlib.Path(sys.argv[1]), 9000, 9000, 400_000)"
    for cores in ("1", "2"):
        run(sys.executable, "-c", code, tmp_path / cores, OMP_NUM_THREADS=cores)
    assert len({open_stored_case(tmp_path / cores / "car.zarr").fingerprint for cores in ("1", "2")}) == 1


def test_a_newer_store_is_refused(copy):
    metadata = json.loads((copy / "zarr.json").read_text())
    metadata["attributes"]["format_version"] = 3
    (copy / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(dp.DataError, match=r"version is 3.*Upgrade"):
        dp.DoMINODataset(copy.parent, small_config())


@pytest.mark.parametrize("version", [1, 2])
def test_every_version_of_store_and_checkpoint_still_gives_its_results(tmp_path, version):
    old = shutil.copytree(FIXTURES / f"format_{version}", tmp_path / "old")
    shutil.copytree(FIXTURES / "format_1/cases", old / "cases", dirs_exist_ok=True)
    assert torch.load(old / "run/latest.pt", weights_only=True)["format_version"] == version
    options = "--split", "all", "--export", "--no-report"
    command("evaluate", old / "run", old / "cases", "--out", tmp_path / "scores", *options)
    found, expected = (metrics_of(folder)["cases"]["cube"] for folder in (tmp_path / "scores", old))
    for name in ("cd", "cd_true", "surface_pressure", "velocity"):
        assert found[name] == pytest.approx(expected[name], rel=1e-4)
    assert "from step 5" in command("train", old / "cases", "--out", old / "run", "train.steps=6")


def test_a_checkpoint_of_version_3_still_gives_its_results_intervals_and_novelty(tmp_path):
    old = shutil.copytree(FIXTURES / "format_3", tmp_path / "old")
    assert torch.load(old / "run/latest.pt", weights_only=True)["format_version"] == 3
    result = dp.Predictor(old / "run", "cpu")(*egg(24), points=[(1.5, 0.1, 0)])
    expected = json.loads((old / "results.json").read_text())
    assert [name for name, _ in result["similar"]] == expected.pop("similar")
    result |= {"novelty": result["novelty"][::40], "velocity": result["volume"]["U"][0]}
    for key, values in expected.items():
        # The surface is cut into other pieces than when the fixture was made.
        np.testing.assert_allclose(result[key], values, rtol=1e-2, atol=2e-3, err_msg=key)
    eggs = write_cases(tmp_path / "eggs", **{f"run_{n}": egg_case_of_format_3(n) for n in range(33)})
    made_up = "data.accept=[cells_inside,far_pressure,far_speed,flow_direction,reversed_shear]"
    assert "from step 150" in command("train", eggs, "--out", old / "run", "train.steps=151", made_up)
