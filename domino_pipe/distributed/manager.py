"""One manager per process: its rank, its device, and the few collectives that the commands need."""

from __future__ import annotations

import atexit
import contextlib
import json
import re
import sys
import threading
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from domino_pipe.distributed.launchers import detect_launch
from domino_pipe.errors import ConfigError, DataError, RankFailure

if TYPE_CHECKING:
    import torch

# Ranks meet on gloo before every NCCL call. A slow rank may take this long; a dead one breaks its connections.
_PATIENCE = timedelta(days=7)


class DistributedManager:
    """Every call returns the same manager. The process group forms at its first use, or is adopted if it exists."""

    _instance: ClassVar[DistributedManager | None] = None
    _lock: ClassVar[threading.Lock] = threading.Lock()
    _control: Any = None
    _world: Any = None
    _last_work: Any = None

    def __new__(cls) -> DistributedManager:
        with cls._lock:
            if cls._instance is None:
                cls._instance = super().__new__(cls)
            return cls._instance

    @property
    def rank(self) -> int:
        group = _formed_group()
        return group.get_rank() if group else detect_launch().rank

    @property
    def world_size(self) -> int:
        group = _formed_group()
        return group.get_world_size() if group else detect_launch().world_size

    @property
    def local_rank(self) -> int:
        return detect_launch().local_rank

    @property
    def device(self) -> torch.device:
        """This rank's GPU, or the CPU."""
        from domino_pipe.runtime.devices import resolve_device

        return resolve_device("auto")

    def wrap(self, model: torch.nn.Module, *, find_unused_parameters: bool = True) -> torch.nn.Module:
        """The model for data parallelism, on the device where it already is. One process gets it back as it is."""
        if self.world_size == 1:
            return model
        import torch

        device = next(model.parameters()).device
        self._form(device)
        on_gpu = device.type == "cuda"
        group = None
        # The world's group may have formed before anyone knew where the model would live.
        if on_gpu != ("nccl" in torch.distributed.get_backend()):
            group = torch.distributed.new_group(backend="nccl") if on_gpu else self._control
        return torch.nn.parallel.DistributedDataParallel(
            model,
            device_ids=[device.index] if on_gpu else None,
            process_group=group,
            find_unused_parameters=find_unused_parameters,
        )

    def _form(self, device: torch.device | None = None) -> None:
        """Forms or adopts the world's group, with a gloo group beside it for small values on the host."""
        if self.world_size == 1:
            return
        import torch
        import torch.distributed as dist

        from domino_pipe.distributed.rendezvous import meeting_store, probing_new_connections

        if torch.utils.data.get_worker_info() is not None:
            raise ConfigError("A DataLoader worker cannot join the process group. Call this from the main process.")
        if not dist.is_initialized():
            on_gpu = device is not None and device.type == "cuda"
            if on_gpu:
                torch.cuda.set_device(device)
            launch = detect_launch()
            store = meeting_store(launch)
            with probing_new_connections():
                dist.init_process_group(
                    "nccl" if on_gpu else "gloo", store=store, rank=launch.rank, world_size=launch.world_size
                )
            atexit.register(self._leave)
        if self._world is not dist.group.WORLD:
            with probing_new_connections():
                self._world, self._control = dist.group.WORLD, dist.new_group(backend="gloo", timeout=_PATIENCE)

    def _exchange(self, collective: Any, *tensors: Any) -> None:
        with peers_alive():
            # Kept, or gloo's thread frees it and waits for the GIL, which older torch holds while it ends the group.
            self._last_work = collective(*tensors, group=self._control, async_op=True)
            self._last_work.wait()

    def _leave(self) -> None:
        self._world = self._control = None
        if group := _formed_group():
            group.destroy_process_group()


def _formed_group() -> Any:
    """torch.distributed if a group exists. A process that has not imported torch has none."""
    module = sys.modules.get("torch.distributed")
    return module if module is not None and module.is_available() and module.is_initialized() else None


def join_ranks(device: torch.device | None = None) -> DistributedManager:
    """Forms the group now, before work of uneven length makes one rank late for it."""
    manager = DistributedManager()
    manager._form(device)
    return manager


def sum_over_ranks(values: list[float]) -> list[float]:
    manager = join_ranks()
    if manager.world_size == 1:
        return values
    import torch

    total = torch.tensor(values, dtype=torch.float64, device="cpu")
    manager._exchange(torch.distributed.all_reduce, total)
    return total.tolist()


def gather_from_ranks(value: Any) -> list[Any]:
    """Every rank's value, on every rank. Values travel as JSON, never as pickles."""
    manager = join_ranks()
    if manager.world_size == 1:
        return [value]
    import torch

    text = json.dumps(value).encode()
    lengths = sum_over_ranks([len(text) * (rank == manager.rank) for rank in range(manager.world_size)])
    mine = torch.frombuffer(bytearray(text.ljust(int(max(lengths)))), dtype=torch.uint8)
    everyone = [torch.empty_like(mine) for _ in lengths]
    manager._exchange(torch.distributed.all_gather, everyone, mine)
    return [json.loads(part.numpy().tobytes()) for part in everyone]


def raise_on_all_ranks(error: DataError | ConfigError | None) -> None:
    """A meeting point: if any rank brings an error, every rank raises it."""
    reports = gather_from_ranks(None if error is None else [isinstance(error, ConfigError), str(error)])
    if error is not None:
        raise error
    for rank, report in enumerate(reports):
        if report is not None:
            raise (ConfigError if report[0] else DataError)(f"{report[1]} (on rank {rank})")


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """All ranks leave this block together, and bad input on one of them stops all, with its cause."""
    try:
        yield
    except (DataError, ConfigError) as error:
        raise_on_all_ranks(error)
    else:
        raise_on_all_ranks(None)


@contextlib.contextmanager
def peers_alive() -> Iterator[None]:
    """Turns a broken connection into a RankFailure."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, RankFailure) or not re.search(r"gloo|NCCL|[Cc]onnection", str(error)):
            raise
        cause = re.sub(r"^\[.*?\] ", "", str(error).splitlines()[0]).partition(". ")[0]
        raise RankFailure(
            f"Another rank has died or cannot be reached ({cause}). See its output, then run the same command again "
            "to carry on."
        ) from None
