"""From a sample back to the solver's own rows, values and forces."""

import dataclasses
import shutil
import tracemalloc

import numpy as np
import pytest
import pyvista as pv
import torch

import domino_pipe as dp
from tests import truth
from tests.helpers import DEMO_DATA, assert_same, copy_runs, small_config, table_of
from tests.shapes import curated_case, write_cases

FILES = {"surface": "boundary_1.vtp", "volume": "volume_1.vtu"}
FOR_FORCES = ["surface_mesh_centers", "surface_normals", "surface_areas", "surface_weights", "surface_fields"]
SOLVER = {name: float(value) for name, value in table_of(DEMO_DATA / "run_1/force_mom_1.csv")[-1].items()}


def of_run_1(store, keys, **settings):
    return dp.DoMINODataset(store, dp.DataConfig(device="cpu", **settings), ["run_1"], keys=keys)


def real_rows(samples, part, key):
    return torch.cat([sample[key][sample[f"{part}_mask"]] for sample in samples])


@pytest.mark.parametrize("part", FILES)
@pytest.mark.parametrize("scaling", ["mean_std", "min_max"])
def test_true_fields_come_back_as_the_solvers_at_its_own_rows(store, part, scaling):
    keys = [f"{part}_fields", f"{part}_source_rows", f"{part}_mesh_centers", "global_params_values"]
    box = (-1.3, -0.5, 0), (0.5, 0.5, 0.6)
    data = of_run_1(store, keys, surface_points=500, volume_points=500, scaling=scaling, volume_box=box)
    mesh, chunks = pv.read(DEMO_DATA / "run_1" / FILES[part]), list(data.chunks(0, part, 300))
    for samples in (chunks, [data.sample(0, 3)]):
        rows = real_rows(samples, part, f"{part}_source_rows")
        fields = data.to_physical(0, part, real_rows(samples, part, f"{part}_fields"))
        assert rows.dtype == torch.int64 and fields.keys() == set(mesh.array_names) - {"TimeValue"}
        for name, values in fields.items():
            np.testing.assert_allclose(values, mesh[name][rows], atol=2e-6 * np.abs(mesh[name]).max())
    inside = ((mesh.points > box[0]) & (mesh.points < box[1])).all(1)
    expected = np.arange(mesh.n_cells) if part == "surface" else np.flatnonzero(inside)
    assert sorted(real_rows(chunks, part, f"{part}_source_rows").tolist()) == expected.tolist()
    last = chunks[-1]
    assert len(last[f"{part}_mask"]) == 300 and (last[f"{part}_source_rows"][~last[f"{part}_mask"]] == -1).all()
    assert torch.equal(last["global_params_values"], data.sample(0)["global_params_values"])


def test_source_rows_count_the_ghost_cells_that_the_store_leaves_out(tmp_path):
    path = copy_runs(tmp_path / "raw", "run_1") / "run_1/boundary_1.vtp"
    mesh = pv.read(path)
    faces = [*mesh.irregular_faces[:7], *mesh.irregular_faces]
    with_ghosts = pv.PolyData.from_irregular_faces(mesh.points, faces)
    with_ghosts.cell_data.update({name: np.concatenate([0 * own[:7], own]) for name, own in mesh.cell_data.items()})
    with_ghosts.cell_data["vtkGhostType"] = (np.arange(len(faces)) < 7).astype(np.uint8)
    with_ghosts.save(path)
    dp.prepare(tmp_path / "raw", tmp_path / "cases", "demo")
    data = of_run_1(tmp_path / "cases", ["surface_fields", "surface_source_rows"], surface_points=None)
    sample = data.sample(0)
    pressure = data.to_physical(0, "surface", sample["surface_fields"])["pMean"]
    np.testing.assert_allclose(pressure, with_ghosts["pMean"][sample["surface_source_rows"]], atol=1e-2)


def test_each_row_has_its_patch(tmp_path):
    path = copy_runs(tmp_path / "raw", "run_1") / "run_1/boundary_1.vtp"
    mesh = pv.read(path)
    is_front = mesh.cell_centers().points[:, 0] < -0.5
    halves = {name: mesh.remove_cells(mask) for name, mask in {"front": ~is_front, "rear": is_front}.items()}
    pv.MultiBlock(halves).save(path.with_suffix(".vtm"))
    path.unlink()
    dp.prepare(tmp_path / "raw", tmp_path / "cases", {"base": "demo", "raw": {"surface": "*.vtm", "patches": "*"}})
    data = of_run_1(tmp_path / "cases", ["surface_part_ids", "surface_mesh_centers"], coordinates="physical")
    sample = data.sample(0)
    ids, x, mask = sample["surface_part_ids"], sample["surface_mesh_centers"][:, 0], sample["surface_mask"]
    assert data.patches(0) == ["front", "rear"] and (ids[~mask] == -1).all()
    assert ((ids == (x > -0.5)) | ((x + 0.5).abs() < 0.01))[mask].all()


def test_the_chunks_forces_add_up_to_the_solvers(store):
    data = of_run_1(store, FOR_FORCES)
    found = [data.forces(0, chunk, chunk["surface_fields"]) for chunk in data.chunks(0, "surface", 1000)]
    assert {name: sum(own[name] for own in found) for name in SOLVER} == pytest.approx(SOLVER, abs=1e-4)
    assert sum(own["drag"] for own in found) == pytest.approx(SOLVER["cd"] * 0.112032 * 37.1827**2 / 2, rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [{}, {"surface_sampling": "uniform"}, {"graph": {"halo": 1}}, {"surface_points": 6000}, {"surface_points": 9000}],
)
def test_a_samples_forces_have_no_bias(store, settings):
    data = of_run_1(store, FOR_FORCES, **{"surface_points": 800} | settings)
    samples = [data.sample(0, epoch) for epoch in range(300)]
    drags = np.array([data.forces(0, sample, sample["surface_fields"])["cd"] for sample in samples])
    assert abs(drags.mean() - SOLVER["cd"]) < 4 * drags.std() / np.sqrt(len(drags)) + 1e-4
    counts = np.array([sample["surface_weights"].sum() for sample in samples])
    assert abs(counts.mean() - data.case(0).rows("surface")) < 4 * counts.std() / np.sqrt(len(counts)) + 0.1


def test_forces_and_fields_are_refused_where_they_would_be_wrong(store, mixed):
    data = dp.DoMINODataset(store, dp.DataConfig(surface_points=50), keys=FOR_FORCES)
    sample = data.sample(0)
    y = sample["surface_fields"]
    for arguments, message in [
        ((1, sample, y), "case_index"),
        ((0, sample | {"surface_weights": None}, y), "surface_weights"),
        ((0, sample, y[:9]), "rows"),
        ((0, sample, y[:, :3]), "tau_z"),
        ((0, dp.collate([sample, sample]), torch.stack([y, y])), "one sample"),
    ]:
        with pytest.raises(dp.ConfigError, match=message):
            data.forces(*arguments)
    with pytest.raises(dp.ConfigError, match="no key of a 'volume'"):
        data.chunks(0, "volume", 10)
    with pytest.raises(dp.DataError, match=r"data\.curated"):
        dp.DoMINODataset(mixed, small_config()).to_physical(0, "surface", y)


def test_physical_coordinates_are_metres_in_one_frame(mixed):
    config = small_config(coordinates="physical")
    data = dp.DoMINODataset(mixed, config, ["run_0"])
    boxed = dp.DoMINODataset(mixed, small_config(), ["run_0"])
    assert boxed.sample(0)["sdf_nodes"].abs().max() > 0  # so the cache holds the stretched distances
    sample, (vertices, faces) = {key: own.numpy() for key, own in data.sample(0).items()}, data.case(0).triangles()
    for key in ("surface_mesh_centers", "surface_mesh_neighbors", "volume_mesh_centers", "grid", "surf_grid"):
        np.testing.assert_allclose(sample[key], boxed.normalization.unscale(key, boxed.sample(0)[key]), atol=1e-6)
        np.testing.assert_array_equal(data.normalization.unscale(key, sample[key]), sample[key])
    points = sample["volume_mesh_centers"]
    feet = points - sample["pos_volume_closest"]
    truth.assert_signed_distances(vertices, faces, points, sample["sdf_nodes"][:, 0], feet)
    for nodes, distances in (("grid", "sdf_grid"), ("surf_grid", "sdf_surf_grid")):
        np.testing.assert_array_equal(sample[distances], dp.kernels.signed_distance(vertices, faces, sample[nodes])[0])
    borrowed = dp.DoMINODataset(mixed, config, ["run_0"], boxed.normalization.to_dict())
    assert_same(borrowed.sample(0), data.sample(0))


@pytest.mark.parametrize("part", FILES)
def test_chunks_hold_little_more_than_one_in_memory(tmp_path, monkeypatch, part):
    monkeypatch.setattr("domino_pipe.data.cache.volume_table._SCAN_ROWS", 4096)
    folder = write_cases(tmp_path / "cases", a=curated_case(**{"surface": 0, "volume": 0} | {part: 600_000}))
    data = dp.DoMINODataset(folder, small_config(), keys=[f"{part}_fields", f"{part}_source_rows"])
    next(dp.DoMINODataset(write_cases(tmp_path / "b", b=curated_case()), small_config()).chunks(0, part))  # imports
    tracemalloc.start()
    count = sum(int(chunk[f"{part}_mask"].sum()) for chunk in data.chunks(0, part, 5000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count > 400_000 and peak < 0.25 * 36 * 600_000
    shutil.rmtree(tmp_path)


def test_chunks_skip_cells_with_no_area_and_a_part_that_is_absent(tmp_path):
    arrays = curated_case(volume=0)
    arrays["surface_areas"][::7] = 0
    data = dp.DoMINODataset(write_cases(tmp_path / "cases", a=arrays), small_config())
    assert list(data.chunks(0, "volume")) == []
    for keys in (["surface_source_rows"], ["surface_source_rows", "surface_mesh_neighbors"]):
        chunks = dp.DoMINODataset(tmp_path / "cases", small_config(), keys=keys).chunks(0, "surface")
        rows = real_rows(list(chunks), "surface", "surface_source_rows")
        assert sorted(rows.tolist()) == np.flatnonzero(arrays["surface_areas"]).tolist()


def test_datasets_follow_the_config_and_share_the_training_statistics(store):
    train, val = dp.datasets(store, "demo", keys=iter(["surface_fields"]), overrides={"data.surface_points": 77})
    assert (train.names, val.names) == ([f"run_{n}" for n in range(1, 11)], [f"run_{n}" for n in range(41, 45)])
    alone = dp.DoMINODataset(store, train.config, train.names).normalization
    assert dataclasses.asdict(val.normalization) == dataclasses.asdict(alone)
    assert val.sample(0)["surface_fields"].shape == (77, 4)
    assert dp.datasets(store, {"split": {"val_share": 0}})[1] is None
