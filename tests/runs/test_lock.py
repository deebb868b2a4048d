"""One job at a time in a run folder."""

import subprocess
import time

import pytest

import domino_pipe as dp
from domino_pipe.runs import lock as run_lock
from domino_pipe.runtime.files import HOST
from tests.helpers import MODULE, TINY, environment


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
