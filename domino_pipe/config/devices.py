"""The names of devices. The config checks them without importing torch."""

import re

from domino_pipe.errors import ConfigError


def device_name(device: object) -> str:
    """A device's name or a `torch.device`, as text. Whether this machine has that device is not checked."""
    if not re.fullmatch(r"auto|cpu(:0)?|cuda(:\d+)?", str(device)):
        raise ConfigError(f"device: {device!r} is no device. Give 'auto', 'cpu', 'cuda' or 'cuda:N'.")
    return str(device)
