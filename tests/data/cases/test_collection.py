"""An open dataset gives the same sample or refuses, whatever happens around it."""

import multiprocessing
import shutil
import warnings

import pytest
import torch

import domino_pipe as dp
from tests.helpers import assert_same, command, copy_runs, small_config
from tests.shapes import curated_case, write_cases

CONFIG = small_config(surface_box=None, volume_box=None)


def test_a_change_of_folder_changes_no_sample(store, tmp_path, monkeypatch):
    shutil.copytree(store / "run_1.zarr", tmp_path / "one/cases/a.zarr")
    shutil.copytree(store / "run_2.zarr", tmp_path / "two/cases/a.zarr")
    monkeypatch.chdir(tmp_path / "one")
    data = dp.DoMINODataset("cases", CONFIG)
    unopened = dp.DoMINODataset("cases", CONFIG, normalization=data.normalization)
    monkeypatch.chdir(tmp_path / "two")
    found = data[0], unopened[0]
    shutil.rmtree(tmp_path / "one/cases.cache")
    for sample in found:
        assert_same(sample, dp.DoMINODataset(tmp_path / "one/cases", CONFIG)[0])


@pytest.mark.parametrize("used_before", [False, True])
def test_a_case_that_is_replaced_is_refused_and_spoils_no_cache(tmp_path, used_before):
    raw, store = copy_runs(tmp_path / "raw", "run_1"), tmp_path / "cases"
    prepare = ["prepare", raw, store, "--config", "ahmed_rans", "raw.overwrite=true"]
    command(*prepare)
    expected = dp.DoMINODataset(shutil.copytree(store, tmp_path / "kept"), CONFIG)[0]
    data = dp.DoMINODataset(store, CONFIG)
    if used_before:
        data[0]
    command(*prepare, "raw.seed=1")
    with pytest.raises(dp.DataError, match=r"run_1\.zarr: it was replaced"):
        data[0]
    command(*prepare)  # the same bytes again, in new files
    assert_same(data[0], expected)


def test_a_curated_file_that_changes_never_mixes_with_its_former_self(tmp_path):
    data = dp.DoMINODataset(write_cases(tmp_path / "cases", a=curated_case(0)), CONFIG)
    expected = data[0]
    write_cases(tmp_path / "cases", a=curated_case(1))
    assert_same(data[0], expected)
    shutil.rmtree(tmp_path / "cases.cache")
    with pytest.raises(dp.DataError, match="replaced"):
        data[0]


@pytest.mark.parametrize("address", ["s3://bucket/cases", "https://example.org/cases"])
def test_an_address_is_never_taken_for_a_path(mixed, tmp_path, monkeypatch, address):
    raw = copy_runs(tmp_path / "raw", "run_1")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    uses = [
        ["prepare", address, "cases", "--config", "ahmed_rans"],
        ["cache", mixed, f"data.cache_dir={address}"],
        ["train", mixed, "--out", address],
        ["evaluate", "run", mixed, "--out", address],
        ["predict", address, "car.stl", "--out", "out"],
    ]
    if not address.startswith("s3"):
        uses += [
            ["prepare", raw, address, "--config", "ahmed_rans"],
            ["train", address, "--out", "run"],
            ["inspect", address],
        ]
    for words in uses:
        assert "local or mounted disk" in command(*words, status=1)
    assert not list((tmp_path / "here").iterdir())


def test_two_passes_of_a_loader_can_be_under_way_at_once(mixed):
    data = dp.DoMINODataset(mixed, small_config(), keys=["surface_areas"])
    loader = dp.Loader(data, shuffle=False)
    pairs = list(zip(loader, loader, strict=True))
    assert len(pairs) == 5 and loader.state_dict()["position"] == 10
    for index, pair in enumerate(pairs):
        for epoch, batch in enumerate(pair):
            assert_same(batch, dp.collate([data.sample(index, epoch)]) | {"case_mask": torch.tensor([True])})


def in_a_fork(work):
    """What `work` gives in a forked child. A hang fails."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(work()))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    return results.get()


def test_a_used_loader_and_predictor_work_in_a_forked_child(mixed, store, trained):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)  # starts torch's own pool, which a fork does not carry over
    try:
        loader = dp.Loader(dp.DoMINODataset(mixed, small_config(grid=(40, 40, 40))), 2)
        list(loader)
        areas = in_a_fork(lambda: [batch["sdf_grid"].numpy().sum() for batch in loader])
        assert areas == [batch["sdf_grid"].numpy().sum() for batch in loader]
        predictor = dp.Predictor(trained, "cpu")
        shape = dp.DoMINODataset(store, CONFIG, ["run_1"]).case(0).triangles()

        def drag():
            return predictor(*shape, {"inlet_velocity": 40}, parts="surface")["cd"]

        assert drag() == pytest.approx(in_a_fork(drag), rel=1e-5)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_passes_that_repeat_their_points_are_warned_of(mixed, sets_epoch):
    data = dp.DoMINODataset(mixed, small_config(), keys=["surface_areas"])
    loader = torch.utils.data.DataLoader(data, 2, collate_fn=dp.collate)
    counts = []
    for epoch in range(3):
        if sets_epoch:
            data.set_epoch(epoch)
        with warnings.catch_warnings(record=True, action="always") as caught:
            list(loader)
        counts.append(sum("set_epoch" in str(warning.message) for warning in caught))
    assert counts == [0, 0 if sets_epoch else 1, 0]
