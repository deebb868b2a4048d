"""Checks plain values against a dataclass's type hints, and says which key is wrong."""

import dataclasses
import functools
import math
import numbers
import os
import re
import types
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

from domino_pipe.errors import ConfigError, suggest


class Range(NamedTuple):
    """Inclusive limits of a number; with `above`, the lower one is excluded."""

    low: float
    high: float = math.inf
    above: bool = False


class _Mismatch(ConfigError):
    """The value is of another kind altogether, so a union may try its next member."""


_hints: Any = functools.cache(functools.partial(get_type_hints, include_extras=True))


class Section:
    """Base of the frozen config dataclasses: each field is checked, and converted to its declared type."""

    def __post_init__(self) -> None:
        for name, hint in _hints(type(self)).items():
            object.__setattr__(self, name, coerce(getattr(self, name), hint, name))
        self.check()

    def check(self) -> None:
        """Rules that span several fields."""


def coerce(value: Any, hint: Any, key: str) -> Any:
    """`value` as the type `hint`, or a ConfigError that names `key`."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return value
    if hasattr(value, "tolist"):
        value = value.tolist()
    if origin is Annotated:
        return _within(coerce(value, arguments[0], key), arguments[1], key)
    if origin in (Union, types.UnionType):
        return _first_fit(value, arguments, key)
    if origin is Literal and isinstance(value, str):
        if value not in arguments:
            raise ConfigError(f"{key}: '{value}' is not a known value. {suggest(value, arguments)}")
        return value
    if origin is Literal and value is None and "none" in arguments:
        return "none"
    if origin is tuple and isinstance(value, list | tuple):
        members = [arguments[0]] * len(value) if arguments[-1] is Ellipsis else arguments
        if len(members) == len(value):
            return tuple(coerce(item, member, key) for item, member in zip(value, members, strict=True))
    if origin is dict and isinstance(value, Mapping):
        return {str(name): coerce(item, arguments[1], f"{key}.{name}") for name, item in value.items()}
    if isinstance(hint, type) and issubclass(hint, Section):
        if isinstance(value, hint):
            return value
        if isinstance(value, Mapping):
            return _section(value, hint, key)
    if (
        hint in (int, float)
        and isinstance(value, str)
        and re.fullmatch(r"[+-]?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?", value)
    ):
        value = float(value) if hint is float or not value.isdigit() else int(value)  # a number in quotes
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
    if hint is float and is_number:
        return float(value)
    if hint is int and is_number and value == int(value):
        return int(value)
    if hint is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if hint is bool and isinstance(value, bool):
        return value
    raise _Mismatch(f"{key}: {value!r} does not fit. Give {_describe(hint)}.")


def _section(values: Mapping[str, Any], kind: type, key: str) -> Any:
    prefix = f"{key}." if key else ""
    for name in values:
        if name not in _hints(kind):
            raise ConfigError(f"{prefix}{name}: no such key. {suggest(name, _hints(kind))}")
    try:
        return kind(**values)
    except ConfigError as error:
        raise ConfigError(f"{prefix}{error}") from None


def _first_fit(value: Any, members: tuple[Any, ...], key: str) -> Any:
    if type(None) in members and (value is None or (isinstance(value, str) and value in ("None", "none"))):
        return None
    for member in members:
        try:
            return coerce(value, member, key)
        except _Mismatch:
            continue
    raise _Mismatch(f"{key}: {value!r} does not fit. Give {' or '.join(map(_describe, members))}.")


def _within(value: float, limits: Range, key: str) -> float:
    if value < limits.low or (limits.above and value == limits.low):
        raise ConfigError(
            f"{key}: {value} is too small. Give {'more than' if limits.above else 'at least'} {limits.low}."
        )
    if value > limits.high:
        raise ConfigError(f"{key}: {value:,} is over the limit of {limits.high:,}. Give a smaller value.")
    return value


def _describe(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _describe(arguments[0])
    if origin is Literal:
        return "one of " + ", ".join(arguments)
    if origin is tuple:
        count = "" if arguments[-1] is Ellipsis else f" of {len(arguments)}"
        return f"a list{count}, each {_describe(arguments[0])}"
    words = {
        int: "a whole number",
        float: "a number (with a decimal point, no unit)",
        str: "text",
        bool: "true or false",
        type(None): "null",
    }
    return words.get(hint, "a mapping of keys to values")


def plain(value: Any) -> Any:
    """A section as nested dicts and lists, fit for JSON, YAML or a checkpoint."""
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def differences(old: Any, new: Any, key: str = "") -> dict[str, tuple[Any, Any]]:
    """Dotted keys at which two plain configs differ, with both values."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if old == new else {key: (old, new)}
    found: dict[str, tuple[Any, Any]] = {}
    for name in old | new:
        found |= differences(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    return found
