"""A model that reads edges, through training, scores and predictions."""

import numpy as np
import pytest
import pyvista as pv
import torch

import domino_pipe as dp
from tests.helpers import DEMO_DATA, command, table_of


class Smoother(torch.nn.Module):
    """Two rounds of messages on each part."""

    batch_keys = ("surface_mesh_centers", "surface_normals", "surface_edges")
    batch_keys += ("volume_mesh_centers", "pos_volume_closest", "volume_edges")

    def __init__(self, surface_channels, volume_channels):
        super().__init__()
        widths = {"surface": surface_channels, "volume": volume_channels}
        self.heads = torch.nn.ModuleDict(
            {
                part: torch.nn.Sequential(torch.nn.Linear(12, 32), torch.nn.SiLU(), torch.nn.Linear(32, width))
                for part, width in widths.items()
            }
        )

    def forward(self, batch):
        return self._part(batch, "volume", "pos_volume_closest"), self._part(batch, "surface", "surface_normals")

    def _part(self, batch, part, key):
        if batch[f"{part}_mask"] is None:
            return None
        own = around = torch.cat([batch[f"{part}_mesh_centers"], batch[key]], -1)
        senders, receivers = batch[f"{part}_edges"][..., None].expand(-1, -1, -1, 6).unbind(1)
        for _ in range(2):
            sent = around.gather(1, senders) * batch[f"{part}_edge_mask"][..., None]
            around = torch.zeros_like(own).scatter_add(1, receivers, sent) / 6
        return self.heads[part](4 * torch.cat([own, around], -1))


@pytest.fixture(scope="module")
def graph_run(shared, store):
    data = {"graph": {"halo": 2}, "surface_points": 700, "volume_points": 700, "coordinates": "physical"}
    config = {"base": "demo", "data": data, "train": {"steps": 400, "learning_rate": 0.01, "validations": 1}}
    return shared("graph_run", lambda folder: dp.train(store, folder, config, model=Smoother))


def test_its_scores_do_not_depend_on_the_regions(graph_run, store, tmp_path):
    state = dp.load_checkpoint(graph_run)
    state["config"]["data"] |= {"surface_points": None, "volume_points": None}
    torch.save(state, tmp_path / "whole.pt")
    found, whole = (
        dp.evaluate(run, store, model=Smoother, split=["run_41"]) for run in (graph_run, tmp_path / "whole.pt")
    )
    for score in ("surface_pressure", "velocity"):
        assert found[score] == pytest.approx(whole[score], rel=1e-5) and found[score] < found["trivial"][score]
    assert found["surface_pressure"] < 0.8 * found["trivial"]["surface_pressure"]


def test_it_predicts_on_the_solvers_mesh_and_on_a_bare_shape(graph_run, store, tmp_path):
    scored = dp.evaluate(graph_run, store, model=Smoother, split=["run_41"])
    speed = table_of(DEMO_DATA / "run_41/geo_parameters_41.csv")[0]["inlet_velocity"]
    drags = []
    for file in ("boundary_41.vtp", "ahmed_41.stl"):
        words = "--model", f"{__name__}:Smoother", f"inlet_velocity={speed}"
        command("predict", graph_run, DEMO_DATA / "run_41" / file, "--out", tmp_path / file, *words)
        drags.append(float(table_of(tmp_path / file / "forces.csv")[0]["cd"]))
    assert drags[0] == pytest.approx(scored["cases"]["run_41"]["cd"], abs=1e-3)
    assert drags[1] == pytest.approx(drags[0], abs=0.03)
    assert np.isfinite(pv.read(next((tmp_path / "ahmed_41.stl").glob("*_surface.vtp")))["pMean"]).all()
    bare = dp.evaluate(graph_run, store, model=Smoother, split=["run_41"], from_geometry=True)
    assert all(bare[score] < 1.25 * scored[score] for score in ("surface_pressure", "velocity"))


def test_a_graph_and_a_model_must_suit_each_other(train):
    assert "reads no edges" in train("a", "data.graph={halo: 1}", status=1)
    assert "needs a graph" in train("b", f"model.factory={__name__}:Smoother", status=1)
    assert "stretched boxes" in train("c", "model.name=stencil", "data.coordinates=physical", status=1)
