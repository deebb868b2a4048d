"""Serves an object from a new Python process, for a forked process in which the object's library cannot work.

A pool cannot do this. Its forked workers would inherit the broken library, and spawned ones would run the user's script
again.
"""

import os
import pkgutil
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.managers import BaseManager
from typing import Any

_relays: list[subprocess.Popen[bytes]] = []  # each ends when its input closes, with this process


class _Manager(BaseManager):
    pass


def relayed(maker: Callable[..., Any], *arguments: Any) -> Any:
    """A proxy for `maker(*arguments)`, whose public methods any thread may call."""
    name, key = f"{maker.__module__}:{maker.__qualname__}", os.urandom(32)
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    relay = subprocess.Popen(
        [sys.executable, "-m", __name__, name],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        env=variables,
        start_new_session=True,  # Ctrl-C is for this process to handle
    )
    assert relay.stdin and relay.stdout
    _relays.append(relay)
    relay.stdin.write(key)
    _Manager.register("made")
    manager: Any = _Manager(os.fsdecode(relay.stdout.read()), key)
    manager.connect()
    return manager.made(*arguments)


def _serve(name: str) -> None:
    _Manager.register("made", pkgutil.resolve_name(name))
    server = _Manager(authkey=sys.stdin.buffer.read(32)).get_server()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.write(1, os.fsencode(str(server.address)))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.stdin.buffer.read()


if __name__ == "__main__":
    _serve(sys.argv[1])
