"""Finds the units, the axes and the origin in which a new shape would stand as the training shapes did.

Each unit of length and each of the 24 turns is tried on the shape's box. Those that give it a usual size are moved to
the usual place, and the out-of-distribution score tells them apart by their outlines.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from domino_pipe.cases.case import Case
from domino_pipe.geometry.placing import Placing
from domino_pipe.geometry.quadrature_points import QuadraturePoints
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.potential_flow.grid import FEWEST_POINTS

UNITS = {1e-3: "millimetres", 1e-2: "centimetres", 0.0254: "inches", 0.3048: "feet"}
UNITS |= {1 / scale: f"metres, not {name}" for scale, name in UNITS.items() if name != "feet"}
_USUAL_SIZE, _ANY_SIZE = 1.3, 2.0  # factors by which a side may lie beyond the training shapes' range
_FAR = 0.1  # of the geometric mean of the shapes' side along an axis, and their longest
_CLEARLY_BETTER, _RATHER_UPRIGHT = 1.25, 1.1  # factors on a misfit
_HALF = 0.75  # of the narrowest training shape


class Fit(NamedTuple):
    placing: Placing
    faults: list[str]  # what is wrong with the shape as it stands


class _Trial(NamedTuple):
    placing: Placing
    oversize: float  # the largest factor by which a side lies beyond the range
    is_far: bool
    is_half: bool


class Fitter:
    def __init__(self, trained: TrainedModel, half_model: str | None) -> None:
        self._trained, ranges = trained, trained.normalization.ranges
        self._half_axis = None if half_model is None else "xyz".index(half_model)
        self._in_space = np.arange(3) != trained.normalization.span_axis
        self._sizes, middles = (
            np.array([ranges[f"{name} in {axis}"] for axis in "xyz"]).T for name in ("size", "position")
        )
        if (bounds := trained.training_set["bounds"]) is None:  # of an earlier release
            low, high = middles - self._sizes[::-1] / 2, middles + self._sizes / 2
            # An end that the shapes share moves their middles by half of each change of size. It is often near 0.
            for axis in np.flatnonzero(np.isclose(np.ptp(middles, axis=0), np.ptp(self._sizes, axis=0) / 2, rtol=0.1)):
                shared = min(low[:, axis], high[:, axis], key=lambda ends: abs(ends.mean()))
                shared[:] = shared.mean()
            if (ground := trained.ground) is not None:
                floor = (low if trained.axes[2].sum() > 0 else high)[:, ground[0]]
                floor[:] = floor.mean()
        else:
            low, high = np.array(bounds)
        self._places = np.array([low, high, middles])  # (3, 2, 3): the range of each end and of the middle

    def is_suspect(self, whole: Case) -> bool:
        """By its box alone, which is quick."""
        trial = self._trial(np.array(whole.info.geometry["bounds"]), 1.0, np.eye(3))
        return trial.is_far or trial.oversize > _USUAL_SIZE

    def fit(self, given: Case) -> Fit | None:
        """Of the shape as it was read, not yet mirrored. None if it stands as well as it can."""
        bounds = np.array(given.info.geometry["bounds"])
        as_given = self._trial(bounds, 1.0, np.eye(3))
        trials = [self._trial(bounds, scale, turn) for scale in (1.0, *UNITS) for turn in self._turns()]
        least = min(trial.oversize for trial in trials)
        if least > _ANY_SIZE:
            return None
        trials = [own for own in trials if own.oversize < _USUAL_SIZE * least]
        if as_given.oversize < _ANY_SIZE:  # another unit must explain more than an odd size
            trials = [own for own in trials if own.placing.scale == 1] or [as_given]
        area = given.info.geometry["area"]
        points = QuadraturePoints.of(*given.mesh(), np.sqrt(area / FEWEST_POINTS) if self._in_space.all() else area)
        misfit = functools.partial(self._misfit, given, points)
        up = self._trained.axes[2]
        best, best_misfit = min(
            ((own, misfit(own)) for own in trials),
            key=lambda pair: pair[1] * (1 if up @ pair[0].placing.turn @ up > 0 else _RATHER_UPRIGHT),
        )
        if as_given.oversize < _ANY_SIZE and (
            best_misfit > _ANY_SIZE or misfit(as_given) < _CLEARLY_BETTER * best_misfit
        ):
            best = as_given
        faults = self._faults(best)
        return Fit(best.placing, faults) if faults else None

    def _faults(self, trial: _Trial) -> list[str]:
        scale, turn, _ = trial.placing
        faults = [] if scale == 1 else [f"it looks to be in other units ({UNITS[scale]})"]
        if np.array_equal(self._trained.axes @ turn @ self._trained.axes[[0, 2]].T, [[-1, 0], [0, 0], [0, 1]]):
            faults.append("it faces backwards")
        elif not np.array_equal(turn, np.eye(3)):
            faults.append("it lies on other axes than the training shapes")
        is_moved = trial.is_far or (faults and trial.placing.shift.any())
        return faults + ["it has another origin"] * bool(is_moved)

    def _turns(self) -> Iterator[np.ndarray]:
        """Those that keep a 2-D shape in its plane. The first changes nothing."""
        for order, signs in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
            turn = np.eye(3)[list(order)] * signs + 0
            if np.linalg.det(turn) > 0 and np.array_equal(self._in_space @ np.abs(turn), self._in_space):
                yield turn

    def _trial(self, bounds: np.ndarray, scale: float, turn: np.ndarray) -> _Trial:
        low, high = np.sort(Placing(scale, turn).applied(bounds), axis=0)
        axis, to_plane = self._half_axis, 0.0
        if is_half := axis is not None and high[axis] - low[axis] < _HALF * self._sizes[0, axis]:
            is_at_plane = min(abs(low[axis]), abs(high[axis])) < _FAR * (high[axis] - low[axis])
            to_plane = 0.0 if is_at_plane else -low[axis]
            high[axis] = max(high[axis] + to_plane, -low[axis] - to_plane)
            low[axis] = -high[axis]
        sides = np.maximum(high - low, 1e-30)
        oversize = np.maximum(sides / self._sizes[1], self._sizes[0] / sides)[self._in_space].max()
        # Along each axis, the training shapes have one of their ends or their middle in common.
        own, steadiest = np.array([low, high, (low + high) / 2]), np.ptp(self._places, axis=1).argmin(0)
        excesses = own.clip(self._places[:, 0], self._places[:, 1]) - own
        excess, wanted = (np.choose(steadiest, rows) for rows in (excesses, self._places.mean(1) - own))
        far = _FAR * np.sqrt(self._sizes.mean(0) * self._sizes.mean(0).max())
        are_both_ends_off = excesses[0] * excesses[1] > 0  # unlike those of a longer or a taller variant
        is_far = (np.abs(excess) > np.where(are_both_ends_off, far, 2.5 * far))[self._in_space].any()
        shift = np.where(np.abs(excess) > 0.1 * far, wanted, 0) * self._in_space
        if is_half:
            shift[axis] = to_plane
        return _Trial(Placing(scale, turn, shift), oversize, bool(is_far or to_plane), bool(is_half))

    def _misfit(self, case: Case, points: QuadraturePoints, trial: _Trial) -> float:
        """At most about 1 for a shape like the training shapes. A run that has no score goes by the size."""
        if self._trained.ood is None:
            return trial.oversize
        scale, turn, _ = trial.placing
        centers = trial.placing.applied(points.centers.numpy())
        vectors = points.vectors.numpy() @ turn * scale ** (self._in_space.sum() - 1)
        if trial.is_half:
            heights, image = centers[:, self._half_axis], np.where(np.arange(3) == self._half_axis, -1, 1)
            is_kept = heights * heights.mean() > 1e-9 * heights.mean() ** 2
            centers, vectors = (np.vstack([own[is_kept], own[is_kept] * image]) for own in (centers, vectors))
        placed = (torch.from_numpy(own.astype(np.float32)) for own in (centers, vectors))
        return self._trained.ood.misfit(case, QuadraturePoints(points.faces, next(placed), next(placed)))
