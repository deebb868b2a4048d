"""What release dddf4b0 did with its stored cases and runs. Each step's results lie in `fixtures/dddf4b0/STEP.npz`.

The stored `own_run` names its model by this module's name.
"""

import json
import shutil

import numpy as np
import pyvista as pv
import torch

import domino_pipe as dp
from tests.helpers import DEMO_DATA, command, table_of

OWN_MODEL = "tests.released.program:Autoencoder"
STL = DEMO_DATA / "run_42/ahmed_42.stl"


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


def numbers(value, key=""):
    """Every number in nested results, by its path."""
    if isinstance(value, dict):
        return {path: found for name, item in value.items() for path, found in numbers(item, f"{key}/{name}").items()}
    if value is None or isinstance(value, str) or key.endswith("warnings"):
        return {}
    return {key: np.asarray(value)}


def forces_in(folder):
    names = ("drag", "side_force", "lift", "pitch_moment", "cd", "cl", "reference_area", "inlet_velocity")
    return {row["case"]: {name: float(row[name]) for name in names} for row in table_of(folder / "forces.csv")}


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
    meshes = [DEMO_DATA / "run_42/boundary_42.vtp", DEMO_DATA / "run_42/volume_42.vtu"]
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
        found[run] = {"step": state["step"], "model": state["model"]}
    return found
