from tests.loopback import proxy, server  # noqa: F401
