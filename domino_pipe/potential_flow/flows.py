"""A body's volume fraction on a grid, and two potential flows: around the body, and around the body with a wake.

The body is a region of low conductivity k. With the unit stream U, the disturbance potential phi solves

    div(k (U + grad phi)) = 0,    k = leak + (1 - leak) * fluid fraction,

and the pressure coefficient is Cp = 1 - |U + grad phi|^2. For a wing's flow without a wake, U also holds the velocity
that its circulation induces.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.kernels.cpu.layouts import interleave
from domino_pipe.potential_flow.circulation import lattice_of, sheet_steps
from domino_pipe.potential_flow.grid import FlowGrid, blurring, carrying, midway, smooth_step
from domino_pipe.potential_flow.poisson import Cells, PoissonSolver, net_inflow, potential
from domino_pipe.potential_flow.products import along, along_each, suit_kernels
from domino_pipe.potential_flow.splines import spread_normals
from domino_pipe.potential_flow.streamlines import StreamlineIntegral

CHANNELS = (
    *("solid", "wake", "potential", "pressure", "wake_potential", "wake_pressure"),
    *("wall_passed", "suction_passed", "rise_passed", "wake_rise_passed"),
)
_LEAK = 0.02  # the body's conductivity; less would take more iterations
_WAKE_REACH, _WAKE_OPACITY = 2.0, 24.0  # a tenth of a unit of the body casts a shadow of 70%, which fades over two
_FAINT = 1e-5  # a solid fraction that changes the flow no more than rounding does
_STEEP_RISE = 10.0  # of the pressure coefficient, over a unit


class _Flow(NamedTuple):
    potential: Tensor  # (nx, ny, nz), of the disturbance
    velocity: Tensor  # (3, nx, ny, nz)
    pressure: Tensor  # (nx, ny, nz), the coefficient


class _Induced(NamedTuple):
    potential: Tensor  # (nx, ny, nz), with its jump across the wing and its wake
    speeds: list[Tensor]  # for each axis, through the inner faces


class PotentialFlow:
    """Lengths are in the grid's units, and the stream's speed is 1."""

    def __init__(self, grid: FlowGrid) -> None:
        self._grid = grid
        self._like = like = torch.zeros((), dtype=torch.float32, device="cpu")
        widths = [axis.widths / grid.unit for axis in grid.axes]
        self._poisson_in_cells = PoissonSolver([np.ones(count) for count in grid.shape], like)
        self._poisson = PoissonSolver(widths, like)
        spread = np.ix_(*widths)
        self._gaps = [like.new_tensor(own) for own in np.ix_(*((own[1:] + own[:-1]) / 2 for own in widths))]
        self._faces = [like.new_tensor(math.prod(spread[:axis] + spread[axis + 1 :])) for axis in range(3)]
        self._wall_blur = [like.new_tensor(blurring(axis.edges, 0.7 * axis.step)) for axis in grid.axes]
        self._along_streamlines = StreamlineIntegral(grid, like)

    @torch.autocast("cpu", enabled=False)  # a user's loop may draw its first sample under autocast
    def __call__(
        self, centers: Tensor, vectors: Tensor, direction: np.ndarray, axes: np.ndarray | None = None
    ) -> Tensor:
        """The fields (nx, ny, nz, CHANNELS), for quadrature points with centres and outward area vectors (N, 3).

        The wake is 1 - exp(-opacity * m), where m is an exponentially weighted mean of the volume fraction upstream.
        Circulation needs the body's `axes` (3, 3): aft, sideways and up.
        """
        body = self.volume_fraction(centers, vectors)
        axis = int(np.abs(direction).argmax())
        sign = int(np.sign(direction[axis]))
        downstream = carrying(self._grid.axes[axis].edges / self._grid.unit, sign * _WAKE_REACH)
        wake = 1 - torch.exp(-_WAKE_OPACITY * along(body, self._like.new_tensor(downstream), axis))
        induced = None if axes is None else self._induced(centers, vectors, direction, axes)
        plain, with_wake = self._flow(1 - body, direction, induced), self._flow((1 - body) * (1 - wake), direction)
        passed = self._along_streamlines(self._source_terms(body, plain, with_wake), plain.velocity, axis, sign)
        channels = [body, wake, plain.potential, plain.pressure, with_wake.potential, with_wake.pressure, *passed]
        return _channels_last(channels)

    def volume_fraction(self, centers: Tensor, vectors: Tensor) -> Tensor:
        """The body's indicator chi (nx, ny, nz): 1 inside, 0 outside, and smooth between.

        It solves laplacian(chi) = -div(n delta), where n delta is the outward normal concentrated on the surface. So
        it does not depend on the triangulation, hardly notices a thin rod, and bridges holes.
        """
        grid = self._grid
        places, rates = grid.places(centers)
        in_cells = vectors * rates.roll(1, -1) * rates.roll(2, -1) * grid.exposure(centers)[:, None]
        winding = -self._poisson_in_cells(spread_normals(places, in_cells, grid.shape))
        corners = winding[tuple(slice(None, None, count - 1) for count in grid.shape)]
        return smooth_step(winding - corners.mean())

    def _induced(self, centers: Tensor, vectors: Tensor, direction: np.ndarray, axes: np.ndarray) -> _Induced | None:
        if (lattice := lattice_of(centers, vectors, direction, axes, self._grid)) is None:
            return None
        steps = sheet_steps(lattice, axes, self._grid)
        flows = [step / gap * face for step, gap, face in zip(steps, self._gaps, self._faces, strict=True)]
        psi = self._poisson(-net_inflow(flows))
        return _Induced(psi, [(steps[axis] + psi.diff(dim=axis)) / self._gaps[axis] for axis in range(3)])

    def _flow(self, fluid: Tensor, direction: np.ndarray, induced: _Induced | None = None) -> _Flow:
        """For a fluid fraction (nx, ny, nz). Velocity and Cp are fluid-weighted means, so they extend into the wall."""
        changes, blocked, box = [], [], _box_around(fluid)
        solid = 1 - fluid[box]
        for axis, (face, gap, speed) in enumerate(zip(self._faces, self._gaps, direction.tolist(), strict=True)):
            inner = tuple(slice(own.start, own.stop - (at == axis)) for at, own in enumerate(box))
            face, gap = (own[inner] for own in torch.broadcast_tensors(face, gap))
            loss = (1 - _LEAK) * midway(solid, axis) * face  # of conductivity, times the area
            changes.append(-loss / gap)
            blocked.append(loss * (speed + induced.speeds[axis][inner] if induced else speed))
        disturbance = potential(net_inflow(blocked), changes, self._poisson, box)
        velocity = self._gradient(disturbance) + self._like.new_tensor(direction)[:, None, None, None]
        if induced:
            disturbance, velocity = disturbance + induced.potential, velocity + _at_centers(induced.speeds)
        values = torch.cat([velocity, 1 - velocity.square().sum(0, keepdim=True)])
        weight = fluid + 1e-3
        means = along_each(weight * values, self._wall_blur) / along_each(weight, self._wall_blur)
        return _Flow(disturbance, means[:3], means[3])

    def _source_terms(self, body: Tensor, plain: _Flow, with_wake: _Flow) -> Tensor:
        """What thickens or separates a boundary layer (4, nx, ny, nz).

        With the nearness to the wall w = 4 chi (1 - chi), they are w, w max(-Cp, 0)^2, and w max(dCp/ds, 0)^2 for
        each flow, where s is the distance along a streamline of the flow without a wake.
        """
        blurred = along_each(body, self._wall_blur)
        nearness = 4 * blurred * (1 - blurred)
        heading = plain.velocity * (plain.velocity.square().sum(0) + 0.1).rsqrt()
        rises = [(self._gradient(flow.pressure) * heading).sum(0) / _STEEP_RISE for flow in (plain, with_wake)]
        excesses = torch.stack([-plain.pressure, *rises]).relu().square()
        return torch.cat([nearness[None], nearness * excesses])

    def _gradient(self, field: Tensor) -> Tensor:
        """(3, nx, ny, nz), at the cells' centres."""
        return _at_centers([field.diff(dim=axis) / gap for axis, gap in enumerate(self._gaps)])


def _at_centers(through_faces: list[Tensor]) -> Tensor:
    """(3, nx, ny, nz), of a vector's components at the inner faces. They are zero at the grid's sides."""
    closed = [torch.nn.functional.pad(own, [0, 0] * (2 - axis) + [1, 1]) for axis, own in enumerate(through_faces)]
    return torch.stack([midway(own, axis) for axis, own in enumerate(closed)])


def _channels_last(channels: list[Tensor]) -> Tensor:
    if not suit_kernels(*channels):
        return torch.stack(channels)[None].contiguous(memory_format=torch.channels_last_3d)[0].movedim(0, -1)
    flow = channels[0].new_empty(*channels[0].shape, len(channels))
    interleave(tuple(own.numpy().ravel() for own in channels), flow.flatten(0, 2).numpy())
    return flow


def _box_around(fluid: Tensor) -> Cells:
    """The cells that hold solid, with a cell to spare on each side, since a face lies between two."""
    is_solid, box = fluid.detach().numpy() < 1 - _FAINT, []
    for axis, count in enumerate(is_solid.shape):
        met = np.asarray(is_solid.any(tuple(other for other in range(3) if other != axis)))
        box.append(slice(max(int(met.argmax()) - 1, 0), min(count - int(met[::-1].argmax()) + 1, count)))
    return tuple(box)
