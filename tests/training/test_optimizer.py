"""Muon and the schedule, against references."""

import numpy as np
import pytest
import torch

from domino_pipe.config.schema import TrainConfig
from domino_pipe.training.optimizer import Muon, learning_rate


def stepped(optimizer_of, start, gradients):
    weights = torch.nn.Parameter(start.clone())
    optimizer = optimizer_of([weights])
    for gradient in gradients:
        weights.grad = gradient.clone()
        optimizer.step()
    return weights.detach()


def ours(lr=0.1, weight_decay=0.0):
    return lambda parameters: Muon(parameters, {"lr": lr, "weight_decay": weight_decay})


@pytest.mark.parametrize("shape", [(12, 20), (20, 12)])
def test_a_step_of_muon_is_the_polar_factor_of_each_gradient(shape):
    gradients = np.random.default_rng(0).standard_normal((3, *shape)) * np.array([1e-3, 1, 1e3])[:, None, None]
    moved = stepped(ours(), torch.zeros(3, *shape), [torch.tensor(gradients, dtype=torch.float32)])
    left, _, right = np.linalg.svd(gradients, full_matrices=False)
    in_their_bases = left.swapaxes(1, 2) @ (moved.numpy() / (-0.1 * 0.2 * 20**0.5)) @ right.swapaxes(1, 2)
    singular_values = in_their_bases.diagonal(axis1=1, axis2=2)
    np.testing.assert_allclose(in_their_bases, singular_values[:, None] * np.eye(12), atol=1e-4)
    assert singular_values.min() > 0.68 and singular_values.max() < 1.21  # where this polynomial's iterates settle


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon")
def test_muon_follows_torchs_own_through_momentum_and_weight_decay():
    def torchs(parameters):
        return torch.optim.Muon(parameters, lr=0.1, weight_decay=0.3, ns_steps=4, adjust_lr_fn="match_rms_adamw")

    start, *gradients = torch.randn(9, 2, 12, 20, generator=torch.Generator().manual_seed(0))
    found = stepped(ours(weight_decay=0.3), start, gradients)
    for member in range(2):
        expected = stepped(torchs, start[member], [own[member] for own in gradients])
        assert (found[member] - expected).norm() < 0.01 * (expected - start[member]).norm()  # torch's is in bfloat16


@pytest.mark.parametrize(
    ("progress", "share"), [(0, 0.02), (0.015, 0.52), (0.03, 1), (0.3, 1), (0.65, 0.502), (0.93, 0.102), (1, 0.002)]
)
def test_the_schedule_warms_up_holds_and_falls(progress, share):
    assert learning_rate(TrainConfig(learning_rate=0.004), progress) == pytest.approx(0.004 * share)
