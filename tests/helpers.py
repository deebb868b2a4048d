"""What many tests need: small settings, commands, and comparisons."""

import contextlib
import csv
import io
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import yaml

import domino_pipe as dp
from domino_pipe.cli import main
from domino_pipe.data.dataset import Draw
from domino_pipe.data.keys import ALL_KEYS, GRAPH_KEYS
from tests.shapes import BOXES

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures"
DEMO_DATA = Path(dp.__file__).with_name("demo_data")
TINY_DATA = [
    "data.surface_points=64",
    "data.volume_points=64",
    "data.device=cpu",
    "data.accept=[undeclared_scaling]",  # the made-up curated cases are in the store's units
]
TINY = [  # of the default network
    *TINY_DATA,
    "data.flow_resolution=8",
    "model.members=2",
    "model.options.width=16",
    "model.options.depth=2",
    "model.options.tokens=4",
    "model.options.token_width=8",
    "model.options.probes=16",
]
TINY_STENCIL = [*TINY_DATA, "model.name=stencil", "data.body_grid=[13,7,7]", "model.width=16", "model.depth=2"]
TINY_OVERRIDES = {key: yaml.safe_load(value) for key, _, value in (word.partition("=") for word in TINY)}
SMALL_POTENTIAL = {
    "model.options.packed_flow": True,
    "data.flow_resolution": 8,
    "data.surface_points": 64,
    "data.volume_points": 16,
    "data.device": "cpu",
    "data.accept": ["undeclared_scaling"],
    "model.members": 3,
    "model.options": {"width": 16, "depth": 2, "tokens": 4, "token_width": 8, "probes": 16},
    "train.validations": 1,
}
KEYS_WITHOUT_A_GRAPH = [key for key in ALL_KEYS if not any(key in keys for keys in GRAPH_KEYS.values())]
MODULE = [sys.executable, "-m", "domino_pipe"]


def examples(in_ci):
    """How many random examples a test tries. DOMINO_PIPE_EXAMPLES asks for a longer search."""
    return int(os.environ.get("DOMINO_PIPE_EXAMPLES", in_ci))


def seeds(in_ci=1):
    return range(examples(in_ci))


def small_config(**changes):
    settings = {
        "grid": (8, 6, 5),
        "body_grid": (7, 7, 7),
        "flow_resolution": 8,
        "surface_points": 100,
        "volume_points": 120,
        "geometry_points": 50,
        "device": "cpu",
    }
    return dp.DataConfig(**(settings | BOXES | changes))


def draws(indices, epoch):
    return [Draw(index, epoch) for index in indices]


def with_random_inputs(network, sample):
    drawn, device = network.random_inputs(np.random.default_rng(0)), sample["case_index"].device
    return sample | {key: torch.from_numpy(values).to(device) for key, values in drawn.items()}


def files_in(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*") if path.is_file()}


def command(*words, status=0):
    """Runs a command in this process, and returns what it printed."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        found = main([str(word) for word in words])
    assert found == status, output.getvalue()
    return output.getvalue()


def warnings_in(output):
    """A command's warnings, without the one that every run on a few shapes draws."""
    return [line for line in output.splitlines() if "Warning" in line and "have no intervals" not in line]


def environment(**variables):
    return (
        os.environ
        | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
        | {name: str(value) for name, value in variables.items()}
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def run(*words, status=0, **variables):
    """Runs a program, and returns what it printed. `status=None` asks for any failure."""
    done = subprocess.run(
        [str(word) for word in words],
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=400,
    )
    assert done.returncode == status or (status is None and done.returncode), done.stdout
    return done.stdout


def torchrun(ranks=2):
    return [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        free_port(),
        "--nproc-per-node",
        ranks,
    ]


def copy_runs(target, *names):
    for name in names:
        shutil.copytree(DEMO_DATA / name, target / name)
    return target


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())


def assert_same(first, second, **tolerance):
    """Of two samples, batches or sets of weights: exactly, unless a tolerance is given."""
    assert first.keys() == second.keys()
    for key, value in first.items():
        if value is None or second[key] is None:
            assert value is second[key], key
        else:
            torch.testing.assert_close(
                value.cpu(),
                second[key].cpu(),
                **({"rtol": 0, "atol": 0} | tolerance),
                msg=lambda text, key=key: f"{key}: {text}",
            )


def weights_of(run_folder):
    return dp.load_checkpoint(run_folder)["model"]


def weights_with_effect(run_folder):
    """For runs that sum in another order. A softmax ignores a bias that all its entries share, so the gradient of
    such a bias is rounding error, which Adam scales up to a whole step."""
    before_a_softmax = ("gathering.bias", "mixing.bias", "offering.bias")
    return {name: weights for name, weights in weights_of(run_folder).items() if not name.endswith(before_a_softmax)}


def table_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))
