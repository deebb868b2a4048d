"""One shape under one or several conditions, as a function of its deformation's coefficients."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from domino_pipe.cases.forces import COEFFICIENT_NAMES
from domino_pipe.errors import ConfigError, DataError, suggest, warnings_held_in
from domino_pipe.geometry.repair import Triangles
from domino_pipe.inference.conditions import Conditions
from domino_pipe.inference.gradient import (
    by_given_vertex,
    check_differentiable,
    check_length_is_known,
    gradients_of,
    ideal_cl_gradient,
    ideal_cl_of,
)
from domino_pipe.inference.settings import ShapeSettings
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.prediction.comparison import Predicted
from domino_pipe.prediction.optimization.design import HELD_BY_DEFAULT, Design

_STRANGER = 1.1  # a shape that was strange to begin with may become this much more so
_MOST_CONDITIONS = 32
IDEAL_CL = "ideal_cl"


@dataclass(frozen=True)
class Goal:
    """The arguments of `optimize`, which explains them."""

    minimize: str = "cd"
    hold: tuple[str, ...] = ()
    fix: tuple[str, ...] = ()
    release: tuple[str, ...] = ()
    max_move: float | None = None
    steps: int = 20

    def __post_init__(self) -> None:
        choices = {"minimize": COEFFICIENT_NAMES, "hold": COEFFICIENT_NAMES, "release": HELD_BY_DEFAULT}
        for key, names in {"minimize": (self.minimize,), "hold": self.hold, "release": self.release}.items():
            for name in (name for name in names if name not in choices[key]):
                raise ConfigError(f"{key}: {name!r} is not known. {suggest(name, choices[key])}")
        if self.minimize in self.hold:
            raise ConfigError(f"hold: {self.minimize} cannot be both lowered and held. Leave it out.")
        if self.max_move is not None and not 0 < self.max_move < math.inf:
            raise ConfigError(f"max_move: {self.max_move} does not fit. Give a length above 0, in metres.")
        if self.steps < 1:
            raise ConfigError(f"steps: {self.steps} is too few. Give at least 1.")


class Point(NamedTuple):
    """A design that the model knows."""

    coefficients: np.ndarray
    vertices: np.ndarray  # (V, 3)
    predicted: list[Predicted]  # for each of the conditions
    volume: float
    ideal_cl: Sequence[float | None] = ()

    def values(self, name: str) -> np.ndarray:
        return np.array(self.ideal_cl if name == IDEAL_CL else [own.forces.values[name] for own in self.predicted])

    @property
    def strangeness(self) -> float:
        return max(own.shape.ood.strangeness for own in self.predicted)


class Slopes(NamedTuple):
    """Derivatives by the K coefficients."""

    objective: np.ndarray  # (K,)
    held: np.ndarray  # (held coefficients * conditions, K)
    volume: np.ndarray  # (K,)


class OutOfRange(Exception):
    """Says why the model cannot answer for a design."""

    def __init__(self, reason: str, cuts: Sequence[int] = ()) -> None:
        super().__init__(reason)
        self.cuts = cuts  # the vertices at which it cuts itself


class Problem:
    """Every design is on the base's reference area and length, so that a coefficient falls only if its force does.

    A wing that holds Cl holds that of its circulation too. Else the search would find cambers that lose true lift,
    and so drag, while the network believes that the lift stays.
    """

    def __init__(
        self,
        trained: TrainedModel,
        settings: ShapeSettings,
        given: Triangles,
        origin: str,
        conditions: Sequence[Conditions],
        goal: Goal,
        chunk_size: int | None = None,
    ) -> None:
        check_differentiable(trained, goal.minimize)
        if not 0 < len(conditions) <= _MOST_CONDITIONS:
            raise ConfigError(f"conditions: there are {len(conditions)}. Give from 1 to {_MOST_CONDITIONS}.")
        self.goal, self.given, self._origin, self._conditions = goal, given, origin, conditions
        self.model, self._sizes = ShapeModel(trained, chunk_size, settings), dict[str, float]()
        predicted = self._predicted(given.vertices)
        first, values = predicted[0].shape, predicted[0].forces.values
        for name in (goal.minimize, *goal.hold):
            check_length_is_known(trained, first, name)
        self._sizes = {name: size for name in ("area", "length") if (size := values[f"reference_{name}"])}
        # The base has passed for well placed, and small moves cannot change that.
        raw = replace(settings.raw, accept=(*settings.raw.accept, "misplaced_shape"))
        self.model = ShapeModel(trained, chunk_size, settings._replace(raw=raw))
        self.design = Design(trained, given, first, predicted[0].forces.points, goal.fix, goal.release, goal.max_move)
        unmoved, vertices = np.zeros(self.design.deformation.size), self.design.vertices
        self.base = self._point(unmoved, vertices, predicted)
        self.held = (*goal.hold, *[IDEAL_CL] * ("cl" in goal.hold and None not in self.base.ideal_cl))

    def at(self, coefficients: np.ndarray) -> Point:
        """Raises OutOfRange."""
        vertices = self.design.moved(coefficients)
        if cuts := self.design.cuts(vertices).tolist():
            raise OutOfRange("the surface would cut itself", cuts)
        try:
            with warnings_held_in([]):
                point = self._point(coefficients, vertices, self._predicted(vertices))
        except DataError as error:
            raise OutOfRange(f"the shape would be refused ({str(error).removeprefix(f'{self._origin}: ')})") from None
        if point.strangeness > (limit := max(1, _STRANGER * self.base.strangeness)):
            raise OutOfRange(f"the shape would be unlike the training shapes, with a strangeness above {limit:.2f}")
        if IDEAL_CL in self.held and None in point.ideal_cl:
            raise OutOfRange("the shape would be no wing with a sharp trailing edge")
        known = _complaints(self.base)
        for kind, text in _complaints(point).items():
            if kind not in known:
                raise OutOfRange(f"the shape would leave the model's range ({text})")
        return point

    def held_values(self, point: Point) -> np.ndarray:
        """In the order of `Slopes.held`."""
        return np.ravel([point.values(name) for name in self.held])

    def slopes(self, point: Point) -> Slopes:
        trained, deformation, rows = self.model.trained, self.design.deformation, []
        for shape, _ in point.predicted:
            gradients = gradients_of(trained, shape, (self.goal.minimize, *self.goal.hold), self.model.chunk_size)
            for gradient in [*gradients, ideal_cl_gradient(trained, shape)] if IDEAL_CL in self.held else gradients:
                by_vertex = by_given_vertex(gradient, shape, point.vertices, self.given.faces)
                rows.append(deformation.pulled_back(point.coefficients, by_vertex))
        by_name = np.reshape(rows, (len(point.predicted), -1, deformation.size)).swapaxes(0, 1)
        of_volume = deformation.pulled_back(point.coefficients, self.design.volume(point.vertices)[1])
        return Slopes(by_name[0].mean(0), by_name[1:].reshape(-1, deformation.size), of_volume)

    def _point(self, coefficients: np.ndarray, vertices: np.ndarray, predicted: list[Predicted]) -> Point:
        ideal_cl = [ideal_cl_of(self.model.trained, shape) for shape, _ in predicted]
        return Point(coefficients, vertices, predicted, self.design.volume(vertices)[0], ideal_cl)

    def _predicted(self, vertices: np.ndarray) -> list[Predicted]:
        triangles, found = self.given._replace(vertices=vertices), []
        shape: Shape | None = None
        for conditions in self._conditions:
            shape = self.model.shape_of(triangles, conditions, self._origin, earlier=shape, sizes=self._sizes)
            found.append(Predicted(shape, self.model.forces(shape)))
        return found


def _complaints(point: Point) -> dict[str, str]:
    """Each clause of its warnings, by its words without their numbers. Strangeness has a limit of its own."""
    texts = [text for own in point.predicted for text in own.shape.case.info.warnings if "strangeness" not in text]
    clauses = [clause.strip(" .") for text in texts for clause in text.rpartition("with CFD:")[2].split(";")]
    return {re.sub(r"[^a-z ]|\be\b", "", clause): clause for clause in clauses}
