"""Folds, and the errors on them that intervals come from."""

import shutil

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.inference.uncertainty.intervals import intervals
from domino_pipe.runs.checkpoint import save_checkpoint
from domino_pipe.training.folds import assigned_folds
from domino_pipe.training.loss import Loss
from domino_pipe.training.settings import Request
from domino_pipe.training.setup import set_up
from tests.helpers import SMALL_POTENTIAL, draws
from tests.shapes import egg


def test_a_member_learns_nothing_from_the_shapes_that_it_leaves_out(eggs, egg_run):
    setup = set_up(eggs, egg_run, Request())
    folds, data = setup.facts["folds"], setup.training
    assert np.bincount(list(folds.values())).tolist() == [7, 7, 7]
    for index in range(0, len(data), 5):
        batch = data.batch(draws([index], 0))
        setup.network.zero_grad()
        sum(Loss(data.normalization, torch.device("cpu"))(setup.network(batch), batch).values()).backward()
        sizes = sum(parameter.grad.flatten(1).abs().sum(1) for parameter in setup.network.parameters())
        assert (sizes == 0).nonzero().flatten().tolist() == [folds[data.case(index).info.geometry["digest"]]]


def test_fine_tuning_calibrates_on_no_shape_that_a_parents_member_has_learnt(eggs):
    cases = list(CaseCollection(eggs, dp.DataConfig()))
    digests = [case.info.geometry["digest"] for case in cases]
    first = assigned_folds(cases[:21], 3, set(), {})
    assert assigned_folds(cases, 3, set(digests[:21]), first).items() > first.items()
    assert assigned_folds(cases[:10], 3, set(), {}) == assigned_folds(cases, 2, set(), {}) == {}
    assert assigned_folds(cases, 3, set(digests[:10]), {}).keys() == set(digests[10:])
    assert assigned_folds(cases[:2], 3, set(digests[:21]), first).keys() == set(digests[2:21])


@pytest.mark.parametrize("count", [20, 80])
def test_an_interval_holds_a_new_error_nine_times_in_ten(count):
    generator, held = np.random.default_rng(0), []
    for *known, new in generator.standard_t(3, (3000, count + 1)):
        low, high = intervals({"cd": 1, "cl": 0}, {"cd": np.abs(known), "cl": [0] * count}, 0, {"cd": 1})["cd_interval"]
        held.append(low <= 1 + new <= high)
    assert np.mean(held) == pytest.approx(0.905, abs=0.015)


def test_a_run_that_was_killed_before_its_calibration_says_so_and_then_makes_it_up(eggs, egg_run, tmp_path):
    run, state = shutil.copytree(egg_run, tmp_path / "run"), dp.load_checkpoint(egg_run)
    assert len(state["residuals"]["cd"]) == 21 and dp.load_checkpoint(run / "best.pt")["residuals"]
    for name in ("latest.pt", "best.pt"):
        save_checkpoint(state | {"residuals": None}, run / name)
    with pytest.warns(UserWarning, match="no intervals.*Let `train` finish"):
        assert dp.Predictor(run, "cpu")(*egg(50), parts="surface")["cd_interval"] is None
    dp.train(eggs, run, overrides={"data.device": "cpu"})
    for name in ("latest.pt", "best.pt"):
        assert dp.load_checkpoint(run / name)["residuals"]["cd"] == pytest.approx(state["residuals"]["cd"], abs=1e-5)


def test_with_too_few_cases_there_is_no_interval(mixed, tmp_path):
    run = dp.train(mixed, tmp_path / "run", overrides=SMALL_POTENTIAL | {"train.steps": 1})
    with pytest.warns(UserWarning, match="too few cases to calibrate"):
        metrics = dp.evaluate(run, mixed, split="all")
    assert metrics["cd_interval_coverage"] is None and metrics["cases"]["run_0"]["cd_low"] is None
    assert metrics["cases"]["run_3"]["cd"] is None and metrics["velocity"] > 0
