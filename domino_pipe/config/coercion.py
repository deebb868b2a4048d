"""Has pydantic check a dataclass's fields, and words its findings as one message that names the key."""

import dataclasses
import functools
import os
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BeforeValidator, ConfigDict, GetCoreSchemaHandler, TypeAdapter, ValidationError
from pydantic_core import CoreSchema, ErrorDetails, PydanticKnownError, core_schema

from domino_pipe.errors import ConfigError, suggest

NULL_WORDS = ("None", "none")
_RULES = ConfigDict(strict=True, allow_inf_nan=False)  # strictly, a bool is no number and a set is no list

# By pydantic's type of error: what is wrong with a value of the right kind, and what another should have been.
_FAULTS = {
    "greater_than": "{input} is too small. Give more than {gt:g}.",
    "greater_than_equal": "{input} is too small. Give at least {ge:g}.",
    "less_than_equal": "{input} is over the limit of {le:,}. Give a smaller value.",
    "too_long": "{input!r} does not fit. Give a list of {max_length}.",
}
_KINDS = {
    "int_type": "a whole number",
    "float_type": "a number (with a decimal point, no unit)",
    "finite_number": "a finite number",
    "string_type": "text",
    "bool_type": "true or false",
    "tuple_type": "a list",
    "dict_type": "a mapping of keys to values",
}


def is_list(value: Any) -> bool:
    """A list, a tuple, or any other sequence but text, such as Hydra's lists."""
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _built_in(value: Any) -> Any:
    """Arrays and lists as tuples, paths as text, and mappings as dicts."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if is_list(value):
        return tuple(map(_built_in, value))
    if isinstance(value, Mapping):
        return {str(name): item for name, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _number(value: Any) -> Any:
    """Reads a number in quotes, and lets 3e5 count as whole."""
    if isinstance(value, str) and re.fullmatch(r"[+-]?[0-9]+(\.[0-9]*)?([eE][+-]?[0-9]+)?", value):
        value = int(value) if value.isdigit() else float(value)
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return int(value) if is_number and value % 1 == 0 else value


_T = TypeVar("_T")
BuiltIn = Annotated[_T, BeforeValidator(_built_in)]
Numeric = Annotated[_T, BeforeValidator(_number)]


class Section:
    """Base of the frozen config dataclasses: each field is checked, and converted to its declared type."""

    def __post_init__(self) -> None:
        for name, hint in _hints(type(self)).items():
            object.__setattr__(self, name, coerce(getattr(self, name), hint, name))
        self.check()

    def check(self) -> None:
        """Rules that span several fields."""

    @classmethod
    def of(cls, values: Any) -> Any:
        """The section that a mapping describes."""
        if isinstance(values, cls):
            return values
        if not isinstance(values, Mapping):
            raise PydanticKnownError("dict_type")
        for name in values:
            if name not in _hints(cls):
                raise ConfigError(f"{name}: no such key. {suggest(name, _hints(cls))}")
        return cls(**values)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(cls.of)


def _hints(section: Any) -> dict[str, Any]:
    return {field.name: field.type for field in dataclasses.fields(section)}


@functools.cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    """Built on first use, so that importing the schema builds none."""
    return TypeAdapter(BuiltIn[hint], config=None if dataclasses.is_dataclass(hint) else _RULES)


def coerce(value: Any, hint: Any, key: str) -> Any:
    """`value` as the type `hint`, or a ConfigError that names `key`."""
    if isinstance(value, str) and value in NULL_WORDS and type(None) in get_args(hint):
        return None
    try:
        return _adapter(hint).validate_python(value)
    except ValidationError as failure:
        errors = failure.errors()
    if isinstance(value, Mapping) and errors[0]["loc"] and errors[0]["loc"][0] in value:
        entry = errors[0]["loc"][0]
        key, errors = f"{key}.{entry}", [error for error in errors if error["loc"][0] == entry]
    raise ConfigError(key + _explain(errors))


def _explain(errors: list[ErrorDetails]) -> str:
    """What follows the key. Each member of a union has an error, and the most particular one is told."""
    for error in errors:
        kind, value, context = error["type"], error["input"], error.get("ctx", {})
        if kind == "value_error":  # from a section within
            return f".{context['error']}"
        if kind == "literal_error":
            choices = re.findall(r"'(\w+)'", context["expected"])
            return f": {value!r} is not a known value. {suggest(value, choices)}"
        if kind == "missing":
            return f": {value!r} does not fit. Give a list of {errors[-1]['loc'][-1] + 1}."  # type: ignore[operator]
        if kind in _FAULTS:
            return ": " + _FAULTS[kind].format(input=value, **context)
    value = max(errors, key=lambda error: len(error["loc"]))["input"]
    wanted = [_KINDS.get(error["type"], error["msg"]) for error in errors if error["input"] is value]
    return f": {value!r} does not fit. Give {' or '.join(dict.fromkeys(wanted))}."


def plain(value: Any) -> Any:
    """A section as nested dicts and lists, fit for JSON, YAML or a checkpoint."""
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if is_list(value):
        return [plain(item) for item in value]
    return plain(_built_in(value)) if hasattr(value, "tolist") or isinstance(value, os.PathLike) else value


def differences(old: Any, new: Any, key: str = "") -> dict[str, tuple[Any, Any]]:
    """Dotted keys at which two plain configs differ, with both values."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if old == new else {key: (old, new)}
    found: dict[str, tuple[Any, Any]] = {}
    for name in old | new:
        found |= differences(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    return found
