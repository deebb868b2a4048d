"""Compares a value between ranks without making any of them wait.

Each rank writes its value to the process group's store, and reads its neighbour's if that is there already. Of two
ranks that pass the same point of a program, the later one thus sees the earlier one's value.
"""

import contextlib
import json
import os
import threading
import time
from typing import Any

import torch.distributed as dist

from domino_pipe.runtime.distributed.manager import formed_group

_STARTED = time.time()  # torchrun's store outlives a restart, and with it the values of dead ranks
_moments: dict[str, list[int]] = {}  # by topic: the clock at its last value, and how many came before at that clock
_group_is_inherited = False


def collectives_so_far(rank: int, world_size: int) -> int | None:
    """The number of collectives so far, which serves as a clock that all ranks share.

    It is None unless this is the main thread of that rank, in a process group of that size.
    """
    is_main = threading.current_thread() is threading.main_thread()  # other threads keep no step with the collectives
    if world_size == 1 or _group_is_inherited or not is_main or not formed_group():
        return None
    if (dist.get_rank(), dist.get_world_size()) != (rank, world_size):
        return None
    world: Any = dist.group.WORLD
    with contextlib.suppress(RuntimeError):  # not every backend counts them
        return world._get_sequence_number_for_group()
    return None


def differing_rank(topic: str, clock: int, value: str) -> tuple[int, str] | None:
    """A rank that was at this point with another value, and that value. `clock` is `collectives_so_far`."""
    last_clock, earlier = _moments.get(topic, (None, 0))
    moment = _moments[topic] = [clock, earlier + 1 if clock == last_clock else 0]
    neighbour = (dist.get_rank() + 1) % dist.get_world_size()
    store, theirs = dist.distributed_c10d._get_default_store(), f"domino/{topic}/{neighbour}"
    with contextlib.suppress(RuntimeError):  # the rank that serves the store may have finished
        store.set(f"domino/{topic}/{dist.get_rank()}", json.dumps([time.time(), moment, value]))
        if store.check([theirs]):
            written, their_moment, their_value = json.loads(store.get(theirs))
            if written > _STARTED and their_moment == moment and their_value != value:
                return neighbour, their_value
    return None


def _after_fork() -> None:
    """A child must not talk on its parent's connection to the store."""
    global _group_is_inherited
    _group_is_inherited = formed_group() is not None


os.register_at_fork(after_in_child=_after_fork)
