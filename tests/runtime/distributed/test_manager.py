"""Launchers' variables, and how ranks meet."""

import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

import domino_pipe as dp
from domino_pipe.errors import RankFailure
from domino_pipe.runtime.distributed import launchers
from domino_pipe.runtime.distributed import manager as managing
from domino_pipe.runtime.distributed.launchers import Launch, detect_launch, rendezvous_address
from domino_pipe.runtime.distributed.rendezvous import attempt_name, probing_new_connections, rendezvous_store
from domino_pipe.runtime.threads import thread_count

TORCHRUN = {"RANK": "6", "WORLD_SIZE": "8", "LOCAL_RANK": "2", "LOCAL_WORLD_SIZE": "4"}


MPIRUN = {
    f"OMPI_COMM_WORLD_{name}": value
    for name, value in {"RANK": "6", "SIZE": "8", "LOCAL_RANK": "2", "LOCAL_SIZE": "4"}.items()
}


SRUN = {
    "SLURM_PROCID": "6",
    "SLURM_STEP_NUM_TASKS": "8",
    "SLURM_LOCALID": "2",
    "SLURM_NODEID": "1",
    "SLURM_STEP_TASKS_PER_NODE": "4(x2)",
}


MPICH = {"PMI_RANK": "6", "PMI_SIZE": "8", "MPI_LOCALRANKID": "2", "MPI_LOCALNRANKS": "4"}


OUTER_STEP = SRUN | {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0"}


EXPORTED = {"RANK": "6", "WORLD_SIZE": "8"}


@pytest.mark.parametrize(
    "variables",
    [
        TORCHRUN,
        MPIRUN,
        SRUN,
        OUTER_STEP | TORCHRUN,
        OUTER_STEP | MPICH,
        SRUN | EXPORTED,
        OUTER_STEP | MPIRUN | EXPORTED,
    ],
)
def test_each_rank_gets_its_own_gpu_and_share_of_the_cores(four_gpus, monkeypatch, variables):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr("domino_pipe.runtime.threads._container_cores", lambda: 99)
    with mock.patch.dict(os.environ, variables, clear=True):
        manager = dp.DistributedManager()
        assert (manager.rank, manager.world_size, manager.local_rank, thread_count()) == (6, 8, 2, 4)
        assert manager.device == dp.resolve_device("cuda") == torch.device("cuda:2")
        with pytest.raises(dp.ConfigError, match="only 4"):
            dp.resolve_device("cuda:4")
    assert not torch.distributed.is_initialized()


def test_a_plain_sbatch_script_is_one_process():
    model = torch.nn.Linear(1, 1)
    with mock.patch.dict(os.environ, {"SLURM_NTASKS": "8", "SLURM_PROCID": "0", "SLURM_JOB_ID": "5"}):
        assert detect_launch() == Launch()
        assert dp.DistributedManager() is dp.DistributedManager() and dp.DistributedManager().wrap(model) is model


def test_slurm_ranks_agree_on_where_to_meet():
    with mock.patch.dict(
        os.environ, SRUN | {"SLURM_STEP_NODELIST": "gpu[03-04,09],login", "SLURM_JOB_ID": "5"}, clear=True
    ):
        assert rendezvous_address(detect_launch())[0] == "gpu03"
    with mock.patch.dict(os.environ, MPIRUN, clear=True), pytest.raises(dp.ConfigError, match="MASTER_ADDR"):
        rendezvous_address(detect_launch())


def test_each_restart_gets_a_name_of_its_own_in_a_store_that_outlives_it():
    server, names = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True), []

    def join(rank, late):
        time.sleep(0.1 * (rank == late))
        store = torch.distributed.TCPStore("127.0.0.1", server.port)
        return attempt_name(store, Launch("torchrun", rank, 3))

    for late in (0, 2, 0):
        with ThreadPoolExecutor(3) as pool:
            (name,) = set(pool.map(join, range(3), [late] * 3))
        names.append(name)
    assert len(set(names)) == 3


def test_only_the_groups_own_connections_are_probed():
    with socket.socket() as older:
        with probing_new_connections():
            newer = socket.socket()
        with newer:
            probed = [bool(item.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)) for item in (older, newer)]
    assert probed == [False, True]


def test_a_port_in_use_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(taken.getsockname()[1])}
        with mock.patch.dict(os.environ, address), pytest.raises(RankFailure, match="MASTER_PORT to a free port"):
            rendezvous_store(Launch("srun", 0, 2))


@pytest.mark.parametrize(("device", "backend", "ids"), [("cuda:2", "nccl", [2]), ("cpu", "gloo", None)])
def test_wrapping_follows_the_models_device(four_gpus, monkeypatch, device, backend, ids):
    model = mock.Mock(parameters=lambda: iter([mock.Mock(device=torch.device(device))]))
    monkeypatch.setattr(dp.DistributedManager, "_instance", None)
    stand_ins = dict.fromkeys(("TCPStore", "PrefixStore", "init_process_group", "new_group"), mock.DEFAULT)
    with (
        mock.patch.dict(os.environ, TORCHRUN | {"MASTER_ADDR": "127.0.0.1"}),
        mock.patch.multiple(torch.distributed, get_backend=lambda: backend, **stand_ins) as calls,
        mock.patch.object(managing, "_refuse_shared_gpus") as refusal,
        mock.patch("atexit.register"),
        mock.patch("torch.nn.parallel.DistributedDataParallel") as wrapper,
    ):
        dp.DistributedManager().wrap(model)
    assert calls["init_process_group"].call_args.args == (backend,)
    assert wrapper.call_args.kwargs["device_ids"] == ids and four_gpus == set(ids or [])
    assert refusal.called == bool(ids)


@pytest.mark.parametrize(
    ("ancestors", "terminal", "size"),
    [
        ([], None, 1),
        (["bash", "slurmstepd"], "/dev/pts/0", 1),
        (["slurmstepd"], None, 8),
        (["sh", "slurmstepd"], None, 8),
    ],
)
def test_an_interactive_shell_is_one_process_but_an_srun_typed_into_it_is_not(monkeypatch, ancestors, terminal, size):
    parents = [mock.Mock(**{"name.return_value": name, "terminal.return_value": terminal}) for name in ancestors]
    monkeypatch.setattr("psutil.Process", lambda: mock.Mock(parents=lambda: parents, terminal=lambda: terminal))
    uncached = launchers._started_by_slurm_without_terminal.__wrapped__
    monkeypatch.setattr(launchers, "_started_by_slurm_without_terminal", uncached)
    shell = SRUN | {"SLURM_PROCID": "0", "SLURM_PTY_PORT": "40000"}
    with mock.patch.dict(os.environ, shell, clear=True):
        assert dp.DistributedManager().world_size == size
    with mock.patch.dict(os.environ, shell | TORCHRUN, clear=True):
        assert detect_launch() == Launch("torchrun", 6, 8, 2, 4)


def test_mpirun_in_a_slurm_job_meets_on_the_jobs_first_node():
    for step in ({}, {"SLURM_STEP_NODELIST": "gpu04"}):
        with mock.patch.dict(os.environ, MPIRUN | step | {"SLURM_JOB_NODELIST": "gpu[03-04]"}, clear=True):
            assert rendezvous_address(detect_launch())[0] == "gpu03"


@pytest.mark.parametrize(
    ("variables", "threads"), [(SRUN, 8), (MPIRUN, 8), (OUTER_STEP | TORCHRUN, 2), (TORCHRUN, 16), ({}, 8)]
)
def test_a_slurm_task_takes_no_more_cores_than_it_was_given(monkeypatch, variables, threads):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("domino_pipe.runtime.threads._container_cores", lambda: 99)
    with mock.patch.dict(os.environ, variables | {"SLURM_CPUS_PER_TASK": "8"}, clear=True):
        assert thread_count() == threads


def test_a_task_that_sees_only_its_own_gpu_takes_that(four_gpus, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for variables in (SRUN, SRUN | EXPORTED):
        with mock.patch.dict(os.environ, variables, clear=True):
            assert dp.resolve_device("cuda") == torch.device("cuda:0")


def test_two_ranks_on_one_gpu_are_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: mock.Mock(uuid="mine"))
    monkeypatch.setattr(managing, "gather_from_ranks", lambda mine: [[mine[0], "other"], mine, ["elsewhere", "mine"]])
    managing._refuse_shared_gpus(torch.device("cuda:0"))
    monkeypatch.setattr(managing, "gather_from_ranks", lambda mine: [[mine[0], "other"], mine, mine])
    with pytest.raises(dp.ConfigError, match="Ranks 1 and 2 have the same GPU"):
        managing._refuse_shared_gpus(torch.device("cuda:0"))


def test_an_nccl_error_keeps_its_cause_and_blames_no_dead_rank():
    text = "NCCL error in: NCCLUtils.cpp:94, unhandled system error\nLast error:\nNo space left in /dev/shm"
    with pytest.raises(RankFailure, match="Last error: No space left in /dev/shm") as caught, managing.peers_alive():
        raise RuntimeError(text)
    assert "died" not in str(caught.value)
