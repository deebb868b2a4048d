"""One job at a time in a run folder."""

import errno
import os
import socket
import subprocess
import time

import pytest

import domino_pipe as dp
from domino_pipe.runs import lock as run_lock
from tests.helpers import MODULE, TINY, environment


def test_a_second_job_is_refused_but_a_dead_one_does_not_block(train, mixed, tmp_path):
    job = subprocess.Popen(
        [*MODULE, "train", mixed, "--out", tmp_path / "run", *TINY], env=environment(), stderr=subprocess.DEVNULL
    )
    try:
        while job.poll() is None and not (tmp_path / "run" / ".lock").exists():
            time.sleep(0.05)
        assert "another job" in train("run", "train.steps=1", status=1)
    finally:
        job.kill()
        job.wait()
    assert "trained for 1 steps" in train("run", "train.steps=1")


def _leave_lock(run, host, pid, silent_for=0):
    """The two files of a job that never released its lock."""
    claim = run / f".lock+=+{host}+=+{pid}+=+1"
    claim.write_text(str(claim))
    (run / ".lock").hardlink_to(claim)
    expiry = time.time() - silent_for + run_lock.SILENCE_SECONDS
    os.utime(claim, (expiry, expiry))


def test_another_hosts_lock_counts_while_its_heart_beats(tmp_path, monkeypatch):
    monkeypatch.setattr(run_lock, "HEARTBEAT_SECONDS", 0.05)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(socket, "getfqdn", lambda: "elsewhere")
        with run_lock.locked(tmp_path):
            elsewhere.undo()
            with pytest.raises(dp.ConfigError, match="another job"), run_lock.locked(tmp_path):
                pass
    monkeypatch.setattr(run_lock, "SILENCE_SECONDS", 1)
    _leave_lock(tmp_path, "elsewhere", 1)
    with run_lock.locked(tmp_path):
        assert "elsewhere" not in (tmp_path / ".lock").read_text()
    assert not list(tmp_path.iterdir())


def test_a_dead_jobs_files_go_even_if_its_number_is_in_use_again(tmp_path):
    run = tmp_path / "a|b"
    run.mkdir()
    _leave_lock(run, socket.getfqdn(), os.getpid(), silent_for=86400)
    (run / ".lock-3").write_text("host 1 1")
    with run_lock.locked(run), pytest.raises(dp.ConfigError, match="another job"), run_lock.locked(run):
        pass
    assert not list(run.iterdir())


def test_a_file_system_without_hard_links_trains_with_a_warning(tmp_path, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    with pytest.warns(UserWarning, match="no hard links"), run_lock.locked(tmp_path):
        pass
    assert not list(tmp_path.iterdir())
