"""Runs each step in a process of its own, so that a crash or a hang costs that step alone.

Only the standard library is imported here: the other packages may still lie in wheels.
"""

import contextlib
import faulthandler
import json
import os
import pkgutil
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
_LOG_LINES = 30
_SECONDS_TO_DIE = 3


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
        orders = json.dumps([step.function, seconds, str(self.folder), self.scale, self.rehearsal])
        variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *self.import_path])}
        start = time.monotonic()
        with log.open("wb") as errors:
            process = subprocess.Popen(
                [sys.executable, "-m", __name__, orders],
                cwd=ROOT,
                env=variables,
                stdin=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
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


def _end_with_children(process: subprocess.Popen) -> None:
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
    os._exit(0)  # all is printed, and taking torch apart would cost each step another second
