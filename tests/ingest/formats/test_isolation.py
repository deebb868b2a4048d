"""A reader's crash, or a bug in it, costs one case, and no process outlives its use."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import domino_pipe as dp
from domino_pipe.ingest.formats.isolation import isolated, kept_readers
from domino_pipe.ingest.formats.registry import READERS
from tests.ingest.formats.cubes import cube, prepared


def crash(path, request):
    os.kill(os.getpid(), signal.SIGSEGV)


def bug(path, request):
    return {}["a_missing_key"]


def where(path):
    return os.getpid(), path.resolve(), np.arange(12.0).reshape(3, 4).T, np.empty((0, 3))


def test_a_crash_and_a_bug_are_told_apart_and_cost_no_other_case(tmp_path, monkeypatch, caplog):
    for name in ("crash", "bug"):
        monkeypatch.setitem(READERS, f".{name}", f"{__name__}:{name}")
    for number, suffix in enumerate(["crash", "vtp", "bug", "crash", "vtp"]):
        (tmp_path / f"raw/run_{number}").mkdir(parents=True)
        cube().save(tmp_path / "wall.vtp")
        (tmp_path / "wall.vtp").rename(tmp_path / f"raw/run_{number}/wall.{suffix}")
    children = psutil.Process().children()
    with caplog.at_level(logging.DEBUG, "domino_pipe"), pytest.raises(dp.DataError) as caught:
        prepared(tmp_path / "raw/run_1", surface="wall.*", workers=2)
    _, first, second, third = str(caught.value).splitlines()
    assert "run_0/wall.crash: it crashed its reader (Segmentation fault" in first and "run_3/wall.crash" in third
    assert "'run_2' met a bug in domino_pipe" in second
    assert 'return {}["a_missing_key"]' in caplog.text
    assert sorted(path.name for path in (tmp_path / "store").glob("*.zarr")) == ["run_1.zarr", "run_4.zarr"]
    assert psutil.Process().children() == children


def test_a_kept_reader_follows_the_folder_and_is_replaced_if_it_dies(tmp_path, monkeypatch):
    with kept_readers(1):
        monkeypatch.chdir(tmp_path)
        pid, path, values, nothing = isolated(where, Path("a"))
        assert (path, values.tolist(), nothing.shape) == (tmp_path / "a", where(path)[2].tolist(), (0, 3))
        assert isolated(where, path)[0] == pid != os.getpid()
        os.kill(pid, signal.SIGKILL)
        assert isolated(where, path)[0] != pid


def test_a_reader_holds_none_of_its_parents_sockets():
    ours, theirs = socket.socketpair()
    with ours, theirs, kept_readers(1):
        theirs.close()
        ours.settimeout(30)
        assert ours.recv(1) == b""


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, a reader ends once it has read its file")
def test_a_busy_reader_dies_with_its_parent(tmp_path):
    code = (
        "import os, pathlib, sys, time; from domino_pipe.ingest.formats.isolation import isolated\n"
        "def stall(path): path.write_text(str(os.getpid())); os.kill(os.getppid(), 9); time.sleep(600)\n"
        "isolated(stall, pathlib.Path(sys.argv[1]))"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path / "pid"]).returncode == -signal.SIGKILL
    pid = int((tmp_path / "pid").read_text())
    for _ in range(600):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.05)
    os.kill(pid, signal.SIGKILL)
    pytest.fail("the reader outlived its parent")
