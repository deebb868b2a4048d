"""`dp.optimize`, and what it tells of its result."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from domino_pipe.config.coercion import is_list
from domino_pipe.config.schema import as_tuple
from domino_pipe.config.syntax import parse_overrides
from domino_pipe.inference.conditions import Conditions, combinations, completed
from domino_pipe.inference.settings import ARRAY_KEYS, ShapeSettings, checked_sizes
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.inference.uncertainty.intervals import COEFFICIENTS
from domino_pipe.models.building import GivenModel
from domino_pipe.prediction.arrays import ORIGIN, given_triangles, like_given
from domino_pipe.prediction.comparison import change_interval
from domino_pipe.prediction.optimization.design import HELD_BY_DEFAULT
from domino_pipe.prediction.optimization.problem import Goal, Problem
from domino_pipe.prediction.optimization.search import Outcome, searched
from domino_pipe.runtime.devices import Device

_CONFIRMED = 0.6  # on average, over the shapes that docs/trust.md names


def optimize(
    run: str | os.PathLike[str],
    vertices: Any,
    faces: Any,
    conditions: Any = None,
    *,
    minimize: str = "cd",
    hold: str | Sequence[str] = (),
    fix: str | Sequence[str] = (),
    max_move: float | None = None,
    release: str | Sequence[str] = (),
    steps: int = Goal.steps,
    patches: Any = None,
    area: float | str | None = None,
    length: float | None = None,
    device: Device = "auto",
    checkpoint: str = "latest",
    model: GivenModel = None,
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
) -> dict[str, Any]:
    """Deforms a shape smoothly so that a coefficient falls, as far as the model knows the shapes on the way.

    The result keeps the shape's volume, its left-right symmetry if it has one, and whatever touches the ground. It
    never cuts itself. All coefficients are on the given shape's reference area and length.

    Args:
        run: A run's folder, or one of its checkpoints.
        vertices: (V, 3), or (V, 2) for a 2-D run, as for a `Predictor`.
        faces: (F, 3), or the segments (F, 2).
        conditions: Values by name. With a list of such mappings, or a list as a value, the mean over all is lowered.
        minimize: "cd", "cl", "cs", "c_roll", "c_pitch" or "c_yaw".
        hold: Those coefficients that keep their values, under each of the conditions.
        fix: The patches that do not move, by name or by pattern.
        max_move: The farthest that any vertex may move. By default, a quarter of the volume over the wetted area.
        release: Those of "volume", "symmetry" and "ground" that need not be kept.
        steps: The most steps that the optimiser takes.
        patches: A name for each face.
        area: As for a `Predictor`'s call.
        length: As for a `Predictor`'s call.
        device: As for a `Predictor`.
        checkpoint: As for a `Predictor`.
        model: As for a `Predictor`.
        overrides: As for a `Predictor`.

    Returns:
        A dict. `vertices` are the new ones, for the same faces; they are the given ones if nothing better was found.
        `steps` has the predicted coefficients, the `largest_move`, the `volume_change` and the `strangeness` after each
        step, from the given shape to the result. `change` is that of the lowered coefficient, and `change_interval` is
        meant to hold the solver's change 9 times in 10, or is None. `stopped` says why the search ended. `max_move`
        is the limit that applied, and `warnings` are the result's.

    Raises:
        DataError: The arrays are no valid shape, or it does not stand as the training shapes did.
        ConfigError: The model cannot be differentiated, or an argument or a condition is wrong.
    """
    goal = goal_of(minimize, hold, fix, release, max_move, steps)
    trained = TrainedModel(run, device, checkpoint, model)
    settings = ShapeSettings.of(trained, parse_overrides(overrides), ARRAY_KEYS)
    settings = settings._replace(references=settings.references | checked_sizes({"area": area, "length": length}))
    given = given_triangles(trained, vertices, faces, patches)
    problem = Problem(trained, settings, given, ORIGIN, all_conditions(trained, conditions), goal)
    outcome = searched(problem)
    return {"vertices": like_given(trained, outcome.best.vertices, vertices)} | summary_of(problem, outcome)


def goal_of(minimize: str, hold: Any, fix: Any, release: Any, max_move: float | None, steps: int) -> Goal:
    """Each of the lists may be one name. Naming in `hold` what is held anyway does no harm."""
    minimize, *held = (str(name).lower() for name in (minimize, *as_tuple(hold)))
    held = [name for name in dict.fromkeys(held) if name not in HELD_BY_DEFAULT]
    return Goal(minimize, tuple(held), as_tuple(fix), as_tuple(release), max_move, steps)


def all_conditions(trained: TrainedModel, given: Any) -> list[Conditions]:
    if isinstance(given, Mapping):
        return list(combinations(given, trained.normalization, trained.inflow).values())
    if is_list(given) and all(isinstance(own, Mapping) or is_list(own) for own in given):
        return [conditions for own in given for conditions in all_conditions(trained, own)]
    return [completed(given, trained.normalization, trained.inflow)]


def searched_interval(change: float, half_width: float) -> tuple[float, float]:
    """A search finds the model's errors along with the true gains, so the solver confirms only a share of its change.

    `half_width` is that of the interval which a change to a shape that was not searched for would get.
    """
    reach = math.hypot(half_width, (1 - _CONFIRMED) * change)
    return _CONFIRMED * change - reach, _CONFIRMED * change + reach


def summary_of(problem: Problem, outcome: Outcome) -> dict[str, Any]:
    name, pairs = problem.goal.minimize, list(zip(problem.base.predicted, outcome.best.predicted, strict=True))
    bounds = [change_interval(base.forces, best.forces, name) if name in COEFFICIENTS else None for base, best in pairs]
    change = outcome.steps[-1][name] - outcome.steps[0][name]
    return {
        "steps": outcome.steps,
        "change": change,
        "change_interval": None if None in bounds else searched_interval(change, np.diff(np.array(bounds)).mean() / 2),
        "stopped": f"It stopped because {outcome.stopped}.",
        "max_move": problem.design.max_move,
        "warnings": list(dict.fromkeys(text for _, best in pairs for text in best.shape.case.info.warnings)),
    }
