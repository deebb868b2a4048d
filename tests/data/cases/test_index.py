"""A dataset of many cases opens from an index, which notices every change of the cases."""

import shutil

import pytest

import domino_pipe as dp
from domino_pipe.data.cases import collection, index
from tests.helpers import assert_same, small_config

CONFIG = small_config(surface_box=None, volume_box=None)


@pytest.fixture
def cases(store, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "INDEXED_FROM", 2)
    for name, source in zip("abc", ("run_1", "run_2", "run_3"), strict=True):
        shutil.copytree(store / f"{source}.zarr", tmp_path / f"cases/{name}.zarr")
    dp.DoMINODataset(tmp_path / "cases", CONFIG)
    return tmp_path / "cases"


def without_an_index(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "INDEXED_FROM", 99)
        return dp.DoMINODataset(*arguments)


def assert_same_dataset(found, expected):
    assert (found.names, found.normalization) == (expected.names, expected.normalization)
    assert dp.Loader(found).state_dict() == dp.Loader(expected).state_dict()


def replace(case, source):
    shutil.rmtree(case)
    shutil.copytree(source, case)


def test_no_case_is_opened_before_its_first_sample(cases, monkeypatch):
    expected, opened, open_case = without_an_index(cases, CONFIG), [], collection.open_case
    monkeypatch.setattr(collection, "open_case", lambda *given: opened.append(given[0].path.stem) or open_case(*given))
    data = dp.DoMINODataset(cases, CONFIG)
    assert_same_dataset(data, expected)
    assert_same(data.sample(1), expected.sample(1))
    assert opened == ["b"]


@pytest.mark.parametrize("change", ["added", "removed", "replaced", "renamed", "chosen", "other scaling"])
def test_a_change_gives_the_statistics_of_the_cases_as_they_are(cases, store, change):
    before, config, names = dp.DoMINODataset(cases, CONFIG), CONFIG, None
    if change == "added":
        shutil.copytree(store / "run_4.zarr", cases / "d.zarr")
    elif change == "removed":
        shutil.rmtree(cases / "b.zarr")
    elif change == "replaced":
        replace(cases / "b.zarr", store / "run_4.zarr")
    elif change == "renamed":
        (cases / "a.zarr").rename(cases / "z.zarr")
    elif change == "chosen":
        names = ["a", "c"]
    else:
        config = small_config(surface_box=None, volume_box=None, scaling="min_max")
    data = dp.DoMINODataset(cases, config, names)
    assert_same_dataset(data, without_an_index(cases, config, names))
    assert (data.names, data.normalization) != (before.names, before.normalization)


def test_a_case_that_is_replaced_before_its_first_use_is_refused(cases, store):
    data = dp.DoMINODataset(cases, CONFIG)
    replace(cases / "b.zarr", store / "run_4.zarr")
    with pytest.raises(dp.DataError, match=r"b\.zarr: it was replaced"):
        data.sample(1)
