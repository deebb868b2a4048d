"""Ranks that share a sample's points learn what one rank learns."""

import pytest

import domino_pipe as dp
from tests.helpers import TINY, assert_same, run, torchrun, weights_with_effect

STEPS = ["train.steps=4", "train.batch_size=3", "train.mirror=y", "data.surface_points=63", "split.val=[run_11]"]


def test_two_shards_give_the_weights_of_one_rank(train, mixed, tmp_path):
    train("one", *STEPS)
    words = "-m", "domino_pipe", "train", mixed, "--out", tmp_path / "two", *TINY, *STEPS, "train.point_shards=2"
    run(*torchrun(), *words)
    assert_same(weights_with_effect(tmp_path / "two"), weights_with_effect(tmp_path / "one"), atol=2e-4)
    losses = [dp.load_checkpoint(tmp_path / name)["position"]["first_loss"] for name in ("one", "two")]
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


def test_shards_are_refused_where_they_cannot_work(train):
    assert "does not divide" in train("a", "train.point_shards=2", status=1)
    coupled = "model.factory=tests.own_model:SliceAttention"
    assert "see each other" in train("b", coupled, "train.point_shards=2", status=1)
