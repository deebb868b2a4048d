"""Poisson's equation -div(k grad u) = s in finite volumes, with no flux through the grid's sides.

For each cell i, the sum over its neighbours j of g_ij (u_i - u_j) equals the source s_i. The conductance g_ij is k
times the area of their common face, over the distance between their centres. The solution is fixed up to a constant.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from domino_pipe.kernels.cpu.stencils import outflow, solve_lines
from domino_pipe.potential_flow.products import along, along_each

# A fixed number keeps the solution a smooth function of k. With fewer, the residual would spoil its derivative.
ITERATIONS = 24


class PoissonSolver:
    """Solves the equation for k = 1 directly, in the eigenvectors of each axis. `widths` are the cells' along each."""

    def __init__(self, widths: Sequence[np.ndarray], like: Tensor) -> None:
        values, self._modes = [], []
        for own in widths:
            differences = np.diff(np.eye(len(own)), axis=0)
            stiffness = differences.T @ (differences * _couplings(own)[:, None])
            eigenvalues, vectors = np.linalg.eigh(stiffness / np.sqrt(np.outer(own, own)))
            values.append(eigenvalues)
            self._modes.append(like.new_tensor(vectors / np.sqrt(own)[:, None]))
        sums = values[0][:, None, None] + values[1][:, None] + values[2]
        sums[0, 0, 0] = np.inf  # a constant drives no flow
        self._inverses = like.new_tensor(1 / sums)
        self._transposed = [modes.T.contiguous() for modes in self._modes]
        self._level_line = self._modes[0] * self._inverses[:, 0, 0] @ self._transposed[0]
        lines = _couplings(widths[0]), _inverse_pivots(widths[0], values[1][:, None] + values[2])
        self._lines = [like.new_tensor(own).numpy() for own in lines]

    def __call__(self, sources: Tensor) -> Tensor:
        """The solution u (nx, ny, nz) for the sources s (nx, ny, nz)."""
        return along_each(along_each(sources, self._transposed) * self._inverses, self._modes)

    def by_elimination(self, sources: Tensor) -> Tensor:
        """The same for fields (ny, nx, nz), without autograd. A tridiagonal solve along x is far less work."""
        modes = along(along(sources, self._transposed[1], 0), self._transposed[2], 2)
        level = self._level_line @ modes[0, :, 0]  # the one line whose system is singular
        solve_lines(modes.numpy(), *self._lines)
        modes[0, :, 0] = level
        return along(along(modes, self._modes[2], 2), self._modes[1], 0)


def _couplings(widths: np.ndarray) -> np.ndarray:
    return 2 / (widths[1:] + widths[:-1])


def _inverse_pivots(widths: np.ndarray, eigenvalues: np.ndarray) -> np.ndarray:
    """(ny, nx, nz), of the systems along x for the modes (ny, nz) of the other axes."""
    eigenvalues[0, 0] = 1
    couplings, inverses = np.pad(_couplings(widths), 1), [np.zeros_like(eigenvalues)]
    for before, after, width in zip(couplings, couplings[1:], widths, strict=False):
        inverses.append(1 / (before + after + width * eigenvalues - before**2 * inverses[-1]))
    return np.stack(inverses[1:], 1)


def net_inflow(flows: Sequence[Tensor]) -> Tensor:
    """(nx, ny, nz), of the flows through the inner faces along each axis."""
    total = flows[0].new_zeros(len(flows[1]), *flows[0].shape[1:])
    for axis, flow in enumerate(flows):
        total.narrow(axis, 1, flow.shape[axis]).add_(flow)
        total.narrow(axis, 0, flow.shape[axis]).sub_(flow)
    return total


def potential(sources: Tensor, conductances: Sequence[Tensor], preconditioner: PoissonSolver) -> Tensor:
    """The solution u (nx, ny, nz) for a varying k, by preconditioned conjugate gradients.

    `conductances` holds g for each axis, on the inner faces: (nx - 1, ny, nz) and so on.
    """
    return _Solve.apply(preconditioner, sources, *conductances)


class _Solve(torch.autograd.Function):
    """Differentiates A u = s by the adjoint method, which needs none of the iterations' memory.

    A is symmetric, so A w = dL/du gives dL/ds = w and dL/dg_ij = -(w_i - w_j)(u_i - u_j).
    """

    @staticmethod
    def forward(context: Any, preconditioner: PoissonSolver, sources: Tensor, *conductances: Tensor) -> Tensor:
        solution = _conjugate_gradients(sources, conductances, preconditioner)
        context.preconditioner = preconditioner
        context.save_for_backward(solution, *conductances)
        return solution

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        solution, *conductances = context.saved_tensors
        adjoint = _conjugate_gradients(gradient, conductances, context.preconditioner)
        return None, adjoint, *(-adjoint.diff(dim=axis) * solution.diff(dim=axis) for axis in range(3))


def _conjugate_gradients(sources: Tensor, conductances: Sequence[Tensor], preconditioner: PoissonSolver) -> Tensor:
    sources = sources.detach()
    nx, ny, nz = sources.shape
    strides = np.array([nz, nx * nz, 1])
    to_next_cell = sources.new_zeros(3, ny, nx, nz)
    for axis, own in enumerate(conductances):
        to_next_cell[axis].transpose(0, 1).narrow(axis, 0, own.shape[axis]).copy_(own)
    residual = sources.transpose(0, 1).clone(memory_format=torch.contiguous_format)
    solution, image = torch.zeros_like(residual), torch.empty_like(residual)
    direction = preconditioner.by_elimination(residual)
    size = _dot(residual, direction)
    for remaining in reversed(range(ITERATIONS)):
        outflow(direction.view(-1).numpy(), to_next_cell.view(3, -1).numpy(), strides, image.view(-1).numpy())
        curvature = _dot(direction, image)
        if not (curvature > 0 and size > 0):  # nothing is left to solve
            break
        solution.add_(direction, alpha=size / curvature)
        if remaining:
            residual.add_(image, alpha=-size / curvature)
            preconditioned = preconditioner.by_elimination(residual)
            former, size = size, _dot(residual, preconditioned)
            direction = preconditioned.add_(direction, alpha=size / former)
    return solution.transpose(0, 1).contiguous()


def _dot(first: Tensor, second: Tensor) -> float:
    """Torch's own would round differently for each number of threads."""
    return float(np.einsum("ijk,ijk->i", first.numpy(), second.numpy()).sum(dtype=np.float64))
