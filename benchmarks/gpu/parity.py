"""The card's name, and the test suite's own CUDA tests on real CuPy."""

import os
import platform
import sys
from collections.abc import Iterator
from importlib.metadata import version

from benchmarks.gpu.runner import ROOT, Setting

_REHEARSED_TESTS = "tensors_stay or launcher or steady_sample"  # the test suite runs them all on the stand-in


def card(setting: Setting) -> Iterator[str]:
    if setting.rehearsal:
        yield "No card: a rehearsal on the CPU, with a stand-in for CuPy. It times nothing and proves nothing of a GPU."
        return
    import torch

    if not torch.cuda.is_available():
        raise SystemExit(f"The check needs a GPU, and torch {torch.__version__} sees none. --rehearse needs none.")
    properties = torch.cuda.get_device_properties(0)
    yield f"{properties.name}, {properties.total_memory / 2**30:.0f} GiB, beside {os.cpu_count()} cores"
    yield f"  Python {platform.python_version()}, torch {torch.__version__}, Numba {version('numba')}"
    if setting.scale != 1:
        yield f"  The timed data is at {setting.scale:g} of its size."


def kernels(setting: Setting) -> Iterator[str]:
    passed = _passed_tests("tests/kernels/test_cuda_kernels.py", setting)
    backend = "the stand-in" if setting.rehearsal else f"CuPy {sys.modules['cupy'].__version__}"
    yield f"  Kernels give the CPU's bits and brute force's answers: {passed} tests, on {backend}"


def batches(setting: Setting) -> Iterator[str]:
    passed = _passed_tests("tests/data/sampling/test_gpu_placement.py", setting)
    yield f"  Batches equal the CPU's, kept or streamed: {passed} tests"


def _passed_tests(file: str, setting: Setting) -> int:
    import pytest

    from domino_pipe.kernels.cuda.launch import load_cupy

    load_cupy()  # the tests import it plainly, which fails with a read-only home
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # a node's other plugins only cost time
    options = ["-q", "--tb=line", "--disable-warnings", "--capture=sys", "-p", "no:cacheprovider"]
    options += ["-p", "no:faulthandler", f"--basetemp={setting.folder / 'pytest'}"]  # the runner has its own handler
    options += ["-k", _REHEARSED_TESTS] if setting.rehearsal else ["--gpu"]
    tally = _Tally()
    if pytest.main([str(ROOT / file), *options], plugins=[tally]) or not tally.passed:
        raise SystemExit(f"{file} does not pass.")
    return tally.passed


class _Tally:
    passed = 0

    def pytest_runtest_logreport(self, report) -> None:
        self.passed += report.when == "call" and report.passed
