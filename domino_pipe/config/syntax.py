"""YAML text and `key=value` words as nested dicts."""

import json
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
_YAML_ERRORS = (yaml.YAMLError, RecursionError, ValueError, KeyError)
_MAX_NODES, _MAX_CHARACTERS = 200_000, 20_000_000  # a few aliases can expand to billions of values

# Keys whose values are names, however much they look like numbers.
_CASE_LISTS = ("split.train", "split.val", "split.test")
_NAMES = (
    "base",
    "raw.folders",
    "raw.name_prefix",
    "raw.case_column",
    "raw.patches",
    "data.cache_dir",
    "train.init_from",
)

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF",
    "int": rf"[-+]?{_DIGITS}|0x[0-9a-fA-F]+",
    "float": rf"[-+]?({_DIGITS}\.?|({_DIGITS})?\.{_DIGITS})([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}
_PATTERN_START = re.compile(r"\*|\{(case|n|[0-9]+\.\.[0-9]+)\}")


class _Loader(yaml.SafeLoader):
    """Safe YAML with numbers as people mean them: 040 is 40, 1e-3 is a number, and 1:30 and dates are text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


for _kind, _pattern in _SCALARS.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor(f"{_TAG}int", lambda loader, node: int(node.value, 16 if "x" in node.value else 10))


def _load(text: str, key: str = "") -> Any:
    """The value of a YAML text that stands at the dotted `key` of a config.

    One walk over its nodes limits its size, refuses duplicate keys, and marks names as text.
    """
    root = yaml.compose(text, _Loader)
    if root is None:
        return None
    nodes, characters = [(root, key, False)], 0
    for node, path, is_listed in nodes:  # grows as it is walked
        characters += len(node.value)
        if len(nodes) > _MAX_NODES or characters > _MAX_CHARACTERS:
            raise ValueError(f"with its aliases it has over {_MAX_NODES:,} values or {_MAX_CHARACTERS:,} characters")
        if isinstance(node, yaml.MappingNode):
            _check_keys(node)
            for name, value in node.value:
                characters += len(name.value)
                nodes.append((value, f"{path}.{name.value[:100]}".lstrip(".")[:100], False))
                if path == "raw.conditions" and name.value != "<<":
                    name.tag = f"{_TAG}str"
        elif isinstance(node, yaml.SequenceNode):
            nodes += [(item, path, True) for item in node.value]
        elif _is_name(node, path, is_listed):
            node.tag = f"{_TAG}str"
    return _Loader("").construct_document(root)


def _is_name(node: yaml.Node, key: str, is_listed: bool) -> bool:
    """Whether a scalar is a name, which must stay text as it was written: `010` is not the case `10`."""
    kind = node.tag.removeprefix(_TAG)
    if key in _CASE_LISTS and is_listed:
        # A plain whole number prints as it was written, and stored runs hold such names as numbers.
        return not re.fullmatch(r"0|[1-9][0-9]*", node.value)
    if key in _CASE_LISTS:
        return kind != "null"
    return key in _NAMES and kind in ("int", "float")


def _check_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="found a list or a mapping as a key", problem_mark=key.start_mark)
        if key.value in seen:
            raise yaml.MarkedYAMLError(problem=f"found duplicate key {key.value}", problem_mark=key.start_mark)
        seen.add(key.value)


def read_yaml(path: Path) -> dict[str, Any]:
    """The sections of a config file."""
    try:
        values = plain(_load(read_text(path).expandtabs(4)))
    except (OSError, *_YAML_ERRORS) as error:
        raise ConfigError(
            f"{path}: not readable as YAML ({_one_line(error)}). Mend that line: indent with spaces alone, and put "
            "quotes around a pattern that begins with * or {."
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
        if "[" in str(key):
            raise ConfigError(f"{key}: a key cannot hold brackets. Join its parts with dots, and give a list whole.")
        for name in reversed(str(key).split(".")):
            value = {name: value}
        layer = overlaid(layer, plain(value))
    return layer


def _setting(word: str) -> tuple[str, Any]:
    key, equals, text = word.partition("=")
    if not key or not equals:
        raise ConfigError(f"'{word}' is not an override. Write key=value, such as train.steps=100.")
    if _PATTERN_START.match(text):  # to YAML, an alias or a mapping
        return key, text
    try:
        return key, _load(text, key)
    except _YAML_ERRORS as error:
        if re.fullmatch(r"\[[^\[\]'\":]*[*{][^\[\]'\":]*\]", text):  # a list of patterns
            return key, [item.strip() for item in text[1:-1].split(",")]
        raise ConfigError(
            f"command line: cannot parse {word} ({_one_line(error)}). Write lists as [1,2,3], and put "
            "quotes inside the value around text that holds brackets or a colon."
        ) from None


def as_written(value: Any) -> str:
    """A plain value as a user would write it in a file or an override, such as `null` for None."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def overlaid(base: Any, top: Any) -> Any:
    """`top` laid over `base`: mappings are merged at every depth, and any other value is replaced."""
    if not (isinstance(base, dict) and isinstance(top, dict)):
        return top
    return base | {name: overlaid(base.get(name), value) for name, value in top.items()}


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split())
