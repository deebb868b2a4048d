"""Real processes on gloo: launchers, equal results on any number of ranks, and failures."""

import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

import domino_pipe as dp
from domino_pipe.runs.journal import read_journal
from tests.helpers import (
    MODULE,
    TINY,
    assert_same,
    command,
    copy_runs,
    environment,
    free_port,
    metrics_of,
    run,
    torchrun,
    weights_with_effect,
)

SETTINGS = [*TINY, "train.batch_size=2", "split.val_share=0", "train.mirror=y"]


def srun_by_its_variables(*words):
    """Starts two tasks, and returns them."""
    step = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_TASKS_PER_NODE": 2, "MASTER_PORT": free_port()}
    return [
        subprocess.Popen(
            [*MODULE, *map(str, words)],
            env=environment(**step, SLURM_PROCID=rank, SLURM_LOCALID=rank),
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]


def outcomes(tasks):
    try:
        return [(task.communicate(timeout=300)[1], task.returncode) for task in tasks]
    finally:
        for task in tasks:
            task.kill()


def wait_for(path, task):
    while not path.exists():
        assert task.poll() is None
        time.sleep(0.02)


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun", "srun"])
def test_every_launcher_gives_what_one_process_gives(tmp_path, launcher):
    if launcher == "mpirun" and not shutil.which("mpirun"):
        pytest.skip("needs Open MPI")
    mpirun = ["mpirun", "--oversubscribe", *["--allow-run-as-root"] * (os.geteuid() == 0), "-n", 2, *MODULE]

    def two_ranks(*words):
        if launcher != "torchrun" and words[0] != "train":  # every command joins the ranks in the same way
            command(*words)
        elif launcher == "srun":
            assert [status for _, status in outcomes(srun_by_its_variables(*words))] == [0, 0]
        else:
            run(*(mpirun if launcher == "mpirun" else [*torchrun(), *MODULE[1:]]), *words)

    raw = copy_runs(tmp_path / "raw", "run_1", "run_2", "run_3", "run_9", "run_10", "run_41")
    for name, start in (("one", command), ("two", two_ranks)):
        store, out = tmp_path / name / "cases", tmp_path / name
        start("prepare", raw, store, "--config", "demo")
        # Three cases in batches of two: a rank lacks the volume, or the surface, or has no case at all.
        start(
            "train",
            store,
            "--out",
            out / "run",
            "--config",
            "demo",
            *SETTINGS,
            "train.steps=6",
            "train.validations=6",
            "split.val=[run_2,run_3,run_41]",
        )
        start("evaluate", out / "run", store, "--out", out, "--no-report")
    assert_same(weights_with_effect(tmp_path / "two/run"), weights_with_effect(tmp_path / "one/run"), atol=2e-5)
    for key in ("loss", "val_loss"):
        one, two = ([record[key] for record in read_journal(tmp_path / name / "run")] for name in ("one", "two"))
        assert two == pytest.approx(one, rel=1e-4)
    one, two = metrics_of(tmp_path / "one"), metrics_of(tmp_path / "two")
    assert list(two["cases"]) == ["run_2", "run_3", "run_41"] and two["velocity"] == pytest.approx(
        one["velocity"], rel=1e-4
    )


def test_a_signal_to_one_rank_saves_and_one_rank_carries_on(train, mixed, tmp_path):
    settings = [*SETTINGS, "train.steps=60", "train.learning_rate=1e-3"]
    tasks = srun_by_its_variables("train", mixed, "--out", tmp_path / "broken", *settings)
    wait_for(tmp_path / "broken/latest.pt", tasks[0])
    tasks[1].send_signal(signal.SIGUSR1)
    assert [status for _, status in outcomes(tasks)] == [128 + signal.SIGUSR1] * 2
    assert "Resuming" in train("broken", *settings, "train.micro_batch_size=1")
    train("unbroken", *settings)
    assert_same(weights_with_effect(tmp_path / "broken"), weights_with_effect(tmp_path / "unbroken"), atol=1e-4)


def test_a_dead_rank_ends_the_other_with_the_cause(mixed, tmp_path):
    tasks = srun_by_its_variables("train", mixed, "--out", tmp_path / "run", *SETTINGS, "train.checkpoint_seconds=0")
    wait_for(tmp_path / "run/latest.pt", tasks[0])
    tasks[1].send_signal(signal.SIGSTOP)  # a slow rank ends nothing
    time.sleep(1)
    assert tasks[0].poll() is None
    tasks[1].kill()
    output, status = outcomes(tasks)[0]
    assert status == 1 and "Another rank has died" in output and "Traceback" not in output


def test_a_bad_case_on_one_rank_ends_both_with_its_name(store, tmp_path):
    for name in ("run_1.zarr", "run_2.zarr"):
        shutil.copytree(store / name, tmp_path / "cases" / name)
    tasks = srun_by_its_variables(
        "train", tmp_path / "cases", "--out", tmp_path / "run", *SETTINGS, "train.checkpoint_seconds=0"
    )
    wait_for(tmp_path / "run/latest.pt", tasks[0])
    (tmp_path / "cases/run_2.zarr/volume_fields/c/0/0").write_bytes(b"")
    for output, status in outcomes(tasks):
        assert status == 1 and "run_2.zarr/volume_fields" in output and "Traceback" not in output


@pytest.mark.thorough
def test_torchrun_restarts_from_the_checkpoint(mixed, tmp_path):
    words = [
        *torchrun(),
        "--max-restarts",
        1,
        *MODULE[1:],
        "train",
        mixed,
        "--out",
        tmp_path / "run",
        *SETTINGS,
        "train.steps=100",
    ]
    job = subprocess.Popen(list(map(str, words)), env=environment(), stderr=subprocess.PIPE, text=True)
    wait_for(tmp_path / "run/latest.pt", job)
    psutil.Process(job.pid).children()[-1].kill()
    ((output, status),) = outcomes([job])
    assert status == 0 and "Resuming" in output and dp.load_checkpoint(tmp_path / "run")["step"] == 100


def test_ranks_save_and_end_when_torchrun_dies_of_a_signal(mixed, tmp_path):
    words = [*torchrun(), *MODULE[1:], "train", mixed, "--out", tmp_path / "run", *SETTINGS, "train.steps=100000"]
    job = subprocess.Popen(list(map(str, words)), env=environment(), stderr=subprocess.PIPE, text=True)
    wait_for(tmp_path / "run/split.json", job)
    job.send_signal(signal.SIGUSR1)
    ((output, _),) = outcomes([job])  # the pipe closes when the ranks have ended
    assert f"saved step {dp.load_checkpoint(tmp_path / 'run')['step']} " in output
    assert not list((tmp_path / "run").glob("*.lock"))


def test_kill_9_changes_no_result(tmp_path):
    assert run(sys.executable, "-m", "benchmarks.kills", "--rounds", 3, "--out", tmp_path).count("3 of 3 equal") == 3
