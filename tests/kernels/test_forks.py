"""Kernels in a forked child."""

import sys

import pytest

from tests.helpers import run


@pytest.mark.skipif(sys.platform != "linux", reason="torch cannot be forked safely elsewhere")
def test_a_forked_child_gives_its_parents_results():
    output = run(sys.executable, "-u", "-W", "ignore", "-m", "tests.kernels.forking", DOMINO_PIPE_THREADS=2)
    lines = [line for line in output.splitlines() if not line.startswith("Compiling")]
    assert len(lines) == 4 and len(set(lines)) == 1 and lines[0].endswith("on 2 threads"), output
