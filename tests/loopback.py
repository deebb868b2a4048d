"""Fixtures: an S3 server on loopback, behind a proxy that makes faults."""

import pytest

from benchmarks.loopback import Proxy, s3_server, variables


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with (
        s3_server(tmp_path_factory.mktemp("served")) as port,
        Proxy(port) as proxy,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in variables(proxy.port).items():
            patch.setenv(name, value)
        yield proxy


@pytest.fixture
def proxy(server, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    yield server
    server.fault, server.delay = lambda _: None, 0.0
