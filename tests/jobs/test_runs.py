"""Expect a second job: the commands that write a run, or its scores."""

import shutil
import types

import pytest

from tests.evaluation.test_folder import NOTICE, contents_of
from tests.helpers import TINY, assert_same, command, weights_of
from tests.jobs.racing import finish, race, seeds
from tests.shapes import curated_case, write_cases


def train(root, out, steps=4):
    return ["train", root / "cases", "--out", out, *TINY, "data.curated={}", "forces.area=1", f"train.steps={steps}"]


def evaluate(root, model, out):
    return ["evaluate", root / model, root / "cases", "--out", out, "--split", "all", "--export", "--no-report"]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Two runs, and each one's scores."""
    root = tmp_path_factory.mktemp("alone")
    write_cases(root / "cases", **{f"run_{seed}": curated_case(seed, 40, 40) for seed in range(3)})
    command(*train(root, root / "a", steps=1))
    command(*evaluate(root, "a", root / "of_a"))
    training = finish(train(root, root / "b"))
    return types.SimpleNamespace(root=root, training=training, scoring=finish(evaluate(root, "b", root / "of_b")))


@pytest.mark.parametrize("seed", seeds())
def test_two_trainings_end_as_one(alone, tmp_path, seed):
    words = train(alone.root, tmp_path / "run")
    spared, killed = race(words, words, alone.training, seed)
    assert (spared.is_done or spared.is_refused) and (killed.is_done or killed.is_refused or killed.is_killed)
    if not spared.is_done:
        finish(words)
    assert_same(weights_of(tmp_path / "run"), weights_of(alone.root / "b"), atol=1e-6)


@pytest.mark.parametrize("seed", seeds())
def test_two_evaluations_leave_one_models_files(alone, tmp_path, seed):
    out = shutil.copytree(alone.root / "of_a", tmp_path / "out")
    spared, killed = race(*(evaluate(alone.root, model, out) for model in "ab"), alone.scoring, seed)
    assert (spared.is_done or spared.is_refused) and (killed.is_done or killed.is_refused or killed.is_killed)
    if (out / NOTICE).exists():
        finish(spared.words)
    assert contents_of(out) in [contents_of(alone.root / f"of_{model}") for model in "ab"]
