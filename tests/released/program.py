"""A user's program, written against release dddf4b0. It uses every public name, command, flag and config key.

Never edit this to make a test pass, but for an upgrade step of CHANGELOG.md. That release recorded the fixture with
`python -m tests.released.program tests/fixtures/dddf4b0`.
"""

import csv
import dataclasses
import json
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyvista as pv
import torch

import domino_pipe as dp
from domino_pipe.cli import main

RAW = Path(dp.__file__).with_name("demo_data")
EVERY_KEY = Path(__file__).with_name("every_key.yaml")
CURATED = Path(__file__).parents[1] / "fixtures/physicsnemo/cases"
CASES = ("run_1", "run_10", "run_41")
OWN_MODEL = "tests.released.program:Autoencoder"
STL = RAW / "run_42/ahmed_42.stl"


class Autoencoder(torch.nn.Module):
    """`encode` and `decode` are this model's own business."""

    def __init__(self, surface_channels, volume_channels, condition_count, data, normalization, hidden=4):
        super().__init__()
        assert condition_count == 2 and data.surface_neighbors == 3 and normalization.surface_box
        self.encode = torch.nn.Linear(3, hidden)
        self.decode = torch.nn.Linear(hidden, surface_channels + volume_channels)
        self.split = surface_channels

    def forward(self, batch):
        context = batch["sdf_grid"].mean((1, 2, 3)) + batch["geometry_coordinates"].mean((1, 2))
        volume, surface = (
            None if points is None else self.decode(self.encode(points).tanh()) + context[:, None, None]
            for points in (batch["volume_mesh_centers"], batch["surface_mesh_centers"])
        )
        return (
            None if volume is None else volume[..., self.split :],
            None if surface is None else surface[..., : self.split],
        )


def command(*words):
    assert main([str(word) for word in words]) == 0, words


def copy_raw(work):
    for name in CASES:
        shutil.copytree(RAW / name, work / "raw" / name, dirs_exist_ok=True)
    return work / "raw"


def numbers(value, key=""):
    """Every number in nested results, by its path."""
    if isinstance(value, dict):
        return {path: found for name, item in value.items() for path, found in numbers(item, f"{key}/{name}").items()}
    if value is None or isinstance(value, str) or key.endswith("warnings"):
        return {}
    return {key: np.asarray(value)}


def forces_in(folder):
    rows = csv.DictReader((folder / "forces.csv").read_text().splitlines())
    names = ("drag", "side_force", "lift", "pitch_moment", "cd", "cl", "reference_area", "inlet_velocity")
    return {row["case"]: {name: float(row[name]) for name in names} for row in rows}


def batches(kept, work):
    config = dp.DataConfig(grid=(6, 5, 4), surface_points=48, volume_points=40, geometry_points=16, device="cpu")
    config = pickle.loads(pickle.dumps(dataclasses.replace(config, body_grid=(7, 7, 7), cache_dir=work / "cache")))
    data = dp.DoMINODataset(kept / "cases", config, cases=["run_1", "run_10"])
    data.fill_cache()
    data.set_epoch(3)
    other = dp.DoMINODataset(kept / "cases", config, ["run_41"], normalization=data.normalization.to_dict())
    loader = dp.Loader(data, batch_size=2, shuffle=True, prefetch=1)
    loader.load_state_dict(loader.state_dict())
    plain = dataclasses.replace(config, mode="surface", scaling="min_max", surface_sampling="uniform", seed=4)
    declared = {"pressure_units": "pascal", "inlet_velocity": 35, "scaled_by_velocity": 30, "shear_on": "wall"}
    curated = dataclasses.replace(config, normals="as_stored", curated=declared)
    assert (data.names, len(data), len(loader), data.device.type) == (["run_1", "run_10"], 2, 1, "cpu")
    return {
        "sample": data.sample(0, epoch=2),
        "collated": dp.collate([data[0], data[1]]),
        "validation": other[0],
        "loaded": next(iter(loader)),
        "surface": dp.DoMINODataset(kept / "cases", plain)[2],
        "curated": dp.DoMINODataset(CURATED, curated)[0],
        "unscaled": data.normalization.unscale("surface_fields", data[0]["surface_fields"]),
        "scaled": data.normalization.scale("volume_mesh_centers", np.float32([[0, 0, 0.1]])),
        "statistics": data.normalization.to_dict()["statistics"],
    }


def kernels(kept, work):
    mesh, k = pv.read(STL), dp.kernels
    points, weights = np.float32([[-0.5, 0, 0.2], [0.3, 0.1, 0.1]]), np.arange(50.0)
    padded, mask = k.pad(points, 4, value=7)
    return {
        "uniform": k.sample_indices(50, 5, seed=1, device="cpu"),
        "weighted": k.sample_indices(50, 5, 1, weights=weights),
        "kept table": k.sample_indices(50, 5, 1, weights=k.WeightTable(weights)),
        "shuffled": k.shuffle(torch.arange(9), seed=2)[0],
        "padded": padded,
        "unpadded": k.unpad(padded, mask),
        "distance": k.signed_distance(mesh.points, mesh.regular_faces, points)[0],
        "nearest": k.nearest(mesh.points, points, k=3)[1],
    }


def runtime(kept, work):
    manager, model = dp.DistributedManager(), torch.nn.Linear(1, 1)
    with dp.device_guard("cpu") as device:
        assert device == dp.resolve_device("cpu") and isinstance(manager.device, torch.device)
    assert manager.wrap(model, find_unused_parameters=False) is model and dp.__version__
    refused = 0
    for error, call in ((dp.ConfigError, lambda: dp.DataConfig(mode="no")), (dp.DataError, lambda: dp.collate([]))):
        try:
            call()
        except error as caught:
            refused += isinstance(caught, ValueError)
    return {"place": [manager.rank, manager.world_size, manager.local_rank], "refused": refused}


def scores(kept, work):
    found = {}
    flags = ["--split", "all", "--checkpoint", "best", "--volume-points", 900, "--chunk-size", 777, "--export"]
    for run, words in (("run", flags), ("own_run", ["--model", OWN_MODEL, "--no-report"])):
        settings = ["data.device=cpu", f"data.cache_dir={work / 'cache'}"]
        command("evaluate", kept / run, kept / "cases", "--out", work / run, *words, *settings)
        found[run] = json.loads((work / run / "metrics.json").read_text())
    assert (work / "run/report.html").exists() and (work / "run/cases.csv").exists()
    exported = pv.read(work / "run/fields/run_41_surface.vtp")
    return found | {name: exported[name][::300] for name in ("pMean_predicted", "pMean_true", "pMean_error")}


def predictions(kept, work):
    mesh, speed = pv.read(STL), "inlet_velocity=40"
    meshes = [RAW / "run_42/boundary_42.vtp", RAW / "run_42/volume_42.vtu"]
    command("predict", kept / "run", STL, "--out", work / "a", "--device", "cpu", "--chunk-size", 999, speed)
    command("predict", kept / "run", *meshes, "--out", work / "b", "--geometry", STL, "--checkpoint", "best", speed)
    command("predict", kept / "own_run", STL, "--out", work / "c", "--only", "surface", "--model", OWN_MODEL, speed)
    predictor = dp.Predictor(kept / "run", device="cpu", checkpoint="latest", chunk_size=4096)
    result = predictor(mesh.points, mesh.regular_faces, {"inlet_velocity": 40}, points=[(0.3, 0, 0.2), (9, 0, 0)])
    result["surface"] = {name: values[::200] for name, values in result["surface"].items()}
    own = dp.Predictor(kept / "own_run", "cpu", model=Autoencoder)
    assert predictor.parts == ("surface", "volume") and isinstance(result["warnings"], list)
    return {
        "forces": {name: forces_in(work / name) for name in "abc"},
        "on the grid": pv.read(work / "a/ahmed_42_volume.vtu")["UMean"][::2000],
        "on the mesh": pv.read(work / "b/volume_42_volume.vtu")["pMean"][::200],
        "predictor": result,
        "own": own(mesh.points, mesh.regular_faces, [40, 1], parts="surface")["cd"],
    }


def resumed(kept, work):
    cache = f"data.cache_dir={work / 'cache'}"
    found = {}
    for run, words in (("half_run", []), ("own_run", ["--config", kept / "own_run/config.yaml", "train.steps=8"])):
        shutil.copytree(kept / run, work / run)
        command("train", kept / "cases", "--out", work / run, *words, cache, "data.device=cpu")
        state = dp.load_checkpoint(work / run, device="cpu")
        assert state.keys() >= {"format_version", "config", "split", "normalization", "training_set", "fingerprints"}
        assert state.keys() >= {"optimizers", "scaler", "loader", "position"}
        found[run] = {"step": state["step"], "model": state["model"]}
    return found


def from_raw_files(kept, work):
    """The finished cases of the old store are skipped, and a new store trains to the same losses."""
    raw = copy_raw(work)
    assert dp.prepare(raw, shutil.copytree(kept / "cases", work / "old"), config=EVERY_KEY) == list(CASES)
    command("prepare", raw, work / "cases", "--config", EVERY_KEY, "raw.workers=1")
    command("cache", work / "cases", "--config", EVERY_KEY)
    command("train", work / "cases", "--out", work / "run", "--config", EVERY_KEY, "train.steps=4")
    tuning = [f"train.init_from={kept / 'run'}", "train.steps=1", "split.train=[run_1]", "data.device=cpu"]
    command("train", work / "cases", "--out", work / "tuned", *tuning)
    for path in (raw, work / "cases", work / "run"):
        command("inspect", path, "--config", EVERY_KEY)
    small = ["model.name=stencil", "data.body_grid=[7,7,7]", "data.device=cpu"]
    command("demo", "--out", work / "demo", "train.steps=1", *small)
    found = {}
    for run in ("run", "tuned"):
        records = [json.loads(line) for line in (work / run / "metrics.jsonl").read_text().splitlines()]
        found[run] = [record["loss"] for record in records if "loss" in record]
    return found


STEPS = (batches, kernels, runtime, scores, predictions, resumed, from_raw_files)


def record(kept, work):
    """Writes the store and the runs, and then what each step gives."""
    command("prepare", copy_raw(work), kept / "cases", "--config", EVERY_KEY)
    train = ["train", kept / "cases", "--config", EVERY_KEY, "--out"]
    command(*train, kept / "run", "train.steps=200")
    command(*train, kept / "own_run", "train.steps=5", f"model.factory={OWN_MODEL}", "model.options.hidden=6")
    job = subprocess.Popen([sys.executable, "-m", "domino_pipe", *train, kept / "half_run", "train.steps=24"])
    while not (kept / "half_run/latest.pt").exists():
        time.sleep(0.001)
    job.send_signal(signal.SIGTERM)
    assert job.wait() == 128 + signal.SIGTERM
    for step in STEPS:
        (work / step.__name__).mkdir()
        np.savez_compressed(kept / f"{step.__name__}.npz", **numbers(step(kept, work / step.__name__)))
    for folder in (kept / "cases.cache", *kept.glob("*/tensorboard")):
        shutil.rmtree(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(sys.argv[1]), Path(scratch))
