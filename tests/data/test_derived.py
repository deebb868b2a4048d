"""A user's own keys, and samples that are drawn by them."""

import functools
import pickle
from pathlib import Path

import numpy as np
import pytest
import pyvista as pv
import torch
from scipy.optimize import brentq

import domino_pipe as dp
from domino_pipe.data import derived as module
from tests.helpers import DEMO_DATA, assert_same, draws, small_config
from tests.shapes import BOXES, curated_case, write_cases

PARTS = ["surface", "volume"]


def height(rows, shape):
    return rows["centers"][:, 2:] - shape.vertices[:, 2].min()


def with_height(folder, part, function=height, version=1, config=None, **options):
    keys = options.pop("keys", [f"{part}_mesh_centers", f"{part}_fields", "height"])
    derived = {"height": dp.Derived(function, part=part, version=version)}
    return dp.DoMINODataset(
        folder, config or small_config(coordinates="physical"), keys=keys, derived=derived, **options
    )


@pytest.mark.parametrize("part", PARTS)
def test_it_runs_once_by_blocks_and_changes_no_other_key(tmp_path, monkeypatch, part):
    monkeypatch.setattr(module, "_BLOCK_ROWS", 2048)
    arrays, blocks = curated_case(surface=5000, volume=5000), []
    folder = write_cases(tmp_path / "cases", a=arrays)

    def counted(rows, shape):
        blocks.append(len(rows["centers"]))
        return height(rows, shape)

    data = with_height(folder, part, counted)
    for sample in [data.sample(0, 1), *data.chunks(0, part, 3000)]:
        mask, expected = (
            sample[f"{part}_mask"],
            sample[f"{part}_mesh_centers"][:, 2:] - arrays["stl_coordinates"][-1, 2],
        )
        assert torch.equal(sample["height"][mask], expected[mask]) and not sample["height"][~mask].any()
    plain = dp.DoMINODataset(folder, data.config, keys=[f"{part}_mesh_centers", f"{part}_fields"]).sample(0, 1)
    assert_same({key: data.sample(0, 1)[key] for key in plain}, plain)
    with_height(folder, part, counted, config=small_config(surface_sampling="uniform"), keys=["height"]).fill_cache()
    assert blocks == [2048, 2048, 904]
    doubled = with_height(folder, part, lambda *given: 2 * height(*given), version=2)
    assert torch.equal(doubled.sample(0, 1)["height"], 2 * data.sample(0, 1)["height"])
    write_cases(folder, a=curated_case(1, surface=700, volume=700))
    with_height(folder, part, counted).sample(0)
    assert blocks[3:] == [700]


@pytest.mark.parametrize("part", PARTS)
def test_it_costs_no_further_reads(store, tmp_path, part):
    config, counts = dp.DataConfig(surface_points=500, volume_points=500, device="cpu", cache_dir=tmp_path), []
    for keys in ([f"{part}_fields"], [f"{part}_fields", "height"]):
        data = with_height(store, part, config=config, keys=keys, cases=["run_1"])
        data.sample(0)
        before = int(Path("/proc/thread-self/io").read_text().split()[5])
        for epoch in range(20):
            data.sample(0, epoch)
        counts.append(int(Path("/proc/thread-self/io").read_text().split()[5]) - before)
    assert 20 <= counts[1] <= counts[0]


def test_a_function_gets_the_solvers_fields_and_a_case_gets_one_value(store, tmp_path):
    derived = {
        "suction": dp.Derived(lambda rows, _: -rows["pMean"] * rows["areas"], "surface"),
        "size": dp.Derived(lambda shape: np.ptp(shape.vertices, axis=0)),
        "speed": dp.Derived(lambda rows, shape: shape.conditions["inlet_velocity"][0]),
    }
    keys = [*derived, "surface_source_rows", "surface_areas", "body_min_max", "global_params_values"]
    config = dp.DataConfig(surface_points=99, device="cpu", cache_dir=tmp_path)
    data = dp.DoMINODataset(store, config, ["run_1", "run_2"], keys=keys, derived=derived)
    batch = data.batch(draws([0, 1], 0))
    pressure = pv.read(DEMO_DATA / "run_1/boundary_1.vtp")["pMean"][batch["surface_source_rows"][0]]
    np.testing.assert_allclose(-batch["suction"][0] / batch["surface_areas"][0], pressure, atol=1e-2)
    torch.testing.assert_close(batch["size"], batch["body_min_max"].diff(dim=1)[:, 0])
    assert torch.equal(batch["speed"], batch["global_params_values"][:, 0, 0]) and data.sample(0)["speed"].shape == ()
    assert torch.equal(next(data.chunks(0, "surface"))["size"], batch["size"][0])


def test_without_a_version_other_code_or_constants_make_a_new_entry(mixed):
    def scaled(rows, shape, factor):
        return factor * rows["centers"][:, 0]

    def closure(factor):
        return lambda rows, _: factor * rows["centers"][:, 0]

    functions = [closure(1), closure(2), functools.partial(scaled, factor=3), functools.partial(scaled, factor=4)]
    functions += [lambda rows, _: 5 * rows["centers"][:, 0], lambda rows, _: 6 * rows["centers"][:, 0]]
    for factor, function in enumerate(functions, 1):
        sample = with_height(mixed, "surface", function, None).sample(0)
        assert torch.equal(sample["height"], factor * sample["surface_mesh_centers"][:, 0])
    with pytest.raises(dp.ConfigError, match="version=1"):
        dp.Derived(torch.nn.Linear(3, 1), "surface")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda rows, _: rows["centers"][1:], "shape"),
        (lambda rows, _: rows["centers"].T, "shape"),
        (lambda rows, _: 1.0, "shape"),
        (lambda rows, _: rows["centers"] * np.nan, "NaN"),
        (lambda rows, _: rows["centers"].astype(float) * 1e300, "infinity"),
        (lambda rows, _: np.full(len(rows["centers"]), 2**24 + 1), "round"),
        (lambda rows, _: None, "real numbers"),
    ],
)
def test_a_wrong_result_is_refused_by_name_and_not_kept(mixed, function, message):
    with pytest.raises(dp.DataError, match=rf"'height' of .*run_0.* {message}"):
        with_height(mixed, "volume", function).sample(0)
    assert with_height(mixed, "volume").sample(0)["height"].shape == (120, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"derived": {"sdf_nodes": dp.Derived(height, "volume", 1)}}, "another name"),
        ({"derived": {"a": height}}, "not a Derived"),
        ({"derived": {"a": dp.Derived(height, "surface", 1)}, "importance": {"volume": "a"}}, "part='volume'"),
        ({"importance": {"wake": "a"}}, "no part"),
    ],
)
def test_wrong_arguments_are_named(mixed, options, message):
    with pytest.raises(dp.ConfigError, match=message):
        dp.DoMINODataset(mixed, small_config(), **options)


def test_short_and_partial_cases_are_padded_also_in_workers(mixed):
    config = small_config(mode="surface", surface_points=None)
    data = pickle.loads(pickle.dumps(with_height(mixed, "surface", config=config)))
    batch = next(iter(torch.utils.data.DataLoader(data, 5, collate_fn=dp.collate, num_workers=1)))
    assert batch["height"].shape == (5, 600, 1) and not batch["height"][~batch["surface_mask"]].any()
    assert all(own["height"].shape[1:] == (*own["surface_mask"].shape[1:], 1) for own in dp.Loader(data))


def peaked(rows, _):
    return np.exp(-4 * np.abs(rows["centers"][:, 0])) + 30 * (rows["centers"][:, 1] > 0.38)


@pytest.mark.parametrize("part", PARTS)
def test_rows_are_drawn_in_proportion_and_weights_are_their_inverse_chances(tmp_path, part):
    arrays, k, epochs = curated_case(surface=4000, volume=4000), 1500, 500
    config, keys = small_config(surface_points=k, volume_points=k), [f"{part}_source_rows", f"{part}_weights"]
    folder = write_cases(tmp_path / "cases", a=arrays)
    data = with_height(folder, part, peaked, config=config, keys=keys, importance={part: "height"})
    centers, (low, high) = arrays[f"{part}_mesh_centers"], BOXES["volume_box"]
    importance = peaked({"centers": centers}, None) * ((centers > low) & (centers < high)).all(1)
    chances = np.minimum(importance * brentq(lambda rate: np.minimum(rate * importance, 1).sum() - k, 0, 1e12), 1)
    counts = np.zeros(len(centers))
    for epoch in range(epochs):
        rows, weights = map(data.sample(0, epoch).get, keys)
        assert len(set(rows.tolist())) == k
        np.testing.assert_allclose(weights, 1 / chances[rows], rtol=1e-5)
        counts[rows] += 1
    assert (np.abs(counts - epochs * chances) <= 5 * np.sqrt(epochs * chances * (1 - chances)) + 2).all()
    assert sum(chunk[keys[1]].sum() for chunk in data.chunks(0, part)) == np.count_nonzero(importance)


def test_rows_of_no_importance_are_never_drawn_and_cannot_be_weighted(mixed):
    ahead = {"function": lambda rows, _: rows["centers"][:, 0] < 0, "importance": {"volume": "height"}}
    sample = with_height(mixed, "volume", **ahead).sample(0)
    assert sample["volume_mask"].all() and (sample["volume_mesh_centers"][:, 0] < 0).all()
    with pytest.raises(dp.DataError, match="floor"):
        with_height(mixed, "volume", keys=["volume_weights"], **ahead).sample(0)
    for function, message in ((lambda rows, _: rows["centers"][:, 0], "positive"), (lambda r, _: r["centers"], "one")):
        with pytest.raises(dp.DataError, match=f"importance: 'height'.*{message}"):
            with_height(mixed, "volume", function, message, importance={"volume": "height"}).sample(0)
