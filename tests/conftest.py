import os
import re
import sys
import types

import pytest
import torch
from hypothesis import HealthCheck, settings

import domino_pipe as dp
from tests.cuda_stand_in.installing import pretend_four_gpus
from tests.helpers import DEMO_DATA, SMALL_POTENTIAL, TINY, command
from tests.shapes import curated_case, egg_case, write_cases

settings.register_profile(
    "quick", max_examples=40, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
for variable in [name for name in os.environ if name.startswith("AWS_")]:  # no test may reach a real bucket
    del os.environ[variable]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the CUDA tests on a real GPU, instead of the stand-in")


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """The demo's real cases, prepared. Tests must not change it."""
    folder = tmp_path_factory.mktemp("real") / "cases"
    command("prepare", DEMO_DATA, folder, "--config", "demo")
    return folder


@pytest.fixture(scope="session")
def trained(store):
    """A briefly trained run of the network `stencil`. Tests must not change it."""
    settings = "model.name=stencil", "train.steps=250", "data.device=cpu"
    command("train", store, "--out", store.parent / "run", "--config", "demo", *settings)
    return store.parent / "run"


@pytest.fixture(scope="session")
def eggs(tmp_path_factory):
    return write_cases(tmp_path_factory.mktemp("eggs") / "cases", **{f"run_{n}": egg_case(n) for n in range(33)})


@pytest.fixture(scope="session")
def egg_run(eggs):
    """A run of the network `potential`, on just enough shapes for intervals. Tests must not change it."""
    config = {
        "split": {"train": "run_{0..20}", "val": "run_{21..32}"},
        "data": {"curated": {}},
        "forces": {"area": 0.4},
    }
    return dp.train(eggs, eggs.parent / "run", config, overrides=SMALL_POTENTIAL | {"train.steps": 150})


@pytest.fixture
def mixed(tmp_path):
    """Curated cases: combined, surface-only, volume-only, and one smaller than a sample."""
    return write_cases(
        tmp_path / "mixed",
        run_0=curated_case(0, speed=20),
        run_2=curated_case(1, volume=0, speed=25),
        run_3=curated_case(2, surface=0, speed=35),
        run_10=curated_case(3, surface=40, volume=60, speed=40),
        run_11=curated_case(4, speed=45),
    )


@pytest.fixture
def train(mixed, tmp_path):
    """Trains a tiny `stencil`, or the model that the overrides name, on the mixed cases."""

    def go(name, *overrides, status=0):
        is_other = any(re.match(r"model\.(name|factory)=(?!stencil|null)", str(word)) for word in overrides)
        tiny = [word for word in TINY if not (is_other and word.startswith("model."))]
        return command("train", mixed, "--out", tmp_path / name, *tiny, *overrides, status=status)

    return go


@pytest.fixture
def four_gpus(monkeypatch):
    """torch believes in four GPUs. Gives those that have a context: as in CUDA 12, selecting one opens it."""
    return pretend_four_gpus(monkeypatch)


@pytest.fixture
def gpu(request, monkeypatch):
    """CuPy and a device's name: real ones under --gpu, or else the stand-in, on a device other than the default."""
    if request.config.getoption("--gpu"):
        import cupy

        yield types.SimpleNamespace(cupy=cupy, name="cuda:0", is_real=True)
        return
    if sys.platform != "linux":
        pytest.skip("the stand-in checks calls against CuPy, which has no build for this system")
    from tests.cuda_stand_in import strict_cupy

    opened = request.getfixturevalue("four_gpus")
    monkeypatch.setitem(sys.modules, "cupy", strict_cupy)
    yield types.SimpleNamespace(cupy=strict_cupy, name="cuda:2", is_real=False, opened=opened)


@pytest.fixture(scope="session")
def scores(trained, store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("scores")
    command("evaluate", trained, store, "--out", folder, "--split", "all", "--export")
    return folder
