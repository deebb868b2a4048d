"""One job at a time in a folder, and jobs that take turns."""

import errno
import fcntl
import os
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import domino_pipe as dp
from domino_pipe.runtime import lock
from tests.helpers import MODULE, TINY, environment


def test_a_second_job_is_refused_but_a_dead_one_does_not_block(train, mixed, tmp_path):
    job = subprocess.Popen(
        [*MODULE, "train", mixed, "--out", tmp_path / "run", *TINY], env=environment(), stderr=subprocess.DEVNULL
    )
    try:
        while job.poll() is None and not (tmp_path / "run" / lock.FOLDER_LOCK).exists():
            time.sleep(0.05)
        assert "another job" in train("run", "train.steps=1", status=1)
    finally:
        job.kill()
        job.wait()
    assert "trained for 1 steps" in train("run", "train.steps=1")


def test_another_hosts_lock_counts_while_its_heart_beats(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(lock, "SILENCE_SECONDS", 2.0)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(socket, "gethostname", lambda: "elsewhere")
        with lock.locked(tmp_path):
            elsewhere.undo()
            left_behind = (tmp_path / lock.FOLDER_LOCK).read_text()
            with pytest.raises(dp.ConfigError, match="another job"), lock.locked(tmp_path):
                pass
    assert "elsewhere" in left_behind
    (tmp_path / lock.FOLDER_LOCK).write_text(left_behind)
    with lock.locked(tmp_path):
        assert "elsewhere" not in (tmp_path / lock.FOLDER_LOCK).read_text()
    assert not list(tmp_path.iterdir())


def test_a_job_that_died_while_it_wrote_its_lock_does_not_block(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.05)
    (tmp_path / lock.FOLDER_LOCK).touch()
    with lock.locked(tmp_path):
        assert str(os.getpid()) in (tmp_path / lock.FOLDER_LOCK).read_text()


def test_it_holds_with_neither_hard_links_nor_flock(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.05)
    with lock.locked(tmp_path), pytest.raises(dp.ConfigError, match="another job"), lock.locked(tmp_path):
        pass
    assert not list(tmp_path.iterdir())


def test_jobs_that_take_turns_lose_no_update(tmp_path):
    counter = tmp_path / "count"
    counter.write_text("0")

    def add_one(_):
        with lock.in_turn(tmp_path / ".count.lock"):
            count = int(counter.read_text())
            time.sleep(0.002)
            counter.write_text(str(count + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(40)))
    assert counter.read_text() == "40"
