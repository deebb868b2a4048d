"""Names devices and selects them."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch

from domino_pipe.config.devices import device_name
from domino_pipe.errors import ConfigError
from domino_pipe.runtime.distributed.launchers import detect_launch

Device = str | torch.device


def resolve_device(device: Device = "auto") -> torch.device:
    """Turns a device's name into a device that exists here.

    Args:
        device: `"cpu"`, `"cuda:N"` or a `torch.device`; `"cuda"` for this rank's own GPU; or `"auto"` for that GPU if
            torch sees any, and else the CPU.

    Returns:
        The CPU, or a CUDA device with its index.

    Raises:
        ConfigError: It names no device, or a GPU that this process cannot see.
    """
    name = device_name(device)
    if name.startswith("cpu") or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise ConfigError(
            f"device: '{name}' was asked for, but torch {torch.__version__} sees no CUDA GPU. Use 'cpu', or install "
            "a CUDA build of torch and check `nvidia-smi`."
        )
    count = torch.cuda.device_count()
    index = int(name.partition(":")[2]) if ":" in name else _own_gpu(count)
    if index >= count:
        raise ConfigError(
            f"device: cuda:{index} is needed, but only {count} GPU(s) are visible. Start at most one rank per GPU, "
            "or check CUDA_VISIBLE_DEVICES."
        )
    return torch.device("cuda", index)


def to_device(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copies without waiting for the device."""
    tensor = torch.from_numpy(values)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def _own_gpu(visible: int) -> int:
    launch = detect_launch()
    if launch.launcher is None:
        return torch.cuda.current_device()
    # With --gpus-per-task, each rank sees only its own GPU, as number 0.
    return 0 if visible == 1 and launch.launcher != "torchrun" else launch.local_rank


@contextlib.contextmanager
def device_guard(device: Device) -> Iterator[torch.device]:
    """Makes a device current in this thread for a `with` block, then restores the former. The CPU changes nothing.

    Args:
        device: Anything that `resolve_device` takes.

    Yields:
        The resolved device.

    Raises:
        ConfigError: It names no device, or a GPU that this process cannot see.
    """
    device = resolve_device(device)
    # Restoring with set_device would open a context on the former GPU, which may be another rank's.
    with contextlib.nullcontext() if device.type == "cpu" else torch.cuda.device(device.index):
        yield device
