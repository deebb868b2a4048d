"""The potential flow in 9 bytes a cell, and how a dataset solves its flows."""

import threading

import numpy as np
import pytest
import torch

import domino_pipe as dp
from domino_pipe.data import packed_flow
from domino_pipe.data.cache import potential_flow
from domino_pipe.data.keys import FLOW_KEYS, PACKED_FLOW_KEYS
from domino_pipe.data.packed_flow import BITS, KNEES, packed, unpacked
from domino_pipe.kernels.cpu import batches
from domino_pipe.runtime import threads
from domino_pipe.training.augmentation import Mirror
from tests.helpers import assert_same, small_config
from tests.shapes import curated_case, write_cases


def flow_of(sample):
    return unpacked(sample["packed_flow"][None], sample["flow_levels"][None])[0]


@pytest.mark.parametrize("nz", [5, 6, 7, 8])
def test_every_value_comes_back_within_half_a_level_on_either_path(nz):
    flows = np.random.default_rng(nz).normal(size=(2, 9, 7, nz, 10)).astype(np.float32)
    flows[1] *= 30
    flows[0, ..., 1] = 0  # a constant channel
    lines, levels = (torch.from_numpy(np.stack(own)) for own in zip(*map(packed, flows), strict=True))
    assert lines.shape[-1] % 4 == 0 and lines.shape[-1] < 9 * nz + 4
    found = unpacked(lines, levels)
    assert torch.equal(found, packed_flow._unpacked_by_torch(lines, levels))
    for flow, own in zip(flows, found.numpy(), strict=True):
        warped = np.arcsinh(flow / np.array(KNEES))
        spacing = np.ptp(warped, axis=(0, 1, 2)) / (2 ** np.array(BITS) - 1)
        assert (np.abs(np.arcsinh(own / np.array(KNEES)) - warped) <= 0.501 * spacing).all()


def test_levels_of_another_shape_are_refused():
    lines, levels = map(torch.from_numpy, packed(np.zeros((2, 2, 2, 10), np.float32)))
    with pytest.raises(ValueError, match="flow_levels"):
        unpacked(lines[None], levels[None, :9])


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    shapes = {f"run_{seed}": curated_case(seed, surface=0) for seed in range(4)}
    for seed, shape in enumerate(shapes.values()):
        shape["stl_coordinates"] += np.float32([0.02 * seed, 0.15, 0.1])
    return write_cases(tmp_path_factory.mktemp("flows") / "cases", **shapes)


def test_a_sample_holds_the_flow_in_under_a_quarter_of_the_bytes_and_the_compiled_call_reads_it(cases):
    data = dp.DoMINODataset(cases, small_config(flow_resolution=15), keys=FLOW_KEYS)
    sample = data.sample(0)
    exact = sample["ideal_flow"]
    assert 4 * sum(sample[key].nbytes for key in PACKED_FLOW_KEYS) < exact.nbytes
    assert ((flow_of(sample) - exact).abs().amax((0, 1, 2)) < 0.02 * exact.abs().amax((0, 1, 2))).all()
    tasks = data.with_view(0, lambda sampler, view: sampler.program(view).tasks)
    assert [task.record["kind"] for task in tasks] == [batches.WHOLE_FILE] * len(FLOW_KEYS)


@pytest.mark.parametrize("axis", "xyz")
@pytest.mark.parametrize("form", [torch.as_tensor, np.asarray])
def test_the_mirror_reverses_the_cells(cases, axis, form):
    box = [[-3, -1, -1.1], [3, 1, 1.1]]
    data = dp.DoMINODataset(cases, small_config(flow_resolution=8, surface_box=box, volume_box=box), keys=FLOW_KEYS)
    sample = data.sample(0)
    expected = flow_of(sample).flip("xyz".index(axis))
    Mirror(axis, data.normalization, ["mirrored_fields"])({"packed_flow": form(sample["packed_flow"])})
    assert torch.equal(flow_of(sample), expected)


@pytest.fixture
def solvers(monkeypatch):
    """The thread of each solve, and how many torch had for it."""
    seen, solve = [], potential_flow.flow_around

    def watched(*arguments):
        seen.append((threading.get_ident(), torch.get_num_threads()))
        return solve(*arguments)

    monkeypatch.setattr(potential_flow, "flow_around", watched)
    monkeypatch.setenv("DOMINO_PIPE_THREADS", "3")
    threads._pool.cache_clear()
    former = torch.get_num_threads()
    torch.set_num_threads(3)
    yield seen
    torch.set_num_threads(former)
    threads._pool.cache_clear()


def test_flows_are_solved_side_by_side_with_the_bits_of_one_core(cases, tmp_path, solvers, monkeypatch, capsys):
    def dataset(name):
        return dp.DoMINODataset(cases, small_config(flow_resolution=16, cache_dir=tmp_path / name), keys=["ideal_flow"])

    meeting, solve = threading.Barrier(2, timeout=60), potential_flow.flow_around
    with monkeypatch.context() as patch:
        patch.setenv("DOMINO_PIPE_THREADS", "2")
        patch.setattr(potential_flow, "flow_around", lambda *arguments: (meeting.wait(), solve(*arguments))[1])
        (many := dataset("many")).fill_cache()
    assert [count for _, count in solvers] == [1] * 4 and torch.get_num_threads() == 3
    assert "flows 100% 4/4 cases" in capsys.readouterr().err
    at_first_use = dataset("lazy").sample(0)
    torch.set_num_threads(1)
    alone = dataset("alone")
    assert_same(at_first_use, alone.sample(0))
    for index in range(4):
        assert_same(many.sample(index), alone.sample(index))


def test_with_little_memory_flows_are_solved_one_at_a_time(cases, tmp_path, solvers, monkeypatch):
    monkeypatch.setattr(potential_flow, "available_memory", lambda: 10**6)
    dp.DoMINODataset(cases, small_config(flow_resolution=8, cache_dir=tmp_path), keys=PACKED_FLOW_KEYS).fill_cache()
    assert solvers == [(threading.get_ident(), 1)] * 4
