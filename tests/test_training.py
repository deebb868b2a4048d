import dataclasses
import errno
import os
import pathlib
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.config.schema import Config
from domino_pipe.data.batch import POINT_KEYS
from domino_pipe.model.building import build_model, run_model
from domino_pipe.runtime.files import HOST
from domino_pipe.training import loop, run_lock
from domino_pipe.training.augmentation import Mirror
from domino_pipe.training.journal import read_journal
from domino_pipe.training.loss import Loss
from domino_pipe.training.stepper import Stepper
from tests.helpers import MODULE, TINY, assert_same, command, environment, metrics_of, small_config, weights_of
from tests.shapes import curated_case, write_cases

OWN_MODEL = "tests.own_model:Pointwise"


@pytest.mark.parametrize("cells", [40, 1])
def test_padding_changes_neither_loss_nor_gradients(tmp_path, cells):
    folder, outcomes = write_cases(tmp_path / "cases", a=curated_case(surface=cells, volume=60)), []
    for points in (None, 200):
        data = dp.DoMINODataset(folder, small_config(surface_points=points, volume_points=points))
        torch.manual_seed(0)
        model, batch = build_model(Config(model={"members": 2}), data.normalization, None), dp.collate([data[0]])
        batch["volume_fields"][~batch["volume_mask"]] = 1e6
        loss = sum(Loss(data.normalization, torch.device("cpu"))(run_model(model, batch), batch).values()).sum()
        loss.backward()
        outcomes.append({"loss": loss} | {name: parameter.grad for name, parameter in model.named_parameters()})
    assert outcomes[0]["loss"].isfinite()
    assert_same(*outcomes, rtol=1e-4, atol=1e-6)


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


def test_training_beats_the_trivial_predictor_and_leaves_a_whole_run(trained, store, tmp_path):
    command("evaluate", trained, store, "--out", tmp_path, "--no-report", "--checkpoint", "best")
    metrics, records = metrics_of(tmp_path), read_journal(trained)
    for name in ("surface_pressure", "wall_shear", "velocity", "volume_pressure"):
        assert metrics[name] < 0.6 * metrics["trivial"][name]
    assert metrics["step"] == min((record["val_loss"], record["step"]) for record in records if "val_loss" in record)[1]
    state = torch.load(trained / "latest.pt", weights_only=True)
    training = dp.DoMINODataset(store, load_config("demo").data, state["split"]["train"])
    assert state["step"] == 250 and state["normalization"] == training.normalization.to_dict()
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
    ("number", "model"), [(signal.SIGTERM, "null"), (signal.SIGUSR1, "null"), (signal.SIGINT, OWN_MODEL)]
)
def test_a_signal_saves_and_the_resumed_run_equals_an_unbroken_one(train, tmp_path, monkeypatch, number, model):
    settings = [
        "train.steps=9",
        "train.batch_size=2",
        "train.validations=1",
        "split.val_share=0",
        "train.mirror=y",
        f"model.factory={model}",
    ]
    train("unbroken", *settings)
    stop_after(monkeypatch, 4, number)
    assert "saved step 4" in train("broken", *settings, status=128 + number)
    assert "from step 4" in train("broken", *settings)
    assert_same(weights_of(tmp_path / "broken"), weights_of(tmp_path / "unbroken"))
    assert [record["step"] for record in read_journal(tmp_path / "broken")] == list(range(1, 10))


@pytest.mark.parametrize("fault", ["torn", "flipped", "missing"])
def test_a_bad_newest_checkpoint_falls_back_and_says_so(train, tmp_path, fault):
    train("run", "train.steps=4")
    expected, path = weights_of(tmp_path / "run"), tmp_path / "run/latest.pt"
    content = bytearray(path.read_bytes())
    content[content.index(expected["head.weight"].numpy().tobytes()[:16])] ^= 1
    path.unlink() if fault == "missing" else path.write_bytes(content[: 2000 if fault == "torn" else None])
    output = train("run", "train.steps=4")
    assert "last whole checkpoint" in output and "from step 3" in output
    assert_same(weights_of(tmp_path / "run"), expected)


def test_a_full_disk_loses_no_checkpoint(train, tmp_path, monkeypatch):
    def full(self, content):
        self.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    train("run", "train.steps=2")
    before = {path.name: path.read_bytes() for path in (tmp_path / "run").glob("*.pt*")}
    monkeypatch.setattr(pathlib.Path, "write_bytes", full)
    assert "disk is full" in train("run", "train.steps=4", status=1)
    assert {path.name: path.read_bytes() for path in (tmp_path / "run").glob("*.pt*")} == before


def test_foreign_and_newer_checkpoints_are_refused(train, tmp_path):
    train("run", "train.steps=1")
    state, path = dp.load_checkpoint(tmp_path / "run"), tmp_path / "run/latest.pt"
    for change, message in (({"format_version": 2}, "version is 2"), ({"extra": pathlib.Path()}, "not run")):
        torch.save(state | change, path)
        with pytest.raises(dp.DataError, match=message):
            dp.load_checkpoint(tmp_path / "run")


def test_resuming_with_a_changed_config_says_what_differs(train):
    train("run", "train.steps=1")
    assert "model.width was 16, now 24" in train("run", "train.steps=2", "model.width=24", status=1)
    assert "train.steps was 1, now 2" in train("run", "train.steps=2")


def test_a_refused_start_leaves_no_folder(train, tmp_path):
    assert "run_99" in train("run", "split.val=[run_99]", status=1)
    assert not (tmp_path / "run").exists()


def test_a_second_job_is_refused_but_a_dead_one_does_not_block(train, mixed, tmp_path):
    job = subprocess.Popen(
        [*MODULE, "train", mixed, "--out", tmp_path / "run", *TINY], env=environment(), stderr=subprocess.DEVNULL
    )
    try:
        while job.poll() is None and not list((tmp_path / "run").glob(".lock-*")):
            time.sleep(0.05)
        assert "another job" in train("run", "train.steps=1", status=1)
    finally:
        job.kill()
        job.wait()
    assert "trained for 1 steps" in train("run", "train.steps=1")


def test_another_hosts_lock_counts_while_its_heart_beats(tmp_path, monkeypatch):
    monkeypatch.setattr(run_lock, "HEARTBEAT_SECONDS", 0.05)
    with run_lock.locked(tmp_path):
        (tmp_path / ".lock-0").write_text(f"not_{HOST} 1 1")
        with pytest.raises(dp.ConfigError, match="another job"), run_lock.locked(tmp_path):
            pass
    (tmp_path / ".lock-0").write_text(f"not_{HOST} 1 1")
    monkeypatch.setattr(run_lock, "SILENCE_SECONDS", 0.2)
    with run_lock.locked(tmp_path):
        assert [path.name for path in tmp_path.iterdir()] == [".lock-1"]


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
def test_precision_and_accumulation_give_the_same_loss(train, tmp_path, setting):
    losses = []
    for name, extra in (("plain", []), ("other", [setting])):
        train(name, "train.steps=4", *extra)
        losses.append([record["loss"] for record in read_journal(tmp_path / name)])
    assert losses[1] == pytest.approx(losses[0], rel=1e-5 if "micro" in setting else 0.05)


def test_the_model_compiles_as_one_graph(mixed):
    data = dp.DoMINODataset(mixed, small_config())
    model, batch = build_model(Config(), data.normalization, None), dp.collate([data[0]])
    assert_same(
        run_model(torch.compile(model, backend="aot_eager", fullgraph=True), batch), run_model(model, batch), atol=1e-5
    )


def test_the_drivaerml_model_takes_a_step(mixed):
    config = load_config("drivaerml", ["train.precision=fp32"])
    data = dp.DoMINODataset(mixed, dataclasses.replace(small_config(), surface_neighbors=1))
    model = build_model(config, data.normalization, None)
    before = model.head.weight.clone()
    loss = Stepper(model, config.train, data.normalization, torch.device("cpu")).step(
        dp.collate([data[0]]), {"surface": 1, "volume": 1}, 1e-3
    )
    assert loss.isfinite().all() and not torch.equal(before, model.head.weight)
    assert sum(parameter.numel() for parameter in model.parameters()) == 5_034_889


def test_a_users_model_is_imported_only_when_the_user_names_it(train, mixed, tmp_path, monkeypatch):
    train("run", "train.steps=2", f"model.factory={OWN_MODEL}", "model.options.hidden=5")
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


def test_the_built_in_model_ignores_the_mesh(mixed):
    data = dp.DoMINODataset(mixed, small_config())
    model, batch = build_model(Config(), data.normalization, None), dp.collate([data[0]])
    meshless = batch | dict.fromkeys(
        [*POINT_KEYS["geometry"], *(key for key in batch if "area" in key or "neighbors" in key)]
    )
    assert_same(run_model(model, meshless), run_model(model, batch))
