import copy
import dataclasses
import pickle

import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

import domino_pipe as dp
from domino_pipe.cases.case import Case
from domino_pipe.config.loading import load_config
from domino_pipe.data.keys import POINT_KEYS
from tests import truth
from tests.helpers import FIXTURES, assert_same, small_config
from tests.shapes import BOXES, curated_case, fields_at, write_cases


def test_our_batch_equals_physicsnemos(tmp_path):
    preset = load_config("ahmed_rans").data
    config = dp.DataConfig(
        grid=(24, 12, 10),
        surface_points=None,
        volume_points=None,
        geometry_points=None,
        surface_box=preset.surface_box,
        volume_box=preset.volume_box,
        scaling="none",
        normals="as_stored",
        device="cpu",
        cache_dir=tmp_path,
    )
    data = dp.DoMINODataset(FIXTURES / "physicsnemo/cases", config)
    ours = {key: value.numpy() for key, value in next(iter(dp.Loader(data))).items()}
    theirs = dict(np.load(FIXTURES / "physicsnemo/batch.npz"))
    for keys in POINT_KEYS.values():
        lead = next(iter(keys))
        assert ours[lead].shape == theirs[lead].shape
        order = cKDTree(ours[lead][0]).query(theirs[lead][0])[1]
        ours |= {key: ours[key][:, order] for key in keys}
    # A point equally near two faces may take either: ours must then be as near, and on the mesh.
    ties = np.abs(ours["pos_volume_closest"] - theirs["pos_volume_closest"]).max(-1) > 2e-5
    assert ties.mean() < 0.01
    np.testing.assert_allclose(
        *(np.linalg.norm(batch["pos_volume_closest"][ties], axis=-1) for batch in (ours, theirs)), atol=1e-6
    )
    vertices, faces = data.case(0).triangles()
    feet = (ours["volume_mesh_centers"] - ours["pos_volume_closest"])[ties]
    assert truth.closest_distances(data.normalization.scale("grid", vertices), faces, feet).max(initial=0) < 1e-6
    theirs["pos_volume_closest"][ties] = ours["pos_volume_closest"][ties]
    for key, expected in theirs.items():
        assert (ours[key].shape, ours[key].dtype) == (expected.shape, expected.dtype), key
        np.testing.assert_allclose(ours[key], expected, rtol=0, atol=2e-5, err_msg=key)


def test_every_key_of_a_row_belongs_to_that_row(tmp_path):
    arrays = curated_case(surface=9000, volume=30_000)
    data = dp.DoMINODataset(
        write_cases(tmp_path / "cases", a=arrays), small_config(surface_points=300, volume_points=4500)
    )
    sample, unscale = {key: value.numpy() for key, value in data.sample(0, 4).items()}, data.normalization.unscale
    for part, width in (("surface", 4), ("volume", 5)):
        points = unscale(f"{part}_mesh_centers", sample[f"{part}_mesh_centers"])
        assert len(np.unique(points, axis=0)) == len(points)
        np.testing.assert_allclose(
            unscale(f"{part}_fields", sample[f"{part}_fields"]), fields_at(points, width), atol=1e-5
        )
    assert np.abs(sample["volume_mesh_centers"]).max() < 1
    points = sample["volume_mesh_centers"][::15]
    stretched, faces = (
        data.normalization.scale("grid", arrays["stl_coordinates"]),
        arrays["stl_faces"].astype(int).reshape(-1, 3),
    )
    truth.assert_signed_distances(
        stretched, faces, points, sample["sdf_nodes"][::15, 0], points - sample["pos_volume_closest"][::15]
    )
    rows = cKDTree(arrays["surface_mesh_centers"]).query(unscale("surf_grid", sample["surface_mesh_centers"]))[1]
    around = truth.nearest_rows(arrays["surface_mesh_centers"], arrays["surface_mesh_centers"][rows], 7)[0][:, 1:]
    np.testing.assert_array_equal(sample["surface_neighbors_areas"], arrays["surface_areas"][around])
    np.testing.assert_array_equal(sample["surface_normals"], -arrays["surface_normals"][rows])


def test_oversize_requests_give_all_rows_then_harmless_padding(tmp_path):
    arrays = curated_case(surface=40, volume=60)
    data = dp.DoMINODataset(write_cases(tmp_path / "cases", a=arrays), small_config(geometry_points=500))
    sample, (low, high) = data.sample(0), BOXES["volume_box"]
    inside = ((arrays["volume_mesh_centers"] > low) & (arrays["volume_mesh_centers"] < high)).all(1).sum()
    for part, real, rows in (
        ("surface", 40, 100),
        ("volume", inside, 120),
        ("geometry", len(arrays["stl_coordinates"]), 500),
    ):
        assert sample[f"{part}_mask"].tolist() == [True] * real + [False] * (rows - real)
        assert all(len(sample[key]) == rows for key in POINT_KEYS[part])
    assert sorted(sample["surface_areas"][:40].tolist()) == sorted(arrays["surface_areas"].tolist())
    assert not torch.equal(sample["surface_areas"], data.sample(0, 1)["surface_areas"])
    assert_harmless(sample)


def assert_harmless(sample):
    gaps = (sample["surface_mesh_neighbors"] - sample["surface_mesh_centers"][..., None, :]).norm(dim=-1)
    for values in (1 / gaps, sample["surface_areas"].log(), sample["surface_neighbors_areas"].log(), *sample.values()):
        assert values is None or values.isfinite().all()


@pytest.mark.parametrize("cells", [1, 3])
def test_fewer_cells_than_neighbours(tmp_path, cells):
    assert_harmless(dp.DoMINODataset(write_cases(tmp_path / "cases", a=curated_case(surface=cells)), small_config())[0])


def test_mixed_cases_in_one_folder_and_one_batch(mixed):
    for stray in ("README.md", ".DS_Store", "._run_1.npz", "surface_scaling_factors.npy"):
        (mixed / stray).write_text("not a case")
    (mixed / "slices").mkdir()
    data = dp.DoMINODataset(mixed, small_config())
    assert data.names == ["run_0", "run_2", "run_3", "run_10", "run_11"]
    assert all(data[1][key] is None for key in POINT_KEYS["volume"]) and data[1]["sdf_grid"] is not None
    assert all(data[2][key] is None for key in POINT_KEYS["surface"])
    assert dp.collate([data[1], data[1]])["volume_fields"] is None
    batch = next(iter(dp.Loader(data, 5, shuffle=False)))
    assert batch["global_params_values"][:, 0, 0].tolist() == [20, 25, 35, 40, 45]
    assert batch["surface_mask"].sum(1).tolist() == [100, 100, 0, 40, 100] and not batch["volume_mask"][1].any()
    assert_harmless(batch)


def test_the_mode_chooses_grids_and_parts(mixed):
    surface, volume = (dp.DoMINODataset(mixed, small_config(mode=mode))[0] for mode in ("surface", "volume"))
    assert surface["volume_fields"] is None and not {"grid", "sdf_grid", "volume_min_max"} & surface.keys()
    assert volume["surface_fields"] is None and volume["sdf_surf_grid"].shape == (8, 6, 5)


def test_a_sample_is_a_pure_function_of_seed_epoch_and_name(mixed):
    config = small_config(grid=(32, 32, 32))  # large enough for pooled buffers
    data = dp.DoMINODataset(mixed, config)
    kept = data.sample(4, 3)
    expected = {key: value.clone() for key, value in kept.items()}
    for value in data.sample(4, 3).values():
        value.zero_()
    data.set_epoch(3)
    assert_same(data[-1], expected)
    assert_same(
        dp.DoMINODataset(mixed, config, ["run_11"], data.normalization).sample(0, 3),
        expected | {"case_index": torch.tensor(0)},
    )
    assert_same(pickle.loads(pickle.dumps(data))[4], expected)
    data.sample(0, 9)
    assert_same(kept, expected)
    other = dp.DoMINODataset(mixed, dataclasses.replace(config, seed=1)).sample(4, 2)
    assert not torch.equal(other["surface_areas"], expected["surface_areas"])


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_torch_workers_give_the_same_samples(mixed, start):
    data = dp.DoMINODataset(mixed, small_config())
    data[0]
    loader = torch.utils.data.DataLoader(
        data, collate_fn=dp.collate, num_workers=1, multiprocessing_context=start, persistent_workers=True
    )
    for epoch in range(2):
        data.set_epoch(epoch)
        for index, batch in enumerate(loader):
            assert_same(batch, dp.collate([data.sample(index, epoch)]))


def test_statistics_are_exact_and_come_from_the_chosen_cases(tmp_path):
    cases = {name: curated_case(seed) for seed, name in enumerate("abc")}
    for shift, arrays in enumerate(cases.values()):
        arrays["surface_fields"][:, 0] = np.resize([99, 101], 600)
        arrays["surface_fields"][:, 1] = 0.1
        arrays["volume_fields"] += 1000 * shift
    folder = write_cases(tmp_path / "cases", **cases)
    for scaling in ("mean_std", "min_max", "none"):
        data = dp.DoMINODataset(folder, small_config(scaling=scaling), ["a", "b"])
        scaled = data[0]["surface_fields"]
        assert set(scaled[:, 0].tolist()) == ({99, 101} if scaling == "none" else {-1, 1})
        assert (data.normalization.unscale("surface_fields", scaled)[:, 1] == np.float32(0.1)).all()
    rows = np.concatenate([cases[name]["volume_fields"] for name in "ab"]).astype(float)
    for name in ("mean", "std", "min", "max"):
        np.testing.assert_allclose(
            data.normalization.statistics["volume_fields"][name], getattr(rows, name)(0), rtol=1e-12
        )


def test_boxes_follow_the_bodies(mixed):
    data = dp.DoMINODataset(mixed, small_config(surface_box=None, volume_box=None))
    boxes = np.array([data.normalization.surface_box, data.normalization.volume_box])
    np.testing.assert_array_equal(boxes, boxes.round(2))
    for sample in data:
        assert (boxes[:, 0] < sample["body_min_max"][0].numpy()).all() and (
            boxes[:, 1] > sample["body_min_max"][1].numpy()
        ).all()
    with pytest.raises(dp.ConfigError, match="surface_box"):
        dp.DoMINODataset(mixed, small_config(), normalization=data.normalization)


def test_the_loader_covers_each_epoch_and_resumes_anywhere(mixed):
    data = dp.DoMINODataset(mixed, small_config())
    loader, states, batches = dp.Loader(data, 2), [], []
    for _ in range(3):
        for batch in loader:
            batches.append(batch)
            states.append(loader.state_dict())
    speeds = torch.cat([batch["global_params_values"][:, 0, 0] for batch in batches]).reshape(3, 5)
    assert len(loader) == 3 and (speeds.sort().values == torch.tensor([20, 25, 35, 40, 45])).all()
    assert len({tuple(epoch.tolist()) for epoch in speeds}) > 1
    for done, state in enumerate(states[:4], 1):
        resumed = dp.Loader(data, 2, prefetch=0)
        resumed.load_state_dict(state)
        for found, expected in zip([*resumed, *resumed], batches[done:], strict=False):
            assert_same(found, expected)


@pytest.mark.parametrize("box", [((0.2, -1, -1), (3, 1, 1)), ((1.5, -1, -1), (3, 1, 1))], ids=["rear", "wake"])
@pytest.mark.parametrize("points", [None, 600], ids=["every row", "a count"])
def test_the_volume_box_never_crops_the_surface(tmp_path, box, points):
    arrays = curated_case()
    config = small_config(volume_box=box, surface_points=points)
    data = dp.DoMINODataset(write_cases(tmp_path / "cases", a=arrays), config)
    sample, centers = data.sample(0), arrays["surface_mesh_centers"]
    rows = cKDTree(centers).query(data.normalization.unscale("surf_grid", sample["surface_mesh_centers"]))[1]
    assert sorted(rows) == list(range(600)) and sample["surface_mask"].all()
    around = truth.nearest_rows(centers, centers[rows], 7)[0][:, 1:]
    np.testing.assert_array_equal(sample["surface_neighbors_areas"], arrays["surface_areas"][around])


def test_a_body_beyond_both_boxes_is_refused(tmp_path):
    far = ((5, 5, 5), (6, 6, 6))
    config = small_config(mode="surface", surface_box=far, volume_box=far)
    with pytest.raises(dp.DataError, match=r"a\.npz.*inside the volume box.*data\.surface_box"):
        dp.DoMINODataset(write_cases(tmp_path / "cases", a=curated_case()), config)[0]


def test_a_case_that_is_named_twice_draws_other_points_the_second_time(mixed):
    def with_noise(sample, generator):
        return sample | {"noise": torch.tensor(generator.random())}

    once, twice = (
        dp.DoMINODataset(mixed, small_config(), names, keys=["surface_areas"], transform=with_noise)
        for names in (["run_0", "run_11"], iter(["run_11", "run_0", "run_11", "run_11"]))
    )
    assert twice.names == ["run_0", "run_11", "run_11", "run_11"] and twice.normalization == once.normalization
    assert_same(twice.sample(1, 4), once.sample(1, 4))
    samples = [twice.sample(index, epoch) for index in (1, 2, 3) for epoch in (0, 1)]
    for key in ("surface_areas", "noise"):
        assert len({sample[key].numpy().tobytes() for sample in samples}) == 6
    (batch,) = dp.Loader(twice, 4)
    assert sorted(batch["case_index"].tolist()) == [0, 1, 2, 3]


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, lambda data: pickle.loads(pickle.dumps(data))])
def test_a_copy_has_its_own_epoch_which_reaches_persistent_workers(mixed, copied):
    original = dp.DoMINODataset(mixed, small_config(), ["run_0"], keys=["surface_areas"])
    original.set_epoch(7)
    data = copied(original)
    loaders = [
        torch.utils.data.DataLoader(own, None, num_workers=1, multiprocessing_context="fork", persistent_workers=True)
        for own in (data, original)
    ]
    for epoch in (7, 8):
        assert_same(next(iter(loaders[0])), original.sample(0, epoch))
        assert_same(next(iter(loaders[1])), original.sample(0, 7))
        data.set_epoch(8)


def test_a_dataset_is_pickled_while_its_cases_are_being_opened(mixed, monkeypatch):
    normalization = dp.DoMINODataset(mixed, small_config()).normalization
    data = dp.DoMINODataset(mixed, small_config(), normalization=normalization)
    expected = [data.sample(0), data.sample(1)]

    def open_another(case):  # as a loader's thread may at this moment
        data.case(2)
        return vars(case)

    monkeypatch.setattr(Case, "__getstate__", open_another, raising=False)
    assert_same(pickle.loads(pickle.dumps(data))[1], expected[1])
