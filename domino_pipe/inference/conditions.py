"""The flow conditions of a prediction: one set of them, or every combination of lists."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.cases.angles import ANGLES
from domino_pipe.cases.case import Case
from domino_pipe.cases.fields import extra_columns
from domino_pipe.cases.units import check_conditions
from domino_pipe.config.coercion import is_list
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError, listing, suggest
from domino_pipe.inference.inflow import SPEED, Inflow
from domino_pipe.kernels.arrays import to_host
from domino_pipe.runs.description import InflowRanges

DENSITY = "air_density"
_MOST_COMBINATIONS = 10_000
_SAME = 1e-4  # values that differ by a smaller share were only rounded


class Conditions(NamedTuple):
    values: dict[str, list[float]]  # the run's own in its order, and then a density if only the user gave one
    assumed: tuple[str, ...]  # those of the speed and the density that were left out
    angles: tuple[tuple[str, float], ...] = ()  # the inflow's, if they varied in training

    @property
    def with_angles(self) -> dict[str, list[float]]:
        return self.values | {name: [angle] for name, angle in self.angles}

    def notes(self) -> list[str]:
        """For every output to repeat."""
        values = self.values | ({SPEED: [math.hypot(*self.values[SPEED])]} if self.angles else {})
        texts = {name: listing(f"{value:g}" for value in values[name]) for name in self.assumed}
        return [f"{name} was not given, so its reference value is used: {text}." for name, text in texts.items()]


def inflow_of(ranges: InflowRanges | None, normalization: Normalization) -> Inflow | None:
    """None for a run that takes a speed along its one direction."""
    if ranges is None or _only_direction(normalization) is not None:
        return None
    return Inflow(ranges, normalization.references)


def completed(given: Any, normalization: Normalization, inflow: Inflow | None) -> Conditions:
    """Of values by name, or of bare ones. Refuses what the model cannot answer for."""
    references, offered = normalization.references, inflow.offered if inflow else []
    given = _by_name(given, references)
    for name in given.keys() - {*references, *offered, DENSITY}:
        if name in ANGLES:
            raise ConfigError(
                f"{name}: this run knows of no angle, since its inflow had one direction or an earlier release "
                f"trained it. Leave {name} out, or train on cases where it varies."
            )
        raise ConfigError(f"{name}: the model has no such condition. {suggest(name, [*references, *offered])}")
    values = {}
    for name in dict.fromkeys([*references, *(name for name in given if name not in offered)]):
        if inflow and name == SPEED:
            values[name] = inflow.velocity({key: _numbers(key, given[key]) for key in given.keys() & {name, *offered}})
        elif name in given:
            values[name] = _checked(name, given[name], normalization)
        else:
            values[name] = _left_out(name, normalization)
    check_conditions(values, "conditions")
    left_out = [name for name in (SPEED, DENSITY) if name in references and name not in given]
    assumed = tuple(name for name in left_out if name == SPEED or has_varied(name, normalization))
    return Conditions(values, assumed, tuple(inflow.angles(values[SPEED]).items()) if inflow else ())


def combinations(
    given: Mapping[str, Any], normalization: Normalization, inflow: Inflow | None
) -> dict[str, Conditions]:
    """By what each adds to a result's name. A list of a condition's values stands for each of them."""
    lists = {name: value for name, value in given.items() if _is_list_of_values(name, given, normalization, inflow)}
    if (count := math.prod(map(len, lists.values()))) > _MOST_COMBINATIONS:
        raise ConfigError(f"{listing(lists)}: {count:,} combinations are over {_MOST_COMBINATIONS:,}. Give fewer.")
    found = {}
    for values in itertools.product(*lists.values()):
        own = dict(zip(lists, values, strict=True))
        conditions = completed({**given, **own}, normalization, inflow)
        found[name_ending({name: _numbers(name, own[name]) for name in own if len(lists[name]) > 1})] = conditions
    return found


def name_ending(values: Mapping[str, Sequence[float]]) -> str:
    return "".join(f"_{name}" + "".join(f"_{value:.12g}" for value in own) for name, own in values.items())


def condition_columns(values: Mapping[str, Sequence[float]]) -> dict[str, float]:
    columns: dict[str, float] = {}
    for name, own in values.items():
        columns.update(zip(extra_columns(name, len(own)), own, strict=True))
    return columns


def trained_range(name: str, normalization: Normalization) -> np.ndarray:
    """(2, components): the lowest and the highest value of each."""
    count = len(normalization.references[name])
    return np.array([normalization.ranges[name if count == 1 else f"{name}[{place}]"] for place in range(count)]).T


def has_varied(name: str, normalization: Normalization) -> bool:
    return name in normalization.references and not _is_constant(trained_range(name, normalization)).all()


def only_speed(cases: Sequence[Case]) -> float | None:
    """That of cases whose inflow is a vector of one length."""
    inflows = [case.info.conditions.get(SPEED, []) for case in cases]
    speeds = np.array([np.linalg.norm(inflow) for inflow in inflows])
    is_one_speed = any(len(inflow) == 3 for inflow in inflows) and np.ptp(speeds) < 1e-3 * speeds.mean()
    return float(speeds.mean()) if is_one_speed else None


def _is_constant(ends: np.ndarray) -> np.ndarray:
    """A mask of the components of a range (2, components)."""
    return ends[1] - ends[0] <= 1e-7 * np.abs(ends).max()


def _only_direction(normalization: Normalization) -> np.ndarray | None:
    """That of an inflow which was given as a vector, if it was the same in all training cases."""
    ends = trained_range(SPEED, normalization)
    is_along_an_axis = np.count_nonzero(ends.any(axis=0)) == 1 and ends[0] @ ends[1] > 0
    if ends.shape[1] == 3 and (is_along_an_axis or _is_constant(ends).all()):
        return ends[0] / np.linalg.norm(ends[0])
    return None


def _left_out(name: str, normalization: Normalization) -> list[float]:
    """The one value that it had in training. For a speed or a density, its reference, if training covered that."""
    low, high = ends = trained_range(name, normalization)
    if not has_varied(name, normalization):
        return low.tolist()
    if name not in (SPEED, DENSITY) or (len(low) == 3 and _only_direction(normalization) is None):
        example = ",".join(f"{value:.4g}" for value in ends.mean(0))
        raise ConfigError(
            f"{name}: it varied in training ({_range_text(ends)}), so the result depends on it. Give it, as in "
            f"{name}={example if len(low) == 1 else f'[{example}]'}."
        )
    reference = np.array(normalization.references[name])
    return np.where((low <= reference) & (reference <= high), reference, ends.mean(0)).tolist()


def _checked(name: str, value: Any, normalization: Normalization) -> list[float]:
    numbers, count = _numbers(name, value), len(normalization.references.get(name, [1]))
    direction = _only_direction(normalization) if name == SPEED else None
    if direction is not None and len(numbers) == 1 and numbers[0] > 0:
        return (numbers[0] * direction).tolist()
    if name == SPEED and (count, len(numbers)) == (1, 3):
        raise _takes_no_direction(numbers)
    if len(numbers) != count:
        raise ConfigError(f"{name}: {value!r} does not fit. Give {count} plain number(s).")
    if name == DENSITY or (name == SPEED and count == 1):  # the fields and the forces are scaled by these
        return numbers
    ends, size = trained_range(name, normalization), np.linalg.norm(numbers)
    expected = np.where(_is_constant(ends), ends[0], numbers) if direction is None else size * direction
    if np.abs(expected - numbers).max() > _SAME * max(size, np.abs(ends).max()):
        raise ConfigError(
            f"{name}: every training case had {_range_text(ends)}, so the model cannot tell what "
            f"{listing(f'{own:g}' for own in numbers)} would change. Keep to that, or train on cases where it varies."
        )
    return numbers


def _is_list_of_values(
    name: str, given: Mapping[str, Any], normalization: Normalization, inflow: Inflow | None
) -> bool:
    value, names_an_angle = given[name], inflow and given.keys() & inflow.offered
    if not is_list(value) or not value:
        return False
    if is_list(value[0]):
        return True
    count = len(normalization.references.get(name, [1]))
    if name != SPEED or name not in normalization.references:
        return count == 1
    if len(value) != 3:
        return count == 1 or inflow is not None or _only_direction(normalization) is not None
    if count == 3 and not (inflow and names_an_angle):
        return False
    # Three speeds are of one size, and a velocity's components are not.
    least = inflow.ranges["speed"][0] if inflow else trained_range(name, normalization)[0, 0]
    numbers = np.array(_numbers(name, value))
    return numbers.min() > 0 and np.median(numbers) > min(least, numbers.max()) / 2


def _takes_no_direction(velocity: Sequence[float]) -> ConfigError:
    return ConfigError(
        f"{SPEED}: {velocity} looks like a velocity, but this run was trained on speeds along one direction, and takes "
        f"no other. Give the speed, {SPEED}={np.linalg.norm(velocity):.4g}; or train on cases whose "
        f"raw.conditions.{SPEED} is a vector. If they are three speeds, give them in two calls."
    )


def _range_text(ends: np.ndarray) -> str:
    texts = [f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}" for low, high in ends.T]
    return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"


def _by_name(given: Any, references: Mapping[str, Sequence[float]]) -> Mapping[str, Any]:
    """Bare values are taken in the order of the references, and may stop short of the last."""
    if given is None or isinstance(given, Mapping):
        return given or {}
    ends = np.cumsum([len(reference) for reference in references.values()])
    shares = np.split(np.ravel(to_host(given)), ends[:-1])
    return {name: values for name, values in zip(references, shares, strict=True) if len(values)}


def _numbers(name: str, value: Any) -> list[float]:
    try:
        return np.array(to_host(value), float).ravel().tolist()
    except (TypeError, ValueError):
        raise ConfigError(f"{name}: {value!r} does not fit. Give plain numbers.") from None
