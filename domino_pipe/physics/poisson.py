"""Poisson's equation on a lattice with closed ends: directly for an even medium, and by iteration for an uneven one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from domino_pipe.physics.lattice import along_each

_ITERATIONS = 16  # a fixed number keeps the solution a smooth function of the medium, and never waits for a GPU


class EvenMedium:
    """Solves `outflow = sources` in the eigenvectors of each axis, for cells of the given widths."""

    def __init__(self, widths: Sequence[np.ndarray], like: Tensor) -> None:
        values, self._modes = [], []
        for own in widths:
            differences = np.diff(np.eye(len(own)), axis=0)
            stiffness = differences.T @ (differences / ((own[1:] + own[:-1]) / 2)[:, None])
            eigenvalues, vectors = np.linalg.eigh(stiffness / np.sqrt(np.outer(own, own)))
            values.append(eigenvalues)
            self._modes.append(like.new_tensor(vectors / np.sqrt(own)[:, None]))
        sums = values[0][:, None, None] + values[1][:, None] + values[2]
        sums[0, 0, 0] = np.inf  # a constant drives no flow
        self._inverses = like.new_tensor(1 / sums)
        self._transposed = [modes.T.contiguous() for modes in self._modes]

    def __call__(self, sources: Tensor) -> Tensor:
        return along_each(along_each(sources, self._transposed) * self._inverses, self._modes)


def net_inflow(flows: Sequence[Tensor]) -> Tensor:
    """(nx, ny, nz), of the flows through the inner faces along each axis."""
    total = flows[0].new_zeros(len(flows[1]), *flows[0].shape[1:])
    for axis, flow in enumerate(flows):
        total.narrow(axis, 1, flow.shape[axis]).add_(flow)
        total.narrow(axis, 0, flow.shape[axis]).sub_(flow)
    return total


def potential(sources: Tensor, conductances: Sequence[Tensor], even: EvenMedium) -> Tensor:
    """The field whose downhill flows, through faces with these conductances, carry off `sources`."""
    return _Solve.apply(even, sources, *conductances)


class _Solve(torch.autograd.Function):
    """The system is symmetric, so its derivative takes one more solve and none of the iterations' memory."""

    @staticmethod
    def forward(context: Any, even: EvenMedium, sources: Tensor, *conductances: Tensor) -> Tensor:
        solution = _conjugate_gradients(sources, conductances, even)
        context.even = even
        context.save_for_backward(solution, *conductances)
        return solution

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        solution, *conductances = context.saved_tensors
        adjoint = _conjugate_gradients(gradient, conductances, context.even)
        return None, adjoint, *(-adjoint.diff(dim=axis) * solution.diff(dim=axis) for axis in range(3))


def _conjugate_gradients(sources: Tensor, conductances: Sequence[Tensor], even: EvenMedium) -> Tensor:
    tiny = torch.finfo(sources.dtype).tiny
    solution, residual = torch.zeros_like(sources), sources.clone(memory_format=torch.contiguous_format)
    direction = even(residual)
    size = residual.flatten() @ direction.flatten()
    for _ in range(_ITERATIONS):
        image = net_inflow([direction.diff(dim=axis).mul_(own) for axis, own in enumerate(conductances)])
        step = size / (direction.flatten() @ image.flatten()).clamp_min(tiny)
        solution.addcmul_(direction, step)
        residual.addcmul_(image, step, value=-1)
        eased = even(residual)
        former, size = size, residual.flatten() @ eased.flatten()
        direction = eased.addcmul_(direction, size / former.clamp_min(tiny))
    return solution
