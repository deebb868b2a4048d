import os
import signal
import sys

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.runs.journal import read_journal
from domino_pipe.training import loop
from domino_pipe.training.augmentation import Mirror
from domino_pipe.training.stepper import Stepper
from tests.helpers import assert_same, command, metrics_of, small_config, weights_of, weights_with_effect
from tests.shapes import curated_case, write_cases

OWN_MODEL = "tests.own_model:Pointwise"


def test_a_mirrored_sample_is_the_sample_of_the_mirrored_case(tmp_path):
    arrays = curated_case()
    for name in ("stl_coordinates", "surface_mesh_centers"):
        arrays[name] = arrays[name] + np.float32([0, 0.1, 0]) + arrays[name][:, :1] * np.float32([0, 0.1, 0])
    signs = {"surface_fields": [1, 1, -1, 1], "volume_fields": [1, -1, 1, 1, 1]}
    image = {
        name: value * np.float32(signs.get(name, [1, -1, 1])) if value.ndim == 2 else value
        for name, value in arrays.items()
    }
    config = small_config(surface_points=None, volume_points=None, geometry_points=None)
    data = dp.DoMINODataset(write_cases(tmp_path / "cases", a=arrays), config)
    expected = dp.DoMINODataset(write_cases(tmp_path / "images", a=image), config, normalization=data.normalization)[0]
    assert_same(Mirror("y", data.normalization)(data[0]), expected, atol=1e-5)


def test_training_leaves_a_whole_run(trained, store, tmp_path):
    command("evaluate", trained, store, "--out", tmp_path, "--no-report", "--checkpoint", "best")
    metrics, records = metrics_of(tmp_path), read_journal(trained)
    assert metrics["step"] == min((record["val_loss"], record["step"]) for record in records if "val_loss" in record)[1]
    state = torch.load(trained / "latest.pt", weights_only=True)
    training = dp.DoMINODataset(store, load_config("demo").data, state["split"]["train"])
    assert state["step"] == 100 and state["normalization"] == training.normalization.to_dict()
    assert load_config(trained / "config.yaml") == load_config(state["config"])
    assert list((trained / "tensorboard").glob("events*")) and not list(trained.glob(".*"))


def stop_after(monkeypatch, steps, number=signal.SIGTERM):
    step, done = Stepper.step, []

    def counted(self, *arguments):
        done.append(1)
        if len(done) == steps - 1:
            os.kill(os.getpid(), number)
        return step(self, *arguments)

    monkeypatch.setattr(Stepper, "step", counted)


@pytest.mark.parametrize(
    ("number", "model"),
    [(signal.SIGTERM, "name=potential"), (signal.SIGUSR1, "name=stencil"), (signal.SIGINT, f"factory={OWN_MODEL}")],
)
def test_a_signal_saves_and_the_resumed_run_equals_an_unbroken_one(train, tmp_path, monkeypatch, number, model):
    settings = [
        "train.steps=9",
        "train.batch_size=2",
        "train.validations=1",
        "split.val_share=0",
        "train.mirror=y",
        f"model.{model}",
        "data.grid=[12,8,8]",
        "data.geometry_points=32",
    ]
    train("unbroken", *settings)
    stop_after(monkeypatch, 4, number)
    assert "saved step 4" in train("broken", *settings, status=128 + number)
    assert "from step 4" in train("broken", *settings)
    assert_same(weights_of(tmp_path / "broken"), weights_of(tmp_path / "unbroken"))
    assert [record["step"] for record in read_journal(tmp_path / "broken")] == list(range(1, 10))


def test_resuming_with_a_changed_config_says_what_differs(train):
    train("run", "train.steps=1")
    assert "width was 16, now 24" in train("run", "train.steps=2", "model.options.width=24", status=1)
    assert "train.steps was 1, now 2" in train("run", "train.steps=2")


def test_a_refused_start_leaves_no_folder(train, tmp_path):
    assert "run_99" in train("run", "split.val=[run_99]", status=1)
    assert not (tmp_path / "run").exists()


def test_minutes_follow_the_clock(train, tmp_path, monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks))}))
    train("run", "train.minutes=1")
    assert 60 <= dp.load_checkpoint(tmp_path / "run")["position"]["seconds"] < 75


def test_fine_tuning_starts_from_the_other_runs_weights_and_scaling(train, tmp_path):
    train("first", "train.steps=3")
    train(
        "second",
        "train.steps=1",
        f"train.init_from={tmp_path / 'first'}",
        "train.learning_rate=1e-7",
        "split.train=[run_0]",
    )
    assert_same(weights_of(tmp_path / "second"), weights_of(tmp_path / "first"), atol=1e-6)
    first, second = (dp.load_checkpoint(tmp_path / name) for name in ("first", "second"))
    assert second["step"] == 1 and second["normalization"]["statistics"] == first["normalization"]["statistics"]


@pytest.mark.parametrize("setting", ["train.precision=bf16", "train.precision=fp16", "train.micro_batch_size=1"])
def test_precision_and_accumulation_give_the_same_losses_and_weights(train, tmp_path, setting):
    train("start", "train.steps=1", "train.learning_rate=1e-12")
    train("plain", "train.steps=6")
    train("other", "train.steps=6", setting)
    plain, other = ([record["loss"] for record in read_journal(tmp_path / name)] for name in ("plain", "other"))
    assert other == pytest.approx(plain, rel=1e-5 if "micro" in setting else 0.002)
    # Losses hardly move in six steps, so only the weights show whether the steps were taken.
    start, plain, other = (
        torch.cat([weights.ravel() for weights in weights_with_effect(tmp_path / name).values()])
        for name in ("start", "plain", "other")
    )
    assert (other - plain).norm() < (1e-3 if "micro" in setting else 0.15) * (plain - start).norm()


def test_a_users_model_is_imported_only_when_the_user_names_it(train, mixed, tmp_path, monkeypatch):
    train("run", "train.steps=2", f"model.factory={OWN_MODEL}", "model.options.hidden=5", "data.grid=[12,8,8]")
    monkeypatch.delitem(sys.modules, "tests.own_model")
    evaluate = ["evaluate", tmp_path / "run", mixed, "--out", tmp_path / "scores", "--split", "all", "--no-report"]
    assert f"--model {OWN_MODEL}" in command(*evaluate, status=1)
    assert "trust" in command("train", mixed, "--out", tmp_path / "run", "train.steps=3", status=1)
    with pytest.raises(dp.ConfigError, match="trust"):
        dp.Predictor(tmp_path / "run")
    assert "tests.own_model" not in sys.modules
    command(*evaluate, "--model", OWN_MODEL)
    assert metrics_of(tmp_path / "scores")["velocity"] > 0 and weights_of(tmp_path / "run")[
        "surface.0.weight"
    ].shape == (5, 3)
