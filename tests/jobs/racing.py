"""Runs two commands at once, and kills one of them at a random moment.

Each job is a fork of this process, which has done its imports and loaded its kernels, so every kill lands in real work.
"""

import contextlib
import itertools
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from typing import NamedTuple

import torch

from domino_pipe.cli import main

_LONGEST_JOB = 240  # seconds, after which a job is taken to hang


class Ending(NamedTuple):
    words: list
    status: int
    printed: str

    @property
    def is_done(self):
        return self.status == 0

    @property
    def is_refused(self):
        return self.status == 1 and "another job" in self.printed and "Traceback" not in self.printed

    @property
    def is_killed(self):
        return self.status == -signal.SIGKILL


class Job:
    """With `fatal_rename`, it is killed just before its rename of that number."""

    def __init__(self, words, fatal_rename=None):
        self._words, self._output = words, tempfile.TemporaryFile("w+", buffering=1)  # noqa: SIM115
        self._pid = os.fork()
        if self._pid == 0:
            self._run(fatal_rename)
        with contextlib.suppress(ProcessLookupError):
            os.setpgid(self._pid, self._pid)

    def _run(self, fatal_rename):
        def count_renames(event, _):
            if event == "os.rename" and next(renames) == fatal_rename:
                os.killpg(0, signal.SIGKILL)

        try:
            os.setpgid(0, 0)
            renames = itertools.count()
            if fatal_rename is not None:
                sys.addaudithook(count_renames)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_LONGEST_JOB)
            os.environ["DOMINO_PIPE_THREADS"] = "1"  # torch's pool of threads does not survive a fork
            torch.set_num_threads(1)
            sys.stdout = sys.stderr = self._output
            os._exit(main([str(word) for word in self._words]))
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(70)

    def kill(self):
        """With its children."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)

    def wait(self):
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        with self._output:
            self._output.seek(0)
            return Ending(self._words, status, self._output.read())


def finish(words):
    """Runs one job to its end, and gives the seconds that it took."""
    start, ending = time.monotonic(), Job(words).wait()
    assert ending.is_done, ending.printed
    return time.monotonic() - start


def race(first, second, seconds, seed, renames=0):
    """How the job that was left alone ended, and how the other did, which may have ended before its kill.

    `seconds` and `renames` are about what one job takes alone. A clock would hardly ever hit the moments between two
    renames, so half of the kills come at one of those.
    """
    chance = random.Random(seed)
    order, victim = chance.sample([first, second], 2), chance.randrange(2)
    fatal_rename = chance.randrange(renames) if renames and chance.random() < 0.5 else None
    jobs = []
    for place, words in enumerate(order):
        time.sleep(place * chance.choice([0, chance.uniform(0, seconds / 2)]))
        jobs.append(Job(words, fatal_rename if place == victim else None))
    if fatal_rename is None:
        time.sleep(chance.uniform(0, 1.2 * seconds))
        jobs[victim].kill()
    killed, spared = jobs[victim].wait(), jobs[1 - victim].wait()
    print(f"spared: {spared}\nkilled: {killed}")  # shown if the test fails
    return spared, killed
