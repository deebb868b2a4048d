"""Runs each step in a process of its own, so that a crash or a hang costs that step alone.

Only the standard library is imported at the top: the other packages may still lie in wheels.
"""

import contextlib
import faulthandler
import importlib
import json
import multiprocessing
import os
import pkgutil
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

ROOT = Path(__file__).resolve().parents[2]
_LOG_LINES = 30
_SECONDS_TO_DIE = 3
_SHARED_IMPORTS = ("torch._dynamo", "scipy.linalg", "scipy.stats", "domino_pipe.kernels", "benchmarks.gpu.training")


class Step(NamedTuple):
    title: str
    function: str  # "module:name" of a generator that takes a Setting, yields lines, and raises on a wrong result
    seconds: float


class Setting(NamedTuple):
    folder: Path  # shared by all steps
    scale: float
    rehearsal: bool


@dataclass
class Runner:
    folder: Path
    import_path: list[str]
    deadline: float  # by time.monotonic
    scale: float = 1.0
    rehearsal: bool = False

    def passes(self, step: Step) -> bool:
        """Runs the step. Its lines appear as they come, and then its outcome."""
        start = time.monotonic()
        left = self.deadline - start - 2 * _SECONDS_TO_DIE
        if left < 1:
            print(f"FAILED  {step.title}: not run, since the time is spent", flush=True)
            return False
        log = self.folder / "step.log"
        # The steps' own limits are meant for a GPU node.
        fault = self._fault(step, left if self.rehearsal else min(step.seconds, left), log)
        if fault is None:
            print(f"ok      {step.title} (the step took {time.monotonic() - start:.0f} s)", flush=True)
            return True
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-_LOG_LINES:])
        print(f"FAILED  {step.title}: {fault}\n{textwrap.indent(tail, '      | ')}", flush=True)
        if "ModuleNotFoundError" in tail:
            print("        A package is missing. See --gather, in docs/gpu.md.", flush=True)
        return False

    def _fault(self, step: Step, seconds: float, log: Path) -> str | None:
        orders = [step.function, seconds, str(self.folder), self.scale, self.rehearsal]
        start = time.monotonic()
        with log.open("wb") as errors:
            process = (_Fork if self.rehearsal else _new_python)(orders, [str(ROOT), *self.import_path], errors)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(seconds + _SECONDS_TO_DIE)
        finally:
            _end_with_children(process)
        if process.returncode == 0:
            return None
        if process.returncode is None or time.monotonic() - start >= seconds:
            return f"stopped at its limit of {seconds:.0f} s"
        if process.returncode < 0:
            return f"crashed ({signal.strsignal(-process.returncode)})"
        return f"ended with status {process.returncode}"


def _new_python(orders: list, import_path: list[str], errors: BinaryIO) -> subprocess.Popen:
    return subprocess.Popen(
        [sys.executable, "-m", __name__, json.dumps(orders)],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(import_path)},
        stdin=subprocess.DEVNULL,
        stderr=errors,
        start_new_session=True,
    )


class _Fork:
    """A rehearsal's process. It shares the imports, which are half of the time; CUDA would not survive that."""

    def __init__(self, orders: list, import_path: list[str], errors: BinaryIO) -> None:
        sys.path[:] = import_path
        for name in _SHARED_IMPORTS:
            with contextlib.suppress(ImportError):  # the step that needs it will say so
                importlib.import_module(name)
        self._process = multiprocessing.get_context("fork").Process(target=self._run, args=(orders, errors))
        self._process.start()
        self.pid, self.wait = self._process.pid, self._process.join

    @property
    def returncode(self) -> int | None:
        return self._process.exitcode

    @staticmethod
    def _run(orders: list, errors: BinaryIO) -> None:
        os.setsid()
        os.dup2(errors.fileno(), 2)
        _perform(*orders)


def _end_with_children(process: subprocess.Popen | _Fork) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):  # a process that is stuck in a driver cannot be killed
        process.wait(_SECONDS_TO_DIE)


def _perform(function: str, seconds: float, folder: str, scale: float, rehearsal: bool) -> None:
    """The step's own process. Its lines go to standard output, and all else that it prints to the log."""
    faulthandler.enable()
    faulthandler.dump_traceback_later(seconds, exit=True, file=os.dup(2))  # shows where it hangs
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    for line in pkgutil.resolve_name(function)(Setting(Path(folder), scale, rehearsal)):
        print(line, file=results, flush=True)


if __name__ == "__main__":
    _perform(*json.loads(sys.argv[1]))
