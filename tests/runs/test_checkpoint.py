"""Checkpoints that are torn, foreign or newer."""

import errno
import pathlib
import random
import re
from unittest import mock

import pytest
import torch

import domino_pipe as dp
from domino_pipe.runs.checkpoint import save_checkpoint
from domino_pipe.runs.description import Checkpoint, TrainingSet
from tests.helpers import FIXTURES, assert_same, examples, weights_of

EXAMPLES = examples(15)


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
    for change, message in (({"format_version": 6}, "version is 6"), ({"extra": pathlib.Path()}, "not run")):
        torch.save(state | change, path)
        with pytest.raises(dp.DataError, match=message):
            dp.load_checkpoint(tmp_path / "run")


@pytest.mark.parametrize("tag", ["cuda:0", "cuda:3"])
def test_a_gpus_checkpoint_loads_and_resumes_on_the_cpu(train, tmp_path, tag):
    train("run", "train.steps=2")
    state, path = dp.load_checkpoint(tmp_path / "run"), tmp_path / "run/latest.pt"
    with mock.patch("torch.serialization.location_tag", return_value=tag):
        save_checkpoint(state, path)
    if not torch.cuda.is_available():
        with pytest.raises(RuntimeError, match="CUDA"):
            torch.load(path, weights_only=True)
    assert_same(dp.load_checkpoint(path)["model"], state["model"])
    assert "from step 2" in train("run", "train.steps=3")


@pytest.mark.parametrize("version", [1, 3, 4])
def test_no_flipped_bit_gives_other_weights_or_a_wrong_cause(tmp_path, version):
    path, rng = tmp_path / "latest.pt", random.Random(version)
    sound = dp.load_checkpoint(FIXTURES / f"format_{version}/run")
    content = (FIXTURES / f"format_{version}/run/latest.pt").read_bytes()
    assert sound["format_version"] == version
    entries = [found.start() for found in re.finditer(rb"PK\x01\x02.{42}[^/]+/data/\d+", content, re.DOTALL)]
    flips = [(entries[0] + 38, 4), (100, 0)]  # the first marks a tensor as a folder, and the second is in the pickle
    flips += [(rng.randrange(rng.choice([0, entries[0]]), len(content)), rng.randrange(8)) for _ in range(EXAMPLES)]
    for place, bit in flips:
        path.write_bytes(content[:place] + bytes([content[place] ^ 1 << bit]) + content[place + 1 :])
        try:
            assert_same(dp.load_checkpoint(path)["model"], sound["model"])
        except dp.DataError as error:
            assert "damaged" in str(error), (place, bit)


def test_the_checksum_covers_values_that_changed_in_a_sound_file(tmp_path):
    path = tmp_path / "latest.pt"
    for change in (lambda state: state["model"]["head.weight"].mul_(1.001), lambda state: state.update(step=0)):
        state = torch.load(FIXTURES / "format_4/run/latest.pt", weights_only=True)
        change(state)
        torch.save(state, path)
        with pytest.raises(dp.DataError, match="not those that `train` saved"):
            dp.load_checkpoint(path)


def test_the_latest_checkpoint_is_there_at_every_moment_of_a_save(tmp_path, monkeypatch):
    state, steps, replace = dp.load_checkpoint(FIXTURES / "format_1/run"), [], pathlib.Path.replace
    save_checkpoint(state | {"step": 1}, tmp_path / "latest.pt")

    def watched(path, target):
        replace(path, target)
        steps.append(dp.load_checkpoint(tmp_path / "latest.pt")["step"])

    monkeypatch.setattr(pathlib.Path, "replace", watched)
    save_checkpoint(state | {"step": 2}, tmp_path / "latest.pt")
    assert steps == [1, 2] and dp.load_checkpoint(tmp_path / "previous.pt")["step"] == 1


@pytest.mark.parametrize("version", [1, 4])
def test_an_old_checkpoint_gets_every_fact_and_keeps_what_identifies_it(version):
    stored = torch.load(FIXTURES / f"format_{version}/run/latest.pt", weights_only=True)
    state = dp.load_checkpoint(FIXTURES / f"format_{version}/run")
    assert (
        state.keys() >= Checkpoint.__required_keys__ and state["training_set"].keys() == TrainingSet.__required_keys__
    )
    assert state["as_stored"] == [stored["config"], stored["normalization"], stored["training_set"]]
