"""Stores that train together keep their names apart, and a manifest can split them."""

import json

import pytest

import domino_pipe as dp
from tests.helpers import TINY, command, metrics_of, small_config
from tests.shapes import curated_case, write_cases


@pytest.fixture
def stores(tmp_path):
    return [
        write_cases(tmp_path / name / "cases", run_1=curated_case(seed), run_2=curated_case(seed + 1))
        for name, seed in (("public", 0), ("ours", 2))
    ]


def test_cases_of_one_name_stay_apart(stores):
    both = dp.DoMINODataset(stores, small_config())
    assert both.names == ["public/run_1", "public/run_2", "ours/run_1", "ours/run_2"]
    alone = [dp.DoMINODataset(store, small_config()).case(index).fingerprint for store in stores for index in (0, 1)]
    assert [both.case(index).fingerprint for index in range(4)] == alone
    with pytest.raises(dp.DataError, match="given twice"):
        dp.DoMINODataset([stores[0], stores[0]], small_config())


def test_a_run_on_both_is_scored_on_both_or_on_one(stores, tmp_path):
    run = tmp_path / "run"
    command("train", *stores, "--out", run, *TINY, "train.steps=2", "split.val=[ours/run_2,public/run_1]")
    assert dp.load_checkpoint(run)["split"]["train"] == ["public/run_2", "ours/run_1"]
    command("evaluate", run, *stores, "--out", tmp_path / "both", "--export")
    command("evaluate", run, stores[1], "--out", tmp_path / "one", "--no-report")
    both, one = (metrics_of(tmp_path / name)["cases"] for name in ("both", "one"))
    assert list(both) == ["public/run_1", "ours/run_2"] and list(one) == ["run_2"]
    assert one["run_2"]["velocity"] == pytest.approx(both["ours/run_2"]["velocity"], rel=1e-5)
    assert (tmp_path / "both/fields/ours/run_2_surface.vtp").exists()


@pytest.mark.parametrize(
    ("lists", "words"),
    [
        ({"train": ["run_0", "data/run_2/"], "Val": ["run_11"]}, []),
        ({"full_train": ["run_0", "run_2"], "full_val": ["run_11"]}, ["split.train=full_train", "split.val=full_val"]),
    ],
)
def test_a_manifest_serves_as_the_split(train, tmp_path, lists, words):
    (tmp_path / "manifest.json").write_text(json.dumps(lists))
    train("run", "train.steps=1", f"split.manifest={tmp_path / 'manifest.json'}", *words)
    assert dp.load_checkpoint(tmp_path / "run")["split"] == {"train": ["run_0", "run_2"], "val": ["run_11"], "test": []}
    if words:
        assert "full_train, full_val" in train("other", f"split.manifest={tmp_path / 'manifest.json'}", status=1)
