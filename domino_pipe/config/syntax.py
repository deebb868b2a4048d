"""YAML text and `key=value` words as nested dicts."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from domino_pipe.config.coercion import plain
from domino_pipe.config.text import read_text
from domino_pipe.errors import ConfigError

Overrides = Iterable[str] | Mapping[str, Any]
_TAG = "tag:yaml.org,2002:"
_YAML_ERRORS = (yaml.YAMLError, RecursionError, ValueError)


class _Loader(yaml.SafeLoader):
    """Safe YAML that refuses a key given twice, and leaves dates as text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in names[:place]:
                raise yaml.MarkedYAMLError(problem=f"found duplicate key {key.value}", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(f"{_TAG}float", re.compile(r"[-+]?[0-9][0-9_]*(\.[0-9_]*)?[eE][-+]?[0-9]+$"), None)
_Loader.add_constructor(f"{_TAG}timestamp", lambda loader, node: node.value)


def read_yaml(path: Path) -> dict[str, Any]:
    """The sections of a config file."""
    try:
        values = plain(yaml.load(read_text(path).expandtabs(4), _Loader))
    except (OSError, *_YAML_ERRORS) as error:
        raise ConfigError(
            f"{path}: not readable as YAML ({_one_line(error)}). Mend that line; a pattern that begins with * "
            "needs quotes."
        ) from None
    if not isinstance(values, dict) or not values:
        raise ConfigError(
            f"{path}: it is empty, or its top level is not a mapping. Begin with a section such as `raw:` or `data:`."
        )
    return values


def parse_overrides(overrides: Overrides | None) -> dict[str, Any]:
    """`a.b=1` words, or a mapping such as `{"a.b": 1}`, as nested dicts."""
    settings = overrides.items() if isinstance(overrides, Mapping) else map(_setting, overrides or ())
    layer: dict[str, Any] = {}
    for key, value in settings:
        for name in reversed(re.findall(r"[^.\[\]]+", str(key)) or [key]):
            value = {name: value}
        layer = _combined(layer, plain(value))
    return layer


def _setting(word: str) -> tuple[str, Any]:
    key, equals, text = word.partition("=")
    if not key or not equals:
        raise ConfigError(f"'{word}' is not an override. Write key=value, such as train.steps=100.")
    try:
        return key, yaml.load(text, _Loader)
    except _YAML_ERRORS as error:
        raise ConfigError(
            f"command line: cannot parse {word} ({_one_line(error)}). Write lists as [1,2,3], and put "
            "quotes inside the value around text that begins with * or {."
        ) from None


def _combined(base: Any, top: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(top, dict)):
        return top
    return base | {name: _combined(base.get(name), value) for name, value in top.items()}


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split())
