"""Lowers a coefficient by SciPy's SLSQP, and ends on a design that meets every constraint.

The variables x are scaled so that a step of length 1 downhill is a modest move, and gains about 1. The objective is

    (C(x) - C(0)) / gain + stiffness |x|^2 / 2,

whose second term keeps a move from growing where it gains little. A design that the model does not know scores worse
than the last, so that the line search backs away from it.
"""

import contextlib
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.prediction.optimization.problem import IDEAL_CL, OutOfRange, Point, Problem, Slopes
from domino_pipe.runtime.progress import Progress

_FIRST_STEP, _STIFFNESS = 0.35, 0.02  # the first is a share of the largest move
_LEAST_GAIN = 0.02  # of the first step's
_HELD_SHARE, _HELD_MOST = 0.01, 0.008  # of a held coefficient or of Cd, whichever is larger; and as a number
_HELD_IDEAL, _HELD_VOLUME = 0.015, 1e-4
_MOST_SEARCHES, _MOST_REFUSALS, _MOST_CORRECTIONS, _TRIALS_A_STEP = 3, 5, 5, 2


class Outcome(NamedTuple):
    best: Point
    steps: list[dict[str, Any]]  # from the base to the best
    stopped: str  # why, as a clause


class _Stop(Exception):
    """Says why the search ends."""


def searched(problem: Problem) -> Outcome:
    """Two walls that lie close together can block the search. They are then pinned, and it starts again."""
    outcomes: list[Outcome] = []
    for _ in range(_MOST_SEARCHES):
        with Progress("optimize") as progress:
            search = _Search(problem, progress)
            stopped, best = search.run(), problem.base
            while len(search.path) > 1 and best is problem.base:
                best = search.corrected(*search.path.pop())
            progress.update(1, f"{problem.goal.minimize} {search.objective(best):.4f}")
        points = [*(point for point, _ in search.path), *[best] * (best is not problem.base)]
        outcomes.append(Outcome(best, [_row(problem, step, point) for step, point in enumerate(points)], stopped))
        cuts = [row for refusal in search.refusals for row in refusal.cuts]
        if not cuts or str(search.refusals[-1]) not in stopped:
            break
        problem.design.pin(np.unique(cuts))
    return min(outcomes, key=lambda outcome: outcome.steps[-1][problem.goal.minimize])


class _Search:
    """`path` holds each design that SLSQP has stepped to, with its slopes."""

    def __init__(self, problem: Problem, progress: Progress) -> None:
        self._problem, self._progress, base = problem, progress, problem.base
        first = problem.slopes(base)
        self.path = [(base, first)]
        downhill = first.objective / (np.linalg.norm(first.objective) + 1e-300)
        self._scale = _FIRST_STEP / (
            np.linalg.norm(problem.design.deformation.unbounded(downhill), axis=1).max() + 1e-30
        )
        self._gain = self._scale * np.linalg.norm(first.objective) + 1e-30
        self._targets = problem.held_values(base)
        sizes = np.maximum(np.abs(self._targets), np.abs(base.values("cd")).mean())
        is_ideal = np.repeat([name == IDEAL_CL for name in problem.held], len(base.predicted))
        self._slack = np.where(is_ideal, _HELD_IDEAL, np.minimum(_HELD_SHARE * sizes, _HELD_MOST))
        self._held_rates = self._scale * np.linalg.norm(first.held, axis=1) + 1e-30
        self._volume_rate = self._scale * np.linalg.norm(first.volume) + 1e-30
        self._holds_volume = "volume" in problem.design.held
        self._tried: tuple[np.ndarray, Point | None] = base.coefficients, base
        self._trials, self.refusals = 0, list[OutOfRange]()

    def objective(self, point: Point) -> float:
        return float(point.values(self._problem.goal.minimize).mean())

    def run(self) -> str:
        """Returns why it stopped."""
        from scipy.optimize import minimize

        constraints = [{"type": "ineq", "fun": self._room, "jac": self._room_slopes}] * bool(len(self._targets))
        constraints += [{"type": "eq", "fun": self._swelling, "jac": self._swelling_slope}] * self._holds_volume
        start, options = self._problem.base.coefficients, {"maxiter": self._problem.goal.steps + 1, "ftol": _LEAST_GAIN}
        try:
            result = minimize(
                self._score, start, jac=self._score_slope, method="SLSQP", constraints=constraints, options=options
            )
            self._slopes_at(result.x)
        except _Stop as stop:
            return str(stop)
        return f"with a further step, {self.refusals[-1]}" if self.refusals else "a further step would gain little"

    def corrected(self, point: Point, slopes: Slopes) -> Point:
        """The nearest design that holds what it must, by Newton's steps. The base, if none is found that is better."""
        problem = self._problem
        matrix = np.vstack(
            [slopes.held / self._held_rates[:, None], *[slopes.volume / self._volume_rate] * self._holds_volume]
        )
        with contextlib.suppress(OutOfRange):
            for _ in range(_MOST_CORRECTIONS):
                errors, swelling = problem.held_values(point) - self._targets, point.volume - problem.base.volume
                is_swollen = self._holds_volume and abs(swelling) > _HELD_VOLUME * abs(problem.base.volume)
                if not is_swollen and (np.abs(errors) <= self._slack).all():
                    return point if self.objective(point) < self.objective(problem.base) else problem.base
                excesses = (errors - errors.clip(-self._slack / 2, self._slack / 2)) / self._held_rates
                wanted = np.append(excesses, [swelling / self._volume_rate] * self._holds_volume)
                point = problem.at(point.coefficients - np.linalg.lstsq(matrix, wanted, rcond=0.02)[0])
        return problem.base

    def _point_at(self, x: np.ndarray) -> Point | None:
        coefficients = self._scale * x
        if not np.array_equal(coefficients, self._tried[0]):
            self._trials += 1
            if self._trials > _TRIALS_A_STEP * self._problem.goal.steps + _MOST_REFUSALS:
                raise _Stop("a further step would gain little")
            try:
                self._tried = coefficients, self._problem.at(coefficients)
            except OutOfRange as refusal:
                self._tried = coefficients, None
                self.refusals.append(refusal)
                if len(self.refusals) >= _MOST_REFUSALS:
                    raise _Stop(f"with a further step, {refusal}") from None
        return self._tried[1]

    def _slopes_at(self, x: np.ndarray) -> Slopes:
        """SLSQP asks for these only where it has stepped to."""
        point, goal = self._point_at(x), self._problem.goal
        if point is None:
            raise _Stop(f"with a further step, {self.refusals[-1]}")
        if point is not self.path[-1][0]:
            is_last = len(self.path) == goal.steps
            self.path.append((point, self.path[-1][1] if is_last else self._problem.slopes(point)))
            if is_last:
                raise _Stop(f"it has taken its {goal.steps} step(s)")
            self._progress.update((len(self.path) - 1) / goal.steps, f"{goal.minimize} {self.objective(point):.4f}")
        return self.path[-1][1]

    def _score(self, x: np.ndarray) -> float:
        point = self._point_at(x)
        known = point or self.path[-1][0]
        change = (self.objective(known) - self.objective(self._problem.base)) / self._gain
        return change + _STIFFNESS * np.square(known.coefficients / self._scale).sum() / 2 + (point is None)

    def _score_slope(self, x: np.ndarray) -> np.ndarray:
        return self._slopes_at(x).objective * self._scale / self._gain + _STIFFNESS * x

    def _room(self, x: np.ndarray) -> np.ndarray:
        """How far each held coefficient lies within half its slack, on either side."""
        errors = self._problem.held_values(self._point_at(x) or self.path[-1][0]) - self._targets
        return np.ravel((self._slack / 2 + np.array([errors, -errors])) / self._held_rates)

    def _room_slopes(self, x: np.ndarray) -> np.ndarray:
        slopes = self._slopes_at(x).held * self._scale / self._held_rates[:, None]
        return np.vstack([slopes, -slopes])

    def _swelling(self, x: np.ndarray) -> float:
        return ((self._point_at(x) or self.path[-1][0]).volume - self._problem.base.volume) / self._volume_rate

    def _swelling_slope(self, x: np.ndarray) -> np.ndarray:
        return self._slopes_at(x).volume * self._scale / self._volume_rate


def _row(problem: Problem, step: int, point: Point) -> dict[str, Any]:
    """A row of `steps.csv`. Its coefficients are means over the conditions."""
    names = dict.fromkeys(("cd", "cl", problem.goal.minimize, *problem.goal.hold))
    row: dict[str, Any] = {"step": step} | {name: float(point.values(name).mean()) for name in names}
    row["largest_move"] = float(np.linalg.norm(point.vertices - problem.base.vertices, axis=1).max())
    row["volume_change"] = point.volume / problem.base.volume - 1
    return row | {"strangeness": point.strangeness if point.predicted[0].shape.ood.similar else None}
