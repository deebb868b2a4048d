import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.runtime import progress, threads
from domino_pipe.runtime.waiting import announced_if_long
from tests.helpers import run


@pytest.mark.parametrize("device", [0, -1, True, None, "0", "gpu", "cuda:x"])
def test_what_is_no_device_is_refused(device):
    for call in (dp.resolve_device, lambda device: dp.DataConfig(device=device)):
        with pytest.raises(dp.ConfigError, match="no device"):
            call(device)


def test_a_missing_gpu_is_an_error_not_a_fallback(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert dp.resolve_device("auto") == dp.resolve_device(torch.device("cpu")) == torch.device("cpu")
    with pytest.raises(dp.ConfigError, match="no CUDA GPU"):
        dp.resolve_device("cuda")


def test_the_guard_restores_the_former_device_without_opening_it(four_gpus):
    with pytest.raises(KeyError), dp.device_guard("cuda:3"):
        with dp.device_guard("cpu"), dp.device_guard(torch.device("cuda:1")):
            assert torch.cuda.current_device() == 1
        raise KeyError
    assert torch.cuda.current_device() == 0 and four_gpus == {1, 3}


def test_line_profile_profiles_a_real_call(tmp_path):
    run(
        sys.executable,
        "-c",
        f"import os, domino_pipe as dp; os.chdir({str(tmp_path)!r}); dp.kernels.sample_indices(9, 3)",
        LINE_PROFILE=1,
    )
    assert "sample_indices" in (tmp_path / "profile_output.txt").read_text()


def test_nested_work_lets_go_of_its_arrays(monkeypatch):
    monkeypatch.setenv("DOMINO_PIPE_THREADS", "2")
    alive = []

    def outer(start, _):
        array = np.ones(8)
        reference = weakref.ref(array)
        threads.parallel_ranges(lambda a, b, own=array: time.sleep(0.001), 8, 1)
        del array
        alive.append(reference() is not None)

    threads.parallel_ranges(outer, 16, 1)
    assert len(alive) == 16 and not any(alive)


def test_only_a_long_wait_is_announced_and_only_once(caplog):
    def wait_long(_):
        with announced_if_long("long", 0.3):
            while not caplog.messages:
                time.sleep(0.05)
            time.sleep(0.7)

    with announced_if_long("short", 0.3):
        pass
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(wait_long, range(3)))
    assert caplog.messages == ["long"]


def test_a_log_file_gets_occasional_plain_lines_with_the_time_that_is_left(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr("rich.console.monotonic", lambda: now[0])
    with progress.Progress("train") as bar:
        for step in range(4, 9):  # a resumed run
            now[0] += 10
            bar.update(step / 8, f"step {step}")
    lines = ["train  62% step 5, 0:00:30 left", "train  88% step 7, 0:00:10 left", "train 100% step 8"]
    assert capsys.readouterr().err.splitlines() == lines
