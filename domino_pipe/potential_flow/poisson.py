"""Poisson's equation -div(k grad u) = s in finite volumes, with no flux through the grid's sides.

For each cell i, the sum over its neighbours j of g_ij (u_i - u_j) equals the source s_i. The conductance g_ij is k
times the area of their common face, over the distance between their centres. The solution is fixed up to a constant.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from domino_pipe.kernels.cpu.products import product
from domino_pipe.kernels.cpu.simd import LANES
from domino_pipe.kernels.cpu.stencils import add_scaled, dot, outflow, outflow_at, scale_and_add, solve_lines
from domino_pipe.potential_flow.products import along_each

# A fixed number keeps the solution a smooth function of k. With fewer, the residual would spoil its derivative.
ITERATIONS = 24
Cells = tuple[slice, ...]  # a box of them, with a start and a stop along each axis


class PoissonSolver:
    """Solves the equation for k = 1 directly, in the eigenvectors of each axis. `widths` are the cells' along each."""

    def __init__(self, widths: Sequence[np.ndarray], like: Tensor) -> None:
        self._widths, self.shape = widths, tuple(map(len, widths))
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
        self._couplings, eigenvalues = _couplings(widths[0]), values[1][:, None] + values[2]
        self._downstream = _inverse_pivots(widths[0], eigenvalues)
        self._upstream = _inverse_pivots(widths[0][::-1], eigenvalues)[:, ::-1]

    def __call__(self, sources: Tensor) -> Tensor:
        """The solution u (nx, ny, nz) for the sources s (nx, ny, nz)."""
        return along_each(along_each(sources, self._transposed) * self._inverses, self._modes)

    def conductances(self, box: Cells) -> np.ndarray:
        """(3, by, bx, bz): from each of the box's cells to the next along each axis, and 0 where that lies outside."""
        widths, by_axis = [own[cells] for own, cells in zip(self._widths, box, strict=True)], []
        for axis in range(3):
            x, y, z = (np.append(_couplings(own), 0) if at == axis else own for at, own in enumerate(widths))
            by_axis.append(np.multiply.outer(np.outer(y, x), z, dtype=np.float32))
        return np.stack(by_axis)

    def within(self, box: Cells) -> Callable[[np.ndarray], np.ndarray]:
        """The same in a box of cells, for sources that lie in it. Fields are float32 (by, bx, bz).

        A tridiagonal solve along x is far less work than that axis's eigenvectors.
        """
        x, y, z = box
        pivots = self._downstream[:, x].copy()
        if x.stop <= len(self._couplings):  # the cells beyond the box are eliminated too
            pivots[:, -1] = 1 / (1 / pivots[:, -1] - self._couplings[x.stop - 1] ** 2 * self._upstream[:, x.stop])
        spare = -len(self._modes[2]) % LANES  # modes of nothing, which fill the last vector
        lines = self._couplings[x].astype(np.float32), np.pad(pivots.astype(np.float32), ((0, 0), (0, 0), (0, spare)))
        from_y, from_z = self._modes[1][y].numpy(), np.pad(self._modes[2][z].numpy(), ((0, 0), (0, spare)))
        level_line = self._level_line[x, x].numpy()

        def solve(sources: np.ndarray) -> np.ndarray:
            modes = product(product(sources, from_z.T, 2), from_y.T, 0)
            level = (level_line * modes[0, :, 0]).sum(1)  # the one line whose system is singular
            solve_lines(modes, *lines)
            modes[0, :, 0] = level
            return product(product(modes, from_y, 0), from_z, 2)

        return solve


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


def potential(sources: Tensor, changes: Sequence[Tensor], preconditioner: PoissonSolver, box: Cells) -> Tensor:
    """The solution u (nx, ny, nz) for a varying k, by preconditioned conjugate gradients.

    k is 1 outside the `box`, and no source lies there. `sources` are the box's (bx, by, bz). `changes` holds g minus
    its value for k = 1, for each axis, on the box's inner faces: (bx - 1, by, bz) and so on.
    """
    return _Solve.apply(preconditioner, box, sources, *changes)


class _Solve(torch.autograd.Function):
    """Differentiates A u = s by the adjoint method, which needs none of the iterations' memory.

    A is symmetric, so A w = dL/du gives dL/ds = w and dL/dg_ij = -(w_i - w_j)(u_i - u_j).
    """

    @staticmethod
    def forward(context: Any, preconditioner: PoissonSolver, box: Cells, sources: Tensor, *changes: Tensor) -> Tensor:
        solution = _conjugate_gradients(sources, changes, preconditioner, box)
        context.preconditioner, context.box = preconditioner, box
        context.save_for_backward(solution, *changes)
        return solution

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        """w is the solution for k = 1, plus a correction whose sources lie in the box."""
        (solution, *changes), box = context.saved_tensors, context.box
        uniform = context.preconditioner(gradient)[box]
        sources = -net_inflow([own.detach() * uniform.diff(dim=axis) for axis, own in enumerate(changes)])
        adjoint = uniform + _conjugate_gradients(sources, changes, context.preconditioner, box)[box]
        return None, None, adjoint, *(-adjoint.diff(dim=axis) * solution[box].diff(dim=axis) for axis in range(3))


def _conjugate_gradients(
    sources: Tensor, changes: Sequence[Tensor], preconditioner: PoissonSolver, box: Cells
) -> Tensor:
    """With the matrix L for k = 1, A equals L outside the box, so the residual r stays in the box.

    So do L p and L u, which follow from r by the same sums that give the direction p and the solution u from L^-1 r.
    Only the last step, from L u to the solution beyond the box, needs the whole grid.
    """
    residual = sources.detach().transpose(0, 1).numpy().copy()
    ny, nx, nz = residual.shape
    strides, solve = np.array([nz, nx * nz, 1]), preconditioner.within(box)
    to_next_cell = sources.new_zeros(3, ny, nx, nz)
    for axis, own in enumerate(changes):
        to_next_cell[axis].transpose(0, 1).narrow(axis, 0, own.shape[axis]).copy_(own.detach())
    changed = to_next_cell.numpy().reshape(3, -1)
    varying = changed + preconditioner.conductances(box).reshape(3, -1)
    outermost = np.flatnonzero(np.pad(np.zeros((ny - 2, nx - 2, nz - 2), bool), 1, constant_values=True))
    direction, direction_sources, solution, solution_sources = (np.zeros_like(residual) for _ in range(4))
    image, size = np.empty_like(residual), np.inf
    for _ in range(ITERATIONS):
        preconditioned = solve(residual)
        former, size = size, dot(residual, preconditioned)
        scale_and_add(direction, size / former, preconditioned)
        scale_and_add(direction_sources, size / former, residual)
        # A p = L p + (A - L) p holds everywhere. Further in, it would lose digits, which a low k would magnify.
        outflow(direction.ravel(), varying, strides, image.ravel())
        outflow_at(outermost, direction.ravel(), changed, strides, direction_sources.ravel(), image.ravel())
        curvature = dot(direction, image)
        if not (curvature > 0 and size > 0):  # nothing is left to solve
            break
        add_scaled(solution, size / curvature, direction)
        add_scaled(solution_sources, size / curvature, direction_sources)
        add_scaled(residual, -size / curvature, image)
    everywhere = sources.new_zeros(preconditioner.shape)
    everywhere[box] = torch.from_numpy(solution_sources).transpose(0, 1)
    everywhere = preconditioner(everywhere)
    everywhere[box] = torch.from_numpy(solution).transpose(0, 1)
    return everywhere
