import os
import re
import sys
import types

import pytest
import torch
from filelock import FileLock
from hypothesis import HealthCheck, settings

import domino_pipe as dp
from tests.cuda_stand_in.installing import pretend_four_gpus
from tests.helpers import DEMO_DATA, SMALL_POTENTIAL, TINY, TINY_DATA, TINY_STENCIL, command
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
    parser.addoption("--thorough", action="store_true", help="also run the long tests for which CI has no time")


def pytest_runtest_setup(item):
    if item.get_closest_marker("thorough") and not item.config.getoption("--thorough"):
        pytest.skip("it is long, and needs --thorough")


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """Gives a folder that `fill` has written. Only the first worker that asks fills it, so tests must not change it."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def folder_of(name, fill):
        folder, marker = root / name, root / f"{name}.filled"
        with FileLock(root / f"{name}.lock"):
            if not marker.exists():
                fill(folder)
                marker.touch()
        return folder

    return folder_of


@pytest.fixture(scope="session")
def store(shared):
    """The demo's real cases, prepared."""
    return shared("cases", lambda folder: command("prepare", DEMO_DATA, folder, "--config", "demo"))


@pytest.fixture(scope="session")
def trained(shared, store):
    """A brief run of the default network on `store`. Its grid is fine and it has members to pool, as users' runs do."""
    sizes = "data.flow_resolution=38", "model.members=2", "train.steps=100", "train.validations=2", "data.device=cpu"
    return shared("run", lambda folder: command("train", store, "--out", folder, "--config", "demo", *sizes))


@pytest.fixture(scope="session")
def scores(shared, trained, store):
    """What `evaluate` writes for `trained` on every case, with the exported fields."""
    words = "evaluate", trained, store, "--split", "all", "--export"
    return shared("scores", lambda folder: command(*words, "--out", folder))


@pytest.fixture(scope="session")
def stencil_run(shared, store):
    """A brief run of the network `stencil` on `store`."""
    sizes = "data.body_grid=[37,19,19]", "model.members=1", "train.steps=150", "train.validations=1", "data.device=cpu"
    words = "train", store, "--config", "demo", "model.name=stencil", *sizes
    return shared("stencil_run", lambda folder: command(*words, "--out", folder))


@pytest.fixture(scope="session")
def eggs(shared):
    return shared("eggs", lambda folder: write_cases(folder, **{f"run_{n}": egg_case(n) for n in range(33)}))


@pytest.fixture(scope="session")
def egg_run(shared, eggs):
    """A run of the default network on a coarse grid, on just enough shapes for intervals."""
    config = {
        "split": {"train": "run_{0..20}", "val": "run_{21..32}"},
        "data": {"curated": {}},
        "forces": {"area": 0.4},
    }
    settings = SMALL_POTENTIAL | {"train.steps": 150}
    return shared("egg_run", lambda folder: dp.train(eggs, folder, config, overrides=settings))


@pytest.fixture(scope="session")
def browser():
    from tests.reports.reading import chromium

    with chromium() as started:
        yield started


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
    """Trains a tiny default network, or the model that the overrides name, on the mixed cases."""

    def go(name, *overrides, status=0):
        is_other = any(re.match(r"model\.(name|factory)=(?!potential|null)", str(word)) for word in overrides)
        tiny = TINY_STENCIL if "model.name=stencil" in overrides else TINY_DATA if is_other else TINY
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
