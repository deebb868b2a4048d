"""The GPU check's own code."""

import re
import sys
import time
import zipfile

import pytest
import torch

from benchmarks.gpu import __main__ as check
from benchmarks.gpu import predictions, timings, training, wheels
from benchmarks.gpu.runner import Runner, Setting, Step
from domino_pipe.kernels.cuda import launch
from domino_pipe.runtime.files import is_running
from tests.helpers import run
from tests.shapes import egg

NOT_ON_A_BARE_NODE = (
    "line_profiler",
    "matplotlib",
    "omegaconf",
    "plotly",
    "pyvista",
    "tensorboard",
    "trimesh",
    "vtk",
    "vtkmodules",
    "warp",
    "zarr",
)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in needs CuPy, which has no build here")


def step(name, seconds=100):
    return Step(name, f"tests.benchmarks.steps:{name}", seconds)


@on_linux
@pytest.mark.thorough
def test_the_rehearsal_passes_on_a_bare_node_and_gives_no_times(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({NOT_ON_A_BARE_NODE}))")
    assert "pyvista" in run(sys.executable, "-c", "import pyvista", status=1, PYTHONPATH=tmp_path)
    output = run(sys.executable, "-m", "benchmarks.gpu", "--rehearse", "--wheels", tmp_path, PYTHONPATH=tmp_path)
    assert output.startswith("No card") and output.endswith("15 of 15 steps passed in rehearsal.\n")
    assert output.count("equal to the CPU, not timed") == 16
    assert "`compare` was left out: its page needs plotly" in output
    assert not re.search(r"\d ms|\d%|a second|\bmet\b|MISSED|cuda", output)


@on_linux
@pytest.mark.parametrize(
    ("timing", "kernel"),
    [(timings.kernels, "permute"), (timings.distances, "signed_distance"), (timings.batches, "gather_columns")],
)
def test_a_wrong_result_gets_no_time(tmp_path, monkeypatch, timing, kernel):
    compiled = launch._compiled

    def one_thread_short(cupy, file, name):
        def call(grid, block, arguments):
            compiled(cupy, file, name)(grid, block, (arguments[0] - (name == kernel), *arguments[1:]))

        return call

    monkeypatch.setattr(launch, "_compiled", one_thread_short)
    with pytest.raises(AssertionError, match="not the CPU's result"):
        next(timing(Setting(tmp_path, check.REHEARSAL_SCALE, rehearsal=True)))


def test_compare_is_checked_where_its_page_can_be_drawn(egg_run, tmp_path):
    files = [tmp_path / f"egg_{seed}.stl" for seed in (24, 25)]
    for seed, path in enumerate(files, 24):
        vertices, faces = egg(seed)
        predictions.write_stl(path, vertices[faces])
    (line,) = predictions.table_gap(Setting(tmp_path, 1, rehearsal=True), "changes.csv", "compare", egg_run, *files)
    assert "`compare` of 1 shapes on cpu" in line and (tmp_path / "compare on cpu/report.html").exists()


def test_losses_that_differ_or_are_not_finite_fail():
    assert training.require_close([1.02, 2.0], [1.0, 2.0], 0.05, "losses") == pytest.approx(0.02)
    for found, expected in (([1.0, 2.2], [1.0, 2.0]), ([float("nan")], [float("nan")])):
        with pytest.raises(AssertionError, match="not the CPU's"):
            training.require_close(found, expected, 0.05, "losses")


def test_the_check_goes_on_past_a_failure_a_crash_and_a_hang(tmp_path, monkeypatch, capfd):
    with zipfile.ZipFile(tmp_path / "some-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("only_in_a_wheel.py", "WORD = 'from a wheel'")
        wheel.writestr("yaml.py", "raise ImportError")
    monkeypatch.setattr(check, "CARD", step("imports"))
    monkeypatch.setattr(check, "STEPS", [step("fails"), step("crashes"), step("hangs", 1), step("imports")])
    monkeypatch.setattr(sys, "argv", ["gpu", "--wheels", str(tmp_path)])
    assert check.main() == 1
    output = capfd.readouterr().out
    in_order = [
        "from a wheel, and the node's own",
        *("before the failure", "FAILED  fails", "| chatter", "| ValueError: a wrong result"),
        *("before the crash", "FAILED  crashes: crashed"),
        *("FAILED  hangs: stopped at its limit", "in hangs"),
        *("ok      imports", "1 of 4 steps passed", "Failed: fails; crashes; hangs."),
    ]
    assert re.search(".*".join(map(re.escape, in_order)), output, re.DOTALL), output
    assert not is_running(int(re.search(r"child (\d+)", output)[1]))


def test_a_failing_step_fails_the_rehearsal_too():
    code = (
        "import sys; from benchmarks.gpu import __main__ as check, runner; runner._SHARED_IMPORTS = (); "
        "check.STEPS = [runner.Step(name, f'tests.benchmarks.steps:{name}', 1) for name in ('fails', 'crashes')]; "
        "sys.exit(check.main())"
    )
    output = run(sys.executable, "-c", code, "--rehearse", "--wheels", "none", status=1)
    assert "| ValueError: a wrong result" in output and "crashes: crashed" in output and "0 of 2 steps" in output


def test_no_step_starts_after_the_deadline(tmp_path, capfd):
    assert not Runner(tmp_path, sys.path, deadline=time.monotonic()).passes(step("fails"))
    assert capfd.readouterr().out == "FAILED  fails: not run, since the time is spent\n"


def test_the_wheels_are_the_small_dependencies_and_replace_no_other_files(tmp_path):
    names = {re.split(r"[<>=]", line)[0] for line in wheels.requirements()}
    assert names >= {"pydantic", "google-crc32c", "pytest"} and not names & {"torch", "numba", *NOT_ON_A_BARE_NODE}
    (tmp_path / "mine.whl").touch()
    with pytest.raises(SystemExit, match="did not write"):
        wheels.gather(tmp_path, "3.12", "x86_64")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_the_check_fails_without_a_gpu(tmp_path):
    assert "sees none" in run(sys.executable, "-m", "benchmarks.gpu", "--wheels", tmp_path, status=1)
