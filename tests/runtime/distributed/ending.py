"""A rank whose group ends as NCCL's does, by waiting for all. Rank 1 is late, then ends as the argument says."""

import sys
import time
from datetime import timedelta
from pathlib import Path

import torch

from domino_pipe.errors import log
from domino_pipe.runtime.distributed import manager

ending, folder = sys.argv[1], Path(sys.argv[2])
rank = manager.DistributedManager().rank


def await_file(name):
    while not (folder / name).exists():
        time.sleep(0.02)


def destroy(for_real=torch.distributed.destroy_process_group):
    (folder / f"destroyed by {rank}").touch()
    await_file(f"destroyed by {1 - rank}")
    for_real()


def announce(message):
    print(message, file=sys.stderr)
    (folder / f"announced by {rank}").touch()


torch.distributed.destroy_process_group = destroy
manager._SILENT_SECONDS, log.warning = 0, announce
manager._TIMEOUT_AT_EXIT = timedelta(seconds=100 if ending == "agreed" else 0.5)
if rank == 1:
    await_file("announced by 0")
manager.join_ranks()
if rank == 1 and ending == "uncaught":
    raise KeyError("a bug")
if rank == 1 and ending == "caught":
    sys.exit(3)
manager.sum_over_ranks([1.0])
