"""An S3 server on this machine, and a proxy before it that adds delay or faults. The tests use them too."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_HOST = "127.0.0.1"
_METHODS = (b"GET /", b"PUT /", b"POST /", b"HEAD /", b"DELETE /")
KEY, SECRET = "dummy-key", "dummy-secret-0123456789"


def variables(port: int) -> dict[str, str]:
    return {
        "AWS_ENDPOINT_URL": f"http://{_HOST}:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextlib.contextmanager
def s3_server(folder: Path, weed: str | None = None) -> Iterator[int]:
    """The port of a server with the bucket `bucket`: SeaweedFS's program `weed`, or else moto, which checks no keys."""
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    port = _free_port()
    words = _weed(weed, folder, port) if weed else [sys.executable, "-m", "moto.server", "-H", _HOST, "-p", str(port)]
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            client = boto3.client("s3", "us-east-1", endpoint_url=f"http://{_HOST}:{port}", **keys)
            for _ in range(600):
                assert server.poll() is None, f"{words[0]} did not start"
                with contextlib.suppress(OSError, BotoCoreError, ClientError), socket.create_connection((_HOST, port)):
                    client.create_bucket(Bucket="bucket")
                    break
                time.sleep(0.1)
            yield port
        finally:
            server.kill()


def _weed(program: str, folder: Path, port: int) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    user = {"name": "user", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "keys.json").write_text(json.dumps({"identities": [user]}))
    options = {"dir": folder, "ip": _HOST, "ip.bind": _HOST, "master.telemetry": "false", "volume.max": 100}
    options |= {
        f"{role}.port{end}": _free_port() for role in ("master", "volume", "filer", "s3") for end in ("", ".grpc")
    }
    options |= {"s3.port": port, "s3.port.iceberg": 0, "s3.ip.bind": _HOST, "s3.config": folder / "keys.json"}
    return [program, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as probe:
        return probe.getsockname()[1]


class Proxy:
    """Passes bytes on unchanged, so signatures hold.

    Attributes:
        delay: The seconds that each request waits.
        fault: Takes a request's first line. Gives None; "drop", "stall" or "cut"; or an answer's status and text.
        requests: Their first lines.
    """

    def __init__(self, upstream: int, delay: float = 0.0) -> None:
        self._upstream, self.delay, self.requests = upstream, delay, []
        self.fault: Callable[[str], str | tuple[int, str] | None] = lambda _: None

    def __enter__(self) -> "Proxy":
        listener, started = socket.create_server((_HOST, 0), backlog=512), threading.Event()
        self.port = listener.getsockname()[1]

        async def serve() -> None:
            self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
            server = await asyncio.start_server(self._connect, sock=listener, limit=1 << 20, backlog=512)
            started.set()
            await self._closing.wait()
            server.close()

        self._thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
        self._thread.start()
        started.wait()
        return self

    def __exit__(self, *exception: object) -> None:
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    async def _connect(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies, server = await asyncio.open_connection(_HOST, self._upstream, limit=1 << 20)
        fault = None

        async def forth() -> None:
            nonlocal fault
            while data := await requests.read(1 << 20):
                if data.startswith(_METHODS):
                    self.requests.append(line := data.partition(b"\r")[0].decode())
                    fault = self.fault(line)
                    await asyncio.sleep(60 if fault == "stall" else self.delay)
                    if isinstance(fault, tuple):
                        head = f"HTTP/1.1 {fault[0]} No\r\nConnection: close\r\nContent-Length: {len(fault[1])}"
                        client.write(f"{head}\r\n\r\n{fault[1]}".encode())
                    if fault not in (None, "cut"):
                        return
                server.write(data)
                await server.drain()

        async def back() -> None:
            while data := await replies.read(1 << 20):
                is_cut = fault == "cut" and not data.endswith(b"\r\n\r\n")
                client.write(data[:-9] if is_cut else data)
                await client.drain()
                if is_cut:
                    return

        ways = [asyncio.create_task(way()) for way in (forth, back)]
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
        for way in ways:
            if not way.cancel() and not way.cancelled():
                way.exception()  # a connection that breaks is no news
        client.close()
        server.close()
