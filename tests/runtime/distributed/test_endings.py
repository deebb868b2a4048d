"""Two real ranks: a wait is announced, and the group is destroyed only when both have finished."""

import subprocess
import sys

import pytest

from tests.helpers import environment, free_port
from tests.runtime.distributed.test_ranks import outcomes


@pytest.mark.parametrize(("ending", "statuses"), [("agreed", [0, 0]), ("uncaught", [1, 1]), ("caught", [1, 3])])
def test_no_ending_leaves_a_rank_waiting(tmp_path, ending, statuses):
    job = {"WORLD_SIZE": 2, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    words = [sys.executable, "-m", "tests.runtime.distributed.ending", ending, tmp_path]
    tasks = [subprocess.Popen(words, env=environment(**job, RANK=n), stderr=subprocess.PIPE, text=True) for n in (0, 1)]
    outputs, found = zip(*outcomes(tasks), strict=True)
    assert list(found) == statuses, outputs
    assert "Rank 0 of 2 is waiting for the other ranks to start" in outputs[0]
    assert len(list(tmp_path.glob("destroyed*"))) == (2 if ending == "agreed" else 0)
    assert ("Another rank has died" in outputs[0]) == (ending != "agreed")
    assert ("KeyError: 'a bug'" in outputs[1]) == (ending == "uncaught")
