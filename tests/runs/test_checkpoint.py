"""Checkpoints that are torn, foreign or newer."""

import errno
import pathlib
from unittest import mock

import pytest
import torch

import domino_pipe as dp
from domino_pipe.runs.checkpoint import save_checkpoint
from tests.helpers import assert_same, weights_of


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
    for change, message in (({"format_version": 4}, "version is 4"), ({"extra": pathlib.Path()}, "not run")):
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
