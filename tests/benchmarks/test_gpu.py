"""The GPU check's own code."""

import sys

import pytest
import torch

from benchmarks import gpu as gpu_check
from tests.helpers import run


def test_the_gpu_benchmarks_run(gpu, tmp_path):
    with gpu.cupy.cuda.Device(int(gpu.name[-1])):
        rows = gpu_check.kernel_rows(gpu.name, 0.001) + gpu_check.batch_rows(gpu.name, 0.001, tmp_path)
    assert len(rows) == 10 and all(row[1].endswith("s") for row in rows)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_gpu_check_fails_without_a_gpu():
    assert "sees none" in run(sys.executable, "-m", "benchmarks.gpu", status=1)
