"""Reads this process's place in a job from the variables of torchrun, Open MPI, MPICH or SLURM."""

import contextlib
import functools
import os
import re
import zlib
from dataclasses import dataclass

from domino_pipe.errors import ConfigError


@dataclass(frozen=True)
class Launch:
    launcher: str | None = None
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_size: int = 1


def detect_launch() -> Launch:
    """torchrun comes first, since it often runs inside srun or mpirun."""
    env = os.environ
    # A script may export just these two from its launcher's own, and leave the local rank to the launcher.
    exported = ("RANK", "WORLD_SIZE") if "RANK" in env and "WORLD_SIZE" in env else None
    if exported and "LOCAL_RANK" in env:
        return _launch("torchrun", exported, "LOCAL_RANK", _number("LOCAL_WORLD_SIZE", 1))
    if "OMPI_COMM_WORLD_SIZE" in env:
        names = exported or ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE")
        return _launch("mpirun", names, "OMPI_COMM_WORLD_LOCAL_RANK", _number("OMPI_COMM_WORLD_LOCAL_SIZE", 1))
    if "MPI_LOCALRANKID" in env and "PMI_SIZE" in env:  # MPICH's and Intel's
        names = exported or ("PMI_RANK", "PMI_SIZE")
        return _launch("mpirun", names, "MPI_LOCALRANKID", _number("MPI_LOCALNRANKS", 1))
    if exported and "SLURM_LOCALID" not in env:
        return _launch("torchrun", exported, "LOCAL_RANK", _number("LOCAL_WORLD_SIZE", 1))
    if exported or _is_slurm_task():
        names = exported or ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")
        return _launch("srun", names, "SLURM_LOCALID", _slurm_tasks_here())
    return Launch()


def _is_slurm_task() -> bool:
    """A plain sbatch script has SLURM_NTASKS too, and the shell of `srun --pty` even a step. Neither has peers."""
    env = os.environ
    if "SLURM_STEP_NUM_TASKS" not in env or "SLURM_PROCID" not in env:
        return False
    # An srun that is typed into such a shell hands SLURM_PTY_PORT on to its own tasks.
    return "SLURM_PTY_PORT" not in env or _started_by_slurm_without_terminal()


@functools.cache
def _started_by_slurm_without_terminal() -> bool:
    import psutil

    task = psutil.Process()
    with contextlib.suppress(psutil.Error):
        for parent in task.parents():
            if parent.name() == "slurmstepd":
                return task.terminal() is None
            task = parent
    return False


def rendezvous_address(launch: Launch) -> tuple[str, int]:
    """Where rank 0 listens. MASTER_ADDR and MASTER_PORT win; otherwise both follow from the job."""
    env = os.environ
    host = env.get("MASTER_ADDR")
    if host is None and launch.local_size == launch.world_size:
        host = "127.0.0.1"
    nodes = env.get("SLURM_JOB_NODELIST")
    if launch.launcher != "mpirun":  # its step holds the helpers that it starts on the other nodes, and not rank 0's
        nodes = env.get("SLURM_STEP_NODELIST") or nodes
    if host is None and nodes:
        host = _first_host(nodes)
    if host is None:
        raise ConfigError(
            f"MASTER_ADDR is not set, and {launch.launcher} does not say where rank 0 runs. Export that node's "
            "name, as in `mpirun -x MASTER_ADDR=$(hostname) ...`."
        )
    identity = ("SLURM_JOB_ID", "SLURM_STEP_ID") if launch.launcher == "srun" else ("PMIX_NAMESPACE", "SLURM_JOB_ID")
    job = "/".join(env.get(name, "") for name in identity)
    if job == "/" and "PMI_SIZE" in env and launch.local_size == launch.world_size:
        job = str(os.getppid())  # MPICH names no job, but one proxy starts all the ranks of a machine
    return host, _number("MASTER_PORT", 20000 + zlib.crc32(job.encode()) % 10000)


def _launch(launcher: str, names: tuple[str, str], local_rank: str, local_size: int) -> Launch:
    rank, size = names
    launch = Launch(launcher, _number(rank, 0), _number(size, 1), _number(local_rank, 0), max(local_size, 1))
    if not 0 <= launch.rank < launch.world_size:
        raise ConfigError(
            f"{rank}={launch.rank} does not fit {size}={launch.world_size}. Unset both, or use a launcher."
        )
    return launch


def _number(name: str, default: int) -> int:
    try:
        return int(os.environ.get(name, default))
    except ValueError:
        raise ConfigError(f"{name}={os.environ[name]!r} is not a whole number. Correct it or unset it.") from None


def _slurm_tasks_here() -> int:
    """This node's entry of a list such as `4(x2),3`."""
    entries = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    per_node = [int(tasks) for tasks, repeats in entries for _ in range(int(repeats or 1))]
    node = _number("SLURM_NODEID", 0)
    return per_node[node] if node < len(per_node) else 1


def _first_host(nodes: str) -> str:
    """`gpu[03-05,09],login1` gives `gpu03`."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", nodes).split(",")[0]
