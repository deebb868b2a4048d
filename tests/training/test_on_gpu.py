"""Training on a real GPU, under `make gpu-check`; and that command's own code, on the stand-in."""

import pytest

from domino_pipe.runs.journal import read_journal
from tests.helpers import command, metrics_of


@pytest.mark.parametrize(
    "setting", ["train.precision=fp32", "train.precision=bf16", "train.precision=fp16", "train.compile=true"]
)
def test_a_gpu_trains_and_scores_as_the_cpu_does(request, train, mixed, tmp_path, setting):
    if not request.config.getoption("--gpu"):
        pytest.skip("needs a real GPU; test_cuda_proofs.py covers the step under FakeTensorMode")
    train("cpu", "train.steps=5", "train.mirror=y")
    train("gpu", "train.steps=5", "train.mirror=y", "data.device=cuda", setting)
    on_cpu, on_gpu = ([record["loss"] for record in read_journal(tmp_path / name)] for name in ("cpu", "gpu"))
    assert on_gpu == pytest.approx(on_cpu, rel=0.05)
    for device in ("cpu", "cuda"):
        command("evaluate", tmp_path / "gpu", mixed, "--out", tmp_path / f"scores_{device}", f"data.device={device}")
    assert metrics_of(tmp_path / "scores_cuda")["velocity"] == pytest.approx(
        metrics_of(tmp_path / "scores_cpu")["velocity"], rel=1e-3
    )
