"""Checks the fields of the config's dataclasses with pydantic. An error names the key, the cause and the remedy."""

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

_RULES = ConfigDict(strict=True, allow_inf_nan=False)  # in strict mode, a bool is no number and a set is no list

# By pydantic's type of error: the message for a value that has the right type but is out of range.
_OUT_OF_RANGE = {
    "greater_than": "{input} is too small. Give more than {gt:g}.",
    "greater_than_equal": "{input} is too small. Give at least {ge:g}.",
    "less_than_equal": "{input} is over the limit of {le:,}. Give a smaller value.",
    "too_long": "{input!r} does not fit. Give a list of {max_length}.",
}
# Likewise, what a value of the wrong type should have been.
_EXPECTED = {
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
        for name, hint in _types(self).items():
            object.__setattr__(self, name, _validated(getattr(self, name), hint, name))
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
            if name not in _types(cls):
                raise ConfigError(f"{name}: no such key. {suggest(name, _types(cls))}")
        return cls(**values)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(cls.of)


def _types(section: Any) -> dict[str, Any]:
    return {field.name: field.type for field in dataclasses.fields(section)}


@functools.cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    """Built on first use, so that importing the schema builds none."""
    return TypeAdapter(BuiltIn[hint], config=None if dataclasses.is_dataclass(hint) else _RULES)


def _validated(value: Any, hint: Any, key: str) -> Any:
    """`value` as the type `hint`, or a ConfigError that names `key`."""
    if isinstance(value, str) and value in ("None", "none") and type(None) in get_args(hint):
        raise ConfigError(f"{key}: '{value}' would be taken for a name. To give no value, write null.")
    try:
        return _adapter(hint).validate_python(value)
    except ValidationError as failure:
        errors = failure.errors()
    if isinstance(value, Mapping) and errors[0]["loc"] and errors[0]["loc"][0] in value:
        entry = errors[0]["loc"][0]
        key, errors = f"{key}.{entry}", [error for error in errors if error["loc"][0] == entry]
    raise ConfigError(key + _explain(errors))


def _explain(errors: list[ErrorDetails]) -> str:
    """The rest of the message, after the key. A union gives an error for each member; the most specific is shown."""
    for error in errors:
        kind, value, context = error["type"], error["input"], error.get("ctx", {})
        if kind == "value_error":  # a nested section's own ConfigError
            return f".{context['error']}"
        if kind == "literal_error":
            choices = re.findall(r"'(\w+)'", context["expected"])
            return f": {value!r} is not a known value. {suggest(value, choices)}"
        if kind == "missing":
            return f": {value!r} does not fit. Give a list of {errors[-1]['loc'][-1] + 1}."  # type: ignore[operator]
        if kind in _OUT_OF_RANGE:
            return ": " + _OUT_OF_RANGE[kind].format(input=value, **context)
    value = max(errors, key=lambda error: len(error["loc"]))["input"]
    wanted = [_EXPECTED.get(error["type"], error["msg"]) for error in errors if error["input"] is value]
    return f": {value!r} does not fit. Give {' or '.join(dict.fromkeys(wanted))}."


def plain(value: Any) -> Any:
    """A section as nested dicts and lists, fit for JSON, YAML or a checkpoint."""
    if dataclasses.is_dataclass(value):
        return {name: plain(getattr(value, name)) for name in _types(value)}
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
