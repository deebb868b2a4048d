"""What a run knows of its cases and its parents, and what it says of settings that do nothing."""

import json
import re
import shutil

import pytest
import torch

import domino_pipe as dp
from tests.helpers import TINY, command, copy_runs, metrics_of
from tests.shapes import curated_case, write_cases

QUICK = [*TINY, "train.steps=1"]


def test_fine_tuning_never_validates_on_what_the_parent_learnt(tmp_path):
    cases = write_cases(tmp_path / "cases", **{f"run_{seed}": curated_case(seed, 60, 0) for seed in range(10)})
    command("train", cases, "--out", tmp_path / "first", *QUICK, "split.val=[run_3]")
    write_cases(cases, new=curated_case(10, 60, 0), copy_of_5=curated_case(5, 70, 0))
    output = command("train", cases, "--out", tmp_path / "second", f"train.init_from={tmp_path / 'first'}")
    assert json.loads((tmp_path / "second/split.json").read_text())["val"] == ["run_3"] and "forgotten" not in output
    before, after = (dp.evaluate(tmp_path / run, cases)["surface_pressure"] for run in ("first", "second"))
    assert re.search(rf"Surface pressure +{before:.1%} +{after:.1%}", output)

    others = write_cases(tmp_path / "others", a=curated_case(11, 60, 0), b=curated_case(2, 80, 0))
    tuning = [f"train.init_from={tmp_path / 'second'}", "split.val=[b]", "data.accept=[undeclared_scaling]"]
    output = command("train", others, "--out", tmp_path / "third", *tuning)
    assert "will be forgotten" in output and "b are held out, but this run or its parent trains on" in output
    with pytest.warns(UserWarning, match="trained on the geometry of 11"):
        assert "run_3" not in dp.evaluate(tmp_path / "third", cases, split="all", overrides=tuning[-1:])["trained_on"]


def test_renamed_copies_of_training_cases_are_known(trained, tmp_path):
    raw = copy_runs(tmp_path / "raw", "run_2", "run_41")
    (raw / "run_2").rename(raw / "other_7")
    command("prepare", raw, tmp_path / "cases", "--config", "demo", "raw.seed=5")
    assert list(dp.evaluate(trained, tmp_path / "cases", volume_points=50)["cases"]) == ["run_41"]
    options = "--split", "all", "--volume-points", 50
    output = command("evaluate", trained, tmp_path / "cases", "--out", tmp_path / "out", *options)
    assert metrics_of(tmp_path / "out")["trained_on"] == ["other_7"] and "flatters" in output
    assert "trained on 1." in (tmp_path / "out/report.html").read_text() and "of a sample: at most 50" in output


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("forces.area=2", r"forces.area=2.0 \(run_1 has 0.112032\): no effect"),
        ("raw.shear_on=wall", "raw.shear_on=wall .*: no effect"),
        ("data.grid=[9,9,9]", "data.grid: no effect"),
        ("train.mirror=y", None),
    ],
)
def test_a_setting_that_can_have_no_effect_says_so(store, tmp_path, setting, message):
    output = command("train", store, "--out", tmp_path, "--config", "demo", *QUICK, "split.train=[run_1]", setting)
    assert re.search(message, output) if message else "Warning" not in output


def test_a_resumed_run_says_what_it_leaves_out(train, mixed, tmp_path):
    train("parent", "train.steps=1")
    assert "leaves out" not in train("run", "train.steps=1")
    shutil.copy(mixed / "run_0.npz", mixed / "late.npz")
    output = train("run", "train.steps=2", f"train.init_from={tmp_path / 'parent'}")
    assert "leaves out late" in output and "train.init_from: no effect" in output
    assert dp.load_checkpoint(tmp_path / "run")["config"]["train"]["init_from"] is None


@pytest.mark.parametrize(
    "settings", [["train.steps=40"], ["train.steps=2"], ["train.steps=40", "train.precision=fp16"]]
)
def test_a_run_that_diverges_stops_and_keeps_only_sound_checkpoints(train, mixed, tmp_path, settings):
    assert "has diverged" in train("wild", "train.learning_rate=30", *settings, status=1)
    for path in (tmp_path / "wild").glob("*.pt"):
        assert dp.evaluate(path, mixed)["surface_pressure"] < 50


def test_a_loss_that_stays_nan_in_fp16_stops_the_run(mixed, tmp_path):
    class Overflowing(torch.nn.Module):
        batch_keys = ("surface_mesh_centers",)

        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 4)

        def forward(self, batch):
            return None, self.layer(1e9 * batch["surface_mesh_centers"])

    with pytest.raises(dp.ConfigError, match="diverged at step 1"):
        settings = {"train.precision": "fp16", "train.steps": 9, "data.curated": {}}
        dp.train(mixed, tmp_path / "run", overrides=settings, model=Overflowing)
