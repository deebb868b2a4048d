"""How like the training shapes a shape is: as a whole, and at each place of its surface."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from domino_pipe.cases.case import Case
from domino_pipe.data.cache.potential_flow import flow_direction, quadrature_points_of
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.kernels.cpu.grids.products import least_outputs
from domino_pipe.kernels.cpu.layers import OUTPUTS_AT_ONCE, packed
from domino_pipe.potential_flow.grid import FlowGrid, blurring
from domino_pipe.potential_flow.products import along_each
from domino_pipe.potential_flow.splines import SplineReader
from domino_pipe.potential_flow.surroundings import Surroundings, View
from domino_pipe.runtime.threads import parallel_ranges

_BLURRED = (View(0), View(0, 0.08), View(0, 0.2))
_CARRIED = tuple(View(0, axis=axis, reach=reach) for axis in range(3) for reach in (0.4, -0.4))
_SKETCHED_POINTS, _EXAMPLES = 256, 4096
_MOST_SKETCHES = 256  # of which places are kept; every case keeps its outline
_USUAL_PLACES = 0.995  # the share of a training shape's surface whose novelty is below 1, when it is left out
_USUAL_OUTLINES, _MARGIN = 0.95, 1.1  # a limit is this quantile of the training shapes' own figures, times the margin
_BLEND_PENALTY = 0.01  # on the weights of a blend of outlines, as a share of their variance
_CLEARLY_BETTER = 1.1
_SHIFTS = np.linspace(-0.3, 0.3, 21)  # in the grid's units
_OUTLINE_STEP, _SIMILAR = 0.1, 3
_ROWS_AT_ONCE = 2048


class Sketch(NamedTuple):
    """Of one training shape."""

    name: str
    geometry: str
    outline: Tensor  # (O,)
    places: Tensor  # (P, D), of points drawn by area


class Likeness(NamedTuple):
    strangeness: float  # above 1, the shape as a whole is less familiar than the training shapes are to each other
    similar: list[tuple[str, float]]
    is_backwards: bool = False


UNKNOWN = Likeness(0.0, [])


class Describer:
    """Describes a shape by its solid (nx, ny, nz) alone."""

    def __init__(self, grid: FlowGrid) -> None:
        self._grid, self._surroundings = grid, Surroundings(grid, (*_BLURRED, *_CARRIED))
        self._read = SplineReader()

    def outline(self, solid: Tensor) -> Tensor:
        """(O,): the solid, coarsely."""
        return along_each(solid, [self._coarsening(axis) for axis in range(3)]).flatten()

    def outlines_along(self, solid: Tensor, axis: int, middle: float) -> Tensor:
        """(2, shifts, O): those of the solid slid along an axis, as it is and turned round about its middle."""
        shifts = _SHIFTS * self._grid.unit
        matrices = [self._coarsening(at) for at in range(3)]
        size, placings = len(matrices[axis]), [(1, shifts), (-1, 2 * middle + shifts)]
        matrices[axis] = torch.cat([self._coarsening(axis, sign, offsets) for sign, offsets in placings])
        return along_each(solid, matrices).unflatten(axis, (-1, size)).movedim(axis, 0).reshape(2, len(shifts), -1)

    def _coarsening(self, at: int, sign: int = 1, offsets: Any = 0.0) -> Tensor:
        """(targets, cells) along one axis. Each target x reads the solid at sign * x + offset, for each offset."""
        axis, step = self._grid.axes[at], _OUTLINE_STEP * self._grid.unit
        targets = np.linspace(axis.low, axis.high, round((axis.high - axis.low) / step) + 1)
        targets = np.add.outer(offsets, sign * targets).ravel().clip(axis.edges[0], axis.edges[-1])
        return torch.tensor(blurring(axis.edges, step / 2, targets), dtype=torch.float32)

    def places(self, solid: Tensor, points: Tensor, normals: Tensor) -> Tensor:
        """(N, D): for surface points (N, 3), where each is, how it faces, and how the solid lies around it."""
        views = self._surroundings(self._surroundings.halved(solid[None, None]))
        shares = self._grid.shares(self._grid.places(points)[0])
        readings = torch.cat([self._read(views, own[None])[0] for own in shares.split(8 * _ROWS_AT_ONCE)])
        return torch.cat([points, normals, readings[:, 0], readings[:, 1:, : len(_BLURRED)].flatten(1)], 1)

    def probes(self, pieces: QuadraturePoints, count: int) -> tuple[Tensor, Tensor]:
        """Points and normals (count, 3), spread by area over the surface that the air reaches."""
        _, centers, vectors = pieces
        areas = vectors.norm(dim=1).double() * (self._grid.exposure(centers) + 1e-6)
        marks = (torch.arange(count) + 0.5) / count * areas.sum()
        rows = torch.searchsorted(areas.cumsum(0), marks)
        return centers[rows], torch.nn.functional.normalize(vectors[rows], dim=1)

    def sketch(self, case: Case, solid: Tensor) -> Sketch:
        places = self.places(solid, *self.probes(quadrature_points_of(case, self._grid), _SKETCHED_POINTS))
        return Sketch(case.name, case.info.geometry["digest"], self.outline(solid), places)


class Familiarity:
    """`memory` is what `remembered` gave."""

    def __init__(self, memory: dict[str, Any], grid: FlowGrid) -> None:
        self._memory, self._grid = memory, grid

    @functools.cached_property
    def _describer(self) -> Describer:
        return Describer(self._grid)

    @functools.cached_property
    def _outlines(self) -> Tensor:
        return self._memory["outlines"].float()

    def novelty(self, solid: Tensor, points: Tensor, normals: Tensor, ignoring: str | None = None) -> Tensor:
        """(N,): above 1 where the surface is unlike any that was trained on, `ignoring` one geometry."""
        memory = self._memory
        places = (self._describer.places(solid, points, normals) - memory["middle"]) * memory["scale"]
        return _distances(places, memory["examples"][self._others(ignoring)[memory["owners"]]]) / memory["far"]

    def likeness(self, case: Case, pieces: QuadraturePoints, solid: Tensor, ignoring: str | None = None) -> Likeness:
        memory = self._memory
        novelty = self.novelty(solid, *self._describer.probes(pieces, 4 * _SKETCHED_POINTS), ignoring)
        outline, known = self._describer.outline(solid), self._outlines
        distances = (known - outline).norm(dim=1) / known.norm(dim=1).clamp_min(1e-9)
        nearest = distances.argsort(stable=True)[:_SIMILAR].tolist()
        similar = [(memory["names"][place], float(distances[place])) for place in nearest]
        others = known[memory["distinct"]][self._others(ignoring)]
        axis = int(np.abs(flow_direction(case)).argmax())
        moved = self._describer.outlines_along(solid, axis, np.mean(case.info.geometry["bounds"], 0)[axis])
        misfits = _misfits(torch.cat([outline[None], moved.flatten(0, 1)]), others) / memory["outline_limit"]
        # Either way round it is put where it fits best, so that another origin is not taken for another heading.
        misfit, (slid_misfit, turned_misfit) = float(misfits[0]), misfits[1:].view(2, -1).amin(1).tolist()
        # A shape that fits well is not suspected, or else one that is alike at both ends would be by chance.
        is_backwards = slid_misfit > 0.5 and _CLEARLY_BETTER * turned_misfit < slid_misfit
        strangeness = max(misfit, _overall(novelty) / memory["surface_limit"])
        return Likeness(strangeness, similar, is_backwards)

    def _others(self, ignoring: str | None) -> Tensor:
        """A mask of the distinct geometries."""
        return torch.tensor([geometry != ignoring for geometry in self._memory["geometries"]])


def remembered(sketches: Sequence[Sketch]) -> dict[str, Any] | None:
    """What a checkpoint keeps of the training shapes. Each is measured against the others, so it takes two."""
    rows = list({sketch.geometry: row for row, sketch in enumerate(sketches)}.values())
    if len(rows) < 2:
        return None
    rows = rows[:: -(-len(rows) // _MOST_SKETCHES)]
    distinct = [sketches[row] for row in rows]
    outlines = torch.stack([sketch.outline for sketch in distinct])
    misfits = [
        float(_misfits(own[None], outlines[torch.arange(len(rows)) != place])) for place, own in enumerate(outlines)
    ]
    places = torch.cat([sketch.places for sketch in distinct])
    owners = torch.arange(len(distinct)).repeat_interleave(_SKETCHED_POINTS)
    middle, scale = places.mean(0), 1 / places.std(0).clamp_min(1e-6)
    places = (places - middle) * scale
    kept = _spread_out(places, _EXAMPLES)
    examples, kept_owners = places[kept], owners[kept]
    left_out = torch.stack(
        [_distances(own, examples[kept_owners != place]) for place, own in enumerate(places.split(_SKETCHED_POINTS))]
    )
    far = max(float(left_out.quantile(_USUAL_PLACES)), 1e-6)
    return {
        "names": [sketch.name for sketch in sketches],
        "outlines": torch.stack([sketch.outline for sketch in sketches]).half(),
        "distinct": torch.tensor(rows),
        "geometries": [sketch.geometry for sketch in distinct],
        "middle": middle,
        "scale": scale,
        "examples": examples,
        "owners": kept_owners,
        "far": far,
        "surface_limit": _MARGIN * max(1e-6, *(_overall(own / far) for own in left_out)),
        "outline_limit": _MARGIN * max(1e-6, float(np.quantile(misfits, _USUAL_OUTLINES))),
    }


def _misfits(outlines: Tensor, known: Tensor) -> Tensor:
    """(K,): what no blend of the known outlines (N, O) explains of each of the outlines (K, O)."""
    middle = known.mean(0)
    basis, rests = (known - middle).double(), (outlines - middle).double().T
    products, overlaps = basis @ basis.T, basis @ rests
    penalty = _BLEND_PENALTY * products.diag().mean() + 1e-12
    weights = torch.linalg.solve(products + penalty * torch.eye(len(known)), overlaps)
    return (rests.square().sum(0) - (overlaps * weights).sum(0)).clamp_min(0).sqrt()


def _overall(novelty: Tensor) -> float:
    """Of places that stand for equal areas."""
    return float(novelty.square().mean().sqrt())


def _distances(places: Tensor, examples: Tensor) -> Tensor:
    """(N,), to the nearest example."""
    if not len(examples):
        return torch.full((len(places),), torch.inf)
    examples = torch.cat([examples, examples[:1].expand(-len(examples) % OUTPUTS_AT_ONCE, -1)])
    matrix = packed(-2 * examples.T.numpy(), examples.square().sum(1)[None].numpy())
    rows, nearest = places.contiguous().numpy(), np.empty(len(places), np.float32)
    parallel_ranges(lambda a, b: least_outputs(matrix, rows[a:b], nearest[a:b]), len(rows), _ROWS_AT_ONCE)
    return (torch.from_numpy(nearest) + places.square().sum(1)).clamp_min(0).sqrt()


def _spread_out(places: Tensor, count: int) -> Tensor:
    """The rows of about `count` places, each the farthest from those before it, so that rare ones are kept too."""
    if len(places) <= count:
        return torch.arange(len(places))
    sizes, columns = places.square().sum(1), places.T.contiguous()
    gaps, rows = torch.full((len(places),), torch.inf), [0]
    for _ in range(count - 1):
        torch.minimum(gaps, torch.addmv(sizes + sizes[rows[-1]], columns.T, places[rows[-1]], alpha=-2), out=gaps)
        rows.append(int(gaps.numpy().argmax()))
    return torch.tensor(rows)
