"""How ranks find each other, how they exit together, and how they notice that a machine has vanished."""

import contextlib
import itertools
import os
import socket
import time
import uuid
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from domino_pipe.errors import RankFailure
from domino_pipe.runtime.distributed.launchers import Launch, rendezvous_address
from domino_pipe.runtime.files import open_sockets

_TIMEOUT = timedelta(minutes=30)
_PROBES = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 9, "TCP_USER_TIMEOUT": 60_000}  # a minute in all


def rendezvous_store(launch: Launch) -> Any:
    """The key-value store that these ranks share, with nothing in it from an earlier attempt."""
    host, port = rendezvous_address(launch)
    agent_serves = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    try:
        serves = launch.rank == 0 and not agent_serves
        store = dist.TCPStore(host, port, launch.world_size, serves, _TIMEOUT, multi_tenant=True)
        attempt = attempt_name(store, launch) if agent_serves else ""
        return dist.PrefixStore(f"domino/{attempt}", store)
    except RuntimeError as error:  # a DistError in newer torch
        raise RankFailure(
            f"The {launch.world_size} ranks cannot meet at {host}:{port} ({str(error).splitlines()[0]}). Check that "
            "all of them started, or set MASTER_ADDR to rank 0's node and MASTER_PORT to a free port."
        ) from None


def attempt_name(store: Any, launch: Launch) -> str:
    """A new name that all living ranks agree on.

    torchrun's store outlives a restart, and with it the addresses of dead ranks. Its restart count cannot tell the
    attempts apart, since each node keeps its own. So each rank leaves a new token, and only trusts an answer to that.
    """
    token = uuid.uuid4().hex
    if launch.rank > 0:
        store.set(f"domino/token/{launch.rank}", token)
        name = store.get(f"domino/answer/{token}").decode()
        store.add(f"domino/agreed/{name}", 1)
        return name
    answered: set[bytes] = set()
    deadline = time.monotonic() + _TIMEOUT.total_seconds()
    while store.add(f"domino/agreed/{token}", 0) < launch.world_size - 1:
        tokens = store.multi_get([f"domino/token/{rank}" for rank in range(1, launch.world_size)])
        for other in set(tokens) - answered:
            store.set(f"domino/answer/{other.decode()}", token)
            answered.add(other)
        if time.monotonic() > deadline:
            raise dist.DistStoreError("some never came")
        time.sleep(0.02)
    return token


def all_are_leaving(group: Any, timeout: timedelta) -> bool:
    """Whether every rank of this gloo group calls this in time. If not, its connections close, which ends their waits.

    Ranks report to rank 0, which answers once all have. A collective could pair up with one that another rank is in.
    """
    token = torch.zeros(1, device="cpu")
    calls: tuple[Any, Any]
    if dist.get_rank() == 0:
        calls, peers = (dist.irecv, dist.isend), range(1, dist.get_world_size())
    else:
        calls, peers = (dist.isend, dist.irecv), range(1)
    try:
        for call, peer in itertools.product(calls, peers):
            work: Any = call(token, peer, group)
            work.wait(timeout)
    except RuntimeError:
        return False
    return True


@contextlib.contextmanager
def probing_new_connections() -> Iterator[None]:
    """Turns on TCP keep-alive probes for the connections that the block opens.

    A machine that loses power closes no socket, so gloo would wait out its whole timeout. Probes are answered by the
    other kernel, however slow or suspended its rank is.
    """
    older = open_sockets()
    yield
    for _, descriptor in open_sockets() - older:
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as connection:
            for name, value in _PROBES.items():
                if hasattr(socket, name):
                    connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
