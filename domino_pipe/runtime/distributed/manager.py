"""One manager per process: its rank, its device, and the few collectives that the commands need."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import re
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, ClassVar

from domino_pipe.errors import ConfigError, DataError, RankFailure
from domino_pipe.runtime.distributed.launchers import detect_launch
from domino_pipe.runtime.waiting import announced_if_long

if TYPE_CHECKING:
    import torch

# Ranks synchronise on gloo before every NCCL call. A slow rank may take this long; a dead one breaks its connections.
_TIMEOUT = timedelta(days=7)
_TIMEOUT_AT_EXIT = timedelta(seconds=5)
_SILENT_SECONDS = 10.0  # before a rank says that it is waiting


class DistributedManager:
    """This process's place in a job of torchrun, mpirun or srun. Without a launcher it is rank 0 of 1.

    It takes no arguments, and every call returns the same manager. Reading its properties waits for no other rank.
    The process group forms at the first `wrap`, or is adopted if your script has made one.

    Raises:
        ConfigError: From any member, if a launcher's variable is no number or the rank does not fit the job's size.
    """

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
        """This process's number in the job, from 0."""
        group = formed_group()
        return group.get_rank() if group else detect_launch().rank

    @property
    def world_size(self) -> int:
        """How many processes the job has, on all nodes."""
        group = formed_group()
        return group.get_world_size() if group else detect_launch().world_size

    @property
    def local_rank(self) -> int:
        """This process's number on its own node, from 0."""
        return detect_launch().local_rank

    @property
    def device(self) -> torch.device:
        """This rank's GPU, or the CPU."""
        from domino_pipe.runtime.devices import resolve_device

        return resolve_device("auto")

    def wrap(self, model: torch.nn.Module, *, find_unused_parameters: bool = True) -> torch.nn.Module:
        """Prepares a model for data parallelism. Every rank must call this, and waits for the others.

        Args:
            model: A model that is already on its device, where it stays.
            find_unused_parameters: Whether a step may leave parameters without a gradient, as when a rank's cases lack
                a part.

        Returns:
            torch's `DistributedDataParallel` around the model, or the model itself in a single process.

        Raises:
            ConfigError: Two ranks have one GPU, rank 0's address is unknown, or a `DataLoader` worker called this.
            RuntimeError: The ranks cannot meet, or one has died.
        """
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
        with self._waiting():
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

        from domino_pipe.runtime.distributed.rendezvous import probing_new_connections, rendezvous_store

        if torch.utils.data.get_worker_info() is not None:
            raise ConfigError("A DataLoader worker cannot join the process group. Call this from the main process.")
        gpu = device if device is not None and device.type == "cuda" else None
        if not dist.is_initialized():
            if gpu:
                torch.cuda.set_device(gpu)
            launch = detect_launch()
            with self._waiting(f" to start. If {launch.launcher} started no others, unset its variables"):
                store = rendezvous_store(launch)
                with probing_new_connections():
                    backend = "nccl" if gpu else "gloo"
                    dist.init_process_group(backend, store=store, rank=launch.rank, world_size=launch.world_size)
            atexit.register(self._leave, os.getpid())
        if self._world is not dist.group.WORLD:
            with self._waiting(), probing_new_connections():
                self._world, self._control = dist.group.WORLD, dist.new_group(backend="gloo", timeout=_TIMEOUT)
        if gpu:
            _refuse_shared_gpus(gpu)

    def _waiting(self, detail: str = "") -> AbstractContextManager[None]:
        message = f"Rank {self.rank} of {self.world_size} is waiting for the other ranks{detail}."
        return announced_if_long(message, _SILENT_SECONDS)

    def _exchange(self, collective: Any, *tensors: Any) -> None:
        with self._waiting(), peers_alive():
            # Otherwise gloo's thread frees it and needs the GIL, which older torch holds while it ends the group.
            self._last_work = collective(*tensors, group=self._control, async_op=True)
            self._last_work.wait()

    def _leave(self, owner: int) -> None:
        """At exit. Destroying an NCCL group waits for the node's other ranks, so it is done only if all ranks exit."""
        from domino_pipe.runtime.distributed.rendezvous import all_are_leaving

        group = formed_group()
        if group is None or os.getpid() != owner:
            return
        if hasattr(sys, "last_value") and not hasattr(sys, "ps1"):  # an uncaught error, which Python has printed
            _exit_at_once()
        agreed = self._control is not None and all_are_leaving(self._control, _TIMEOUT_AT_EXIT)
        self._world = self._control = None
        if agreed:
            group.destroy_process_group()


def _exit_at_once() -> None:
    try:
        sys.stderr.flush()
        sys.stdout.flush()
    finally:
        os._exit(1)


def _refuse_shared_gpus(device: torch.device) -> None:
    """The ranks compare their GPUs' UUIDs, not their numbers: under `srun --gpus-per-task`, each has a cuda:0."""
    import torch

    gpus = gather_from_ranks([socket.gethostname(), str(torch.cuda.get_device_properties(device).uuid)])
    for rank, gpu in enumerate(gpus):
        if gpus.index(gpu) < rank:
            raise ConfigError(
                f"Ranks {gpus.index(gpu)} and {rank} have the same GPU of {gpu[0]}, which NCCL does not allow. Start "
                "one rank for each GPU, leave the device's number out, and check CUDA_VISIBLE_DEVICES."
            )


def formed_group() -> Any:
    """torch.distributed if a group exists. A process that has not imported torch has none."""
    module = sys.modules.get("torch.distributed")
    return module if module is not None and module.is_available() and module.is_initialized() else None


def join_ranks(device: torch.device | None = None) -> DistributedManager:
    """Forms the group now, before uneven work can make one rank late for the rendezvous."""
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
    lengths = [0.0] * manager.world_size
    lengths[manager.rank] = len(text)
    lengths = sum_over_ranks(lengths)
    mine = torch.frombuffer(bytearray(text.ljust(int(max(lengths)))), dtype=torch.uint8)
    everyone = [torch.empty_like(mine) for _ in lengths]
    manager._exchange(torch.distributed.all_gather, everyone, mine)
    return [json.loads(theirs.numpy().tobytes()) for theirs in everyone]


def raise_on_all_ranks(error: DataError | ConfigError | None) -> None:
    """A barrier at which, if any rank brings an error, every rank raises it."""
    reports = gather_from_ranks(None if error is None else [isinstance(error, ConfigError), str(error)])
    if error is not None:
        raise error
    for rank, report in enumerate(reports):
        if report is not None:
            kind = ConfigError if report[0] else DataError
            raise kind(f"{report[1]} (on rank {rank})")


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
    """Turns a broken connection, or any failure of NCCL, into a RankFailure that keeps its cause."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, RankFailure) or not re.search(r"gloo|NCCL|[Cc]onnection", str(error)):
            raise
        if "NCCL" in str(error):  # it fails for many reasons, and gives this one last, after "Last error:"
            raise RankFailure(
                f"NCCL failed: {' '.join(str(error).split())} See the other ranks' output too; NCCL_DEBUG=INFO says "
                "more. The same command carries on from the last checkpoint."
            ) from None
        cause = re.sub(r"^\[.*?\] ", "", str(error).splitlines()[0]).partition(". ")[0]
        raise RankFailure(
            f"Another rank has died or cannot be reached ({cause}). See its output, then run the same command again "
            "to carry on."
        ) from None
