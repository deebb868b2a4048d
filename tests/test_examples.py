"""The example loops, under two-rank torchrun, on the demo's cases."""

import ast
import re
import sys

import pytest
import torch

import domino_pipe as dp
from tests.helpers import DEMO_DATA, ROOT, assert_same, run, table_of, torchrun

LOOPS = ["transformer", "graph_network", "near_wall"]


def assert_it_learnt(output):
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < 0.7 * losses[0], output
    drags = re.findall(r"(run_\d+): Cd (\S+), solver (\S+)", output)
    assert len(drags) == 4, output
    for name, predicted, solver in drags:
        reported = float(table_of(next((DEMO_DATA / name).glob("force_mom_*.csv")))[-1]["cd"])
        assert float(solver) == pytest.approx(reported, abs=3e-4)
        assert float(predicted) == pytest.approx(reported, rel=0.6)


@pytest.mark.parametrize("name", ["graph_network", pytest.param("near_wall", marks=pytest.mark.thorough)])
def test_it_learns_and_ends_with_the_solvers_drag(name, store):
    assert_it_learnt(run(*torchrun(), ROOT / f"examples/{name}.py", store))


def test_the_transformer_learns(store, tmp_path):
    assert_it_learnt(run(*torchrun(), ROOT / "examples/transformer.py", store, "--out", tmp_path))


@pytest.mark.thorough
def test_the_transformer_resumes_exactly(store, tmp_path):
    script = ROOT / "examples/transformer.py"
    run(*torchrun(), script, store, "--out", tmp_path / "whole")
    for steps in (47, 60):  # it stops within an epoch
        run(*torchrun(), script, store, "--out", tmp_path / "halves", "--steps", steps)
    assert_same(*(torch.load(tmp_path / name / "latest.pt")["net"] for name in ("whole", "halves")))


@pytest.mark.parametrize("name", LOOPS)
def test_it_uses_only_public_names(name):
    nodes = list(ast.walk(ast.parse((ROOT / f"examples/{name}.py").read_text())))
    imported = {
        getattr(node, "module", None) or node.names[0].name for node in nodes if "Import" in type(node).__name__
    }
    assert imported - sys.stdlib_module_names <= {"domino_pipe", "numpy", "torch"}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name)]
    assert {node.attr for node in attributes if node.value.id == "dp"} <= set(dp.__all__)
    of_datasets = {node.attr for node in attributes if node.value.id in ("train", "val")}
    assert of_datasets <= {"names", "normalization", "device", "chunks", "forces"}
