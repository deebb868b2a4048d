import sys
import time
import weakref

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.runtime import threads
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
