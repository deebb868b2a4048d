"""What can be proven of the CUDA path with no GPU, beyond the parity tests."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import domino_pipe as dp
from domino_pipe.kernels.cuda import launch
from tests.helpers import ROOT, assert_same, run, small_config

SOURCES = sorted(Path(launch.__file__).parent.glob("*.cu"))
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="CUDA's compilers have no build for this system")


@on_linux
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_nvrtc_compiles_every_kernel(path, architecture):
    from cupy.cuda import nvrtc

    program = nvrtc.createProgram(path.read_text(), path.name, [], [])
    try:
        # CuPy adds the last two to ours.
        nvrtc.compileProgram(
            program, [f"-arch=sm_{architecture}", *launch.OPTIONS, "-ftz=true", "--device-as-default-execution-space"]
        )
        binary = nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)
    names = re.findall(r"__global__ void (\w+)", path.read_text())
    assert names and all(name.encode() in binary for name in names)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the CUDA toolkit; NVRTC compiles the same text above")
@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.name)
def test_plain_nvcc_compiles_each_file_alone(path, tmp_path):
    run("nvcc", "-cubin", "-arch=sm_90", path, "-o", tmp_path / "kernel.cubin")
    assert (tmp_path / "kernel.cubin").stat().st_size


@on_linux
@pytest.mark.thorough
def test_the_kernels_are_clean_under_address_sanitizer():
    libraries = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    tests = [ROOT / "tests/kernels/test_cuda_kernels.py", ROOT / "tests/data/sampling/test_gpu_placement.py"]
    output = run(
        sys.executable,
        "-m",
        "pytest",
        "-qs",
        "-p",
        "no:cacheprovider",
        *tests,
        LD_PRELOAD=" ".join(libraries),
        ASAN_OPTIONS="detect_leaks=0",
    )
    assert " passed" in output and "AddressSanitizer" not in output


def test_the_stand_in_is_strict(gpu):
    import numpy as np

    if gpu.is_real:
        pytest.skip("this checks the stand-in")
    cupy, array = gpu.cupy, gpu.cupy.arange(3)
    faults = [
        lambda: cupy.concatenate([array, np.arange(3)]),
        lambda: np.asarray(array),
        lambda: cupy.empty(3, device="cpu"),
        lambda: cupy.insert,
        lambda: bool(array.max()),
        lambda: array[array < 1],
    ]
    for fault in faults:
        with pytest.raises((TypeError, AttributeError, cupy.HiddenWait)):
            fault()
    with cupy.cuda.Device(1), pytest.raises(ValueError, match="device 0"):
        array.max()


def test_without_cupy_batches_are_moved_and_one_line_says_so(mixed, four_gpus, monkeypatch):
    expected, moves = dp.DoMINODataset(mixed, small_config())[0], []
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda self: self)
    empty, pinned = torch.empty, []
    monkeypatch.setattr(
        torch, "empty", lambda *given, pin_memory, **more: pinned.append(pin_memory) or empty(*given, **more)
    )
    monkeypatch.setattr(
        torch.Tensor, "to", lambda self, device, non_blocking: moves.append((str(device), non_blocking)) or self
    )
    with pytest.warns(UserWarning, match=r"domino-pipe\[cuda13\]") as warnings:
        data = dp.DoMINODataset(mixed, small_config(device="cuda:1"))
        samples = data[0], data[0]
    assert len(warnings) == 1 and set(moves) == {("cuda:1", True)} and set(pinned) == {True}
    with pytest.raises(dp.ConfigError, match="CuPy"):
        dp.kernels.sample_indices(5, 2, device="cuda")
    monkeypatch.undo()
    assert_same(samples[1], expected)


def test_importing_touches_neither_cupy_nor_vtk():
    code = (
        "import sys, domino_pipe as dp; [getattr(dp, name) for name in dp.__all__]; import "
        "domino_pipe.training.loop, torch"
    )
    check = (
        "; print([name for name in ('cupy', 'vtkmodules', 'line_profiler') if name in sys.modules], "
        "torch.cuda.is_initialized())"
    )
    assert run(sys.executable, "-c", code + check).strip() == "[] False"


@on_linux
def test_cupy_loads_with_a_home_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.delenv("CUPY_CACHE_DIR", raising=False)
    code = "from domino_pipe.kernels.cuda.launch import load_cupy; print(load_cupy().__name__)"
    assert run(sys.executable, "-c", code, HOME=tmp_path / "file", TMPDIR=tmp_path).strip() == "cupy"
    (folder,) = tmp_path.glob("domino_pipe-cupy-*")
    assert folder.stat().st_mode & 0o777 == 0o700
