"""The flow conditions of a prediction: one set of them, or every combination of lists."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from domino_pipe.cases.fields import extra_columns
from domino_pipe.cases.units import check_conditions
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError, listing, suggest, warn
from domino_pipe.kernels.arrays import to_host

Conditions = dict[str, list[float]]
_MOST_COMBINATIONS = 10_000


def completed(given: Any, normalization: Normalization, origin: str) -> Conditions:
    """Of values by name, or of bare ones."""
    references = normalization.references
    given = _by_name(given, references)
    for name in given.keys() - references.keys():
        raise ConfigError(f"{name}: the model has no such condition. {suggest(name, references)}")
    conditions = {
        name: _as_numbers(name, given[name], len(reference)) if name in given else _usual(name, normalization)
        for name, reference in references.items()
    }
    check_conditions(conditions, origin)
    return conditions


def combinations(given: Mapping[str, Any], normalization: Normalization) -> dict[str, Conditions]:
    """By what each adds to a result's name. A list of a condition's values stands for each of them."""
    references, lists = normalization.references, {}
    for name, value in given.items():
        if name in references and isinstance(value, list | tuple) and value:
            is_scalar = len(references[name]) == 1
            if is_scalar or isinstance(value[0], list | tuple):
                lists[name] = [_as_numbers(name, own, len(references[name])) for own in value]
    if (count := math.prod(map(len, lists.values()))) > _MOST_COMBINATIONS:
        raise ConfigError(f"{listing(lists)}: {count:,} combinations are over {_MOST_COMBINATIONS:,}. Give fewer.")
    first = completed({**given, **{name: values[0] for name, values in lists.items()}}, normalization, "conditions")
    found = {}
    for values in itertools.product(*lists.values()):
        own = dict(zip(lists, values, strict=True))
        check_conditions(first | own, "conditions")
        words = [[name, *(f"{value:.12g}" for value in own[name])] for name in own if len(lists[name]) > 1]
        found["".join(f"_{word}" for word in itertools.chain(*words))] = first | own
    return found


def condition_columns(conditions: Conditions) -> dict[str, float]:
    columns: dict[str, float] = {}
    for name, values in conditions.items():
        columns.update(zip(extra_columns(name, len(values)), values, strict=True))
    return columns


def _usual(name: str, normalization: Normalization) -> list[float]:
    """Its reference value if training covered that, or else the middle of its range."""
    usual, has_varied, reference = [], False, normalization.references[name]
    for place, value in enumerate(reference):
        low, high = normalization.ranges[name if len(reference) == 1 else f"{name}[{place}]"]
        usual.append(float(value if low <= value <= high else (low + high) / 2))
        has_varied |= low < high
    if has_varied:
        warn(f"{name} was not given, so {listing(f'{value:g}' for value in usual)} is used.")
    return usual


def _by_name(given: Any, references: Mapping[str, Sequence[float]]) -> Mapping[str, Any]:
    """Bare values are taken in the order of the references, and may stop short of the last."""
    if given is None or isinstance(given, Mapping):
        return given or {}
    ends = np.cumsum([len(reference) for reference in references.values()])
    shares = np.split(np.ravel(to_host(given)), ends[:-1])
    return {name: values for name, values in zip(references, shares, strict=True) if len(values)}


def _as_numbers(name: str, value: Any, count: int) -> list[float]:
    try:
        return np.array(to_host(value), float).reshape(count).tolist()
    except (TypeError, ValueError):
        raise ConfigError(f"{name}: {value!r} does not fit. Give {count} plain number(s).") from None
