"""Worker processes give their results whole and in order, and Ctrl-C or a kill leaves none behind."""

import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import domino_pipe as dp
from domino_pipe.ingest.formats.isolation import isolated, kept_readers
from domino_pipe.runtime.workers import in_workers


def numbers(path, count):
    return np.arange(count)


def wait_for_crash(path):
    """The file `bad` crashes while `good` is being read for the first time."""
    started = path.with_name("started")
    if path.name == "good" and not started.exists():
        started.touch()
        time.sleep(600)
    while not started.exists():
        time.sleep(0.01)
    return path.name if path.name == "good" else os.abort()


def with_a_full_disk(path):
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
    return np.ones(200)


def unpicklable(path):
    return np.ones(200), lambda: None


def test_work_is_shared_and_comes_back_in_order():
    children, meeting = psutil.Process().children(), multiprocessing.Barrier(2)

    def work(index):
        if index:
            meeting.wait(60)  # passes only if two workers run at once
        return index, os.getpid(), torch.get_num_threads()

    places, pids, threads = zip(*in_workers(work, 5, 2), strict=True)
    assert places == (0, 1, 2, 3, 4) and len(set(pids)) == 3 and threads[1:] == (1,) * 4
    with pytest.raises(dp.DataError, match="A worker was killed"):
        list(in_workers(lambda index: index and os.kill(os.getpid(), signal.SIGKILL), 4, 2))
    assert psutil.Process().children() == children


def test_a_crash_does_not_cost_a_file_that_is_read_beside_it(tmp_path):
    with kept_readers(2), ThreadPoolExecutor(2) as threads:
        good, bad = (threads.submit(isolated, wait_for_crash, tmp_path / name) for name in ("good", "bad"))
        assert good.result() == "good"
        with pytest.raises(dp.DataError, match=r"bad: it crashed its reader \(Abort"):
            bad.result()


def test_a_large_array_arrives_without_a_second_copy_and_needs_no_disk():
    tracemalloc.start()
    try:
        values = isolated(numbers, Path("a"), 2_000_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert np.array_equal(values, np.arange(2_000_000)) and values.flags.writeable
    assert peak < 1.2 * values.nbytes
    assert isolated(with_a_full_disk, Path("a")).sum() == 200


def test_a_result_that_cannot_be_sent_spoils_no_later_read():
    with kept_readers(1):
        with pytest.raises(RuntimeError, match="while reading a"):
            isolated(unpicklable, Path("a"))
        assert isolated(numbers, Path("a"), 3).tolist() == [0, 1, 2]


def test_a_daemon_process_can_read():
    with multiprocessing.get_context("fork").Pool(1) as daemons:
        assert daemons.apply(isolated, (numbers, Path("a"), 3)).tolist() == [0, 1, 2]


def test_one_ctrl_c_ends_a_reader_that_hangs_in_c():
    code = """
import ctypes, os, pathlib, signal
from concurrent.futures import ThreadPoolExecutor
from domino_pipe.ingest.formats.isolation import isolated, kept_readers

def hang(path):
    os.killpg(0, signal.SIGINT)
    ctypes.PyDLL(None).sleep(600)

signal.signal(signal.SIGINT, signal.default_int_handler)
with kept_readers(2), ThreadPoolExecutor(1) as threads:
    threads.submit(isolated, hang, pathlib.Path("a")).result()
"""
    job = subprocess.run([sys.executable, "-c", code], start_new_session=True, capture_output=True, timeout=100)
    assert job.returncode == -signal.SIGINT and job.stderr.rstrip().endswith(b"KeyboardInterrupt")
