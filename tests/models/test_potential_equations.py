"""The network `potential` against its equations, written out in NumPy."""

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

import domino_pipe as dp
from domino_pipe.config.loading import load_config
from domino_pipe.models.building import build_network
from domino_pipe.models.potential.features import FEATURES, FlowReader, Points
from domino_pipe.models.potential.network import Potential
from domino_pipe.potential_flow.flows import CHANNELS
from domino_pipe.potential_flow.grid import FlowGrid
from tests.helpers import small_config

OPTIONS = {"width": 16, "depth": 4, "tokens": 8, "token_width": 16, "heads": 2}


def test_the_features_of_a_linear_flow_above_the_ground():
    grid = FlowGrid.around(((-2, -1, 0), (2, 1, 1)), ((-6, -4, 0), (6, 4, 4)), 12)
    unit, slope = 2.0, np.array([0.3, -0.7, 1.1])
    centers = np.stack(np.meshgrid(*((axis.edges[1:] + axis.edges[:-1]) / 2 for axis in grid.axes), indexing="ij"), -1)
    flow = torch.zeros(1, *grid.shape, len(CHANNELS))
    flow[0, ..., 2] = torch.tensor(centers @ slope)
    position, normal, distance = np.array([0.37, -0.21, 0.3]), np.array([0.6, 0, 0.8]), 0.1
    point = Points(*(torch.tensor(np.float32(own)).view(1, 1, -1) for own in (position, normal, distance, 0)))

    reader = FlowReader(grid)
    features = reader(reader.grids(flow), point)[0, 0].numpy()
    faded = normal * np.exp(-distance / unit / 0.15)
    near_the_body = np.exp(-distance / unit / np.array([0.001, 0.008, 0.03, 0.1, 0.3]))
    near_the_ground = np.exp(-position[2] / unit / np.array([0.015, 0.05, 0.15]))
    readings = np.zeros((5, (FEATURES - 15) // 5))
    readings[:, 2] = [position @ slope, *(slope * unit), faded @ slope * unit]
    expected = [(position - [0, 0, 0.5]) / unit, faded, [0], near_the_body, near_the_ground, readings.ravel()]
    np.testing.assert_allclose(features, np.concatenate(expected), atol=2e-5)


def normed(values):
    return (values - values.mean(-1, keepdims=True)) / np.sqrt(values.var(-1, keepdims=True) + 1e-5)


def attend(queries, keys, values):
    heads = zip(*(np.split(own, OPTIONS["heads"], 1) for own in (queries, keys, values)), strict=True)
    return np.hstack([softmax(q @ k.T / np.sqrt(q.shape[1]), 1) @ v for q, k, v in heads])


def reference_fields(state, member, point_features, probe_features, probe_areas, conditions):
    """(N, C), of one member on one case."""

    def linear(name, values):
        bias = state[f"{name}.bias"][member] if f"{name}.bias" in state else 0
        return values @ state[f"{name}.weight"][member] + bias

    def embed(features):
        z = (features - state["feature_terms"][0]) * state["feature_terms"][1]
        scaled = (conditions - state["condition_terms"][0]) * state["condition_terms"][1]
        return linear("embedding", np.hstack([z / (1 + z**2 / 8) ** 0.25, np.tile(scaled, (len(z), 1))]))

    def block(place, hidden):
        inner = linear(f"blocks.{place}.inner", normed(hidden))
        return hidden + linear(f"blocks.{place}.outer", inner * expit(inner))

    scores, values = np.hsplit(linear("gathering", normed(block(0, embed(probe_features)))), [OPTIONS["tokens"]])
    shares = probe_areas[:, None] * np.exp(2 * scores)
    tokens = (shares / shares.sum(0)).T @ values + state["token_names"][member, 0]
    hidden = embed(point_features)
    for place in range(OPTIONS["depth"]):
        hidden = block(place, hidden)
        if place % 2 == 0:
            name = f"attentions.{place // 2}"
            tokens = tokens + linear(f"{name}.mixed", attend(*np.hsplit(linear(f"{name}.mixing", normed(tokens)), 3)))
            keys_and_values = np.hsplit(linear(f"{name}.offering", normed(tokens)), 2)
            answers = attend(linear(f"{name}.asking", normed(hidden)), *keys_and_values)
            hidden = hidden + linear(f"{name}.answer", answers)
    return linear("head", hidden)


@pytest.mark.parametrize("is_differentiated", [True, False], ids=["torch", "kernel"])
def test_each_members_fields_follow_the_equations(mixed, is_differentiated):
    data = dp.DoMINODataset(mixed, small_config(), keys=Potential.batch_keys)
    config = load_config({"data": {"flow_resolution": 8}, "model": {"members": 2, "options": OPTIONS}})
    torch.manual_seed(0)
    model, batch = build_network(config, data.normalization, None).module.eval(), dp.collate([data.sample(0)])
    model.calibrate([batch])
    with torch.set_grad_enabled(is_differentiated):
        _, found = model.decode(model.encode(batch), batch)

    grids = model.reader.grids(batch["ideal_flow"])
    probes, areas = model.reader.all_probes(grids)
    centers = data.normalization.unscale("surface_mesh_centers", batch["surface_mesh_centers"])
    features = [model.reader(grids, own) for own in (Points.of_surface(centers, batch["surface_normals"]), probes)]
    inputs = [own[0].double().numpy() for own in (*features, areas, batch["global_params_values"][..., 0])]
    state = {name: values.double().numpy() for name, values in model.state_dict().items()}
    for member in range(2):
        expected = reference_fields(state, member, *inputs)[:, :4]
        np.testing.assert_allclose(found[member, 0].detach(), expected, atol=2e-4)
