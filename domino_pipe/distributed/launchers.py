"""Reads this process's place in a job from the variables of torchrun, Open MPI, MPICH or SLURM."""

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
    if "RANK" in env and "WORLD_SIZE" in env:
        return _launch("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", _number("LOCAL_WORLD_SIZE", 1))
    if "OMPI_COMM_WORLD_SIZE" in env:
        names = [f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK")]
        return _launch("mpirun", names[0], names[1], names[2], _number("OMPI_COMM_WORLD_LOCAL_SIZE", 1))
    if "MPI_LOCALRANKID" in env and "PMI_SIZE" in env:  # MPICH's and Intel's
        return _launch("mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", _number("MPI_LOCALNRANKS", 1))
    # A plain sbatch script has SLURM_NTASKS too, but no peers: only a step proves them.
    if "SLURM_STEP_NUM_TASKS" in env and "SLURM_PROCID" in env:
        return _launch("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", _slurm_tasks_here())
    return Launch()


def rendezvous_address(launch: Launch) -> tuple[str, int]:
    """Where rank 0 listens. MASTER_ADDR and MASTER_PORT win; otherwise both follow from the job."""
    env = os.environ
    host = env.get("MASTER_ADDR")
    if host is None and launch.local_size == launch.world_size:
        host = "127.0.0.1"
    nodes = env.get("SLURM_STEP_NODELIST") or env.get("SLURM_JOB_NODELIST")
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


def _launch(launcher: str, rank: str, size: str, local_rank: str, local_size: int) -> Launch:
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
