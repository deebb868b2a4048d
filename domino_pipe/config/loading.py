"""Builds a Config from a preset or a YAML file, and `key=value` overrides."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from domino_pipe.config.coercion import coerce, plain
from domino_pipe.config.schema import Config
from domino_pipe.config.text import read_text
from domino_pipe.errors import ConfigError, suggest

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None
Overrides = Iterable[str] | Mapping[str, Any]
_SPLIT_LISTS = ("train", "val", "test")
_YAML_ERRORS = (yaml.YAMLError, OmegaConfBaseException, AssertionError, RecursionError, ValueError)


def presets() -> dict[str, Path]:
    """The presets by name: in the wheel, or at the top of an editable checkout."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "conf" if (package / "conf").is_dir() else package.parent / "conf"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(source: ConfigSource = None, overrides: Overrides | None = ()) -> Config:
    """The checked config. `source` is a preset's name, a YAML file, a mapping or a Config."""
    values = _values(source, ())
    config = _checked(values, str(source) if isinstance(source, str | os.PathLike) else "config")
    changes = parse_overrides(overrides)
    origin = "overrides" if isinstance(overrides, Mapping) else "command line"
    return _checked(_merged(values, changes), origin) if changes else config


def _nested(key: str, value: Any) -> dict[str, Any]:
    first, dot, rest = key.partition(".")
    return {first: _nested(rest, value) if dot else value}


def _combined(base: Any, top: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(top, dict)):
        return top
    return base | {name: _combined(base.get(name), value) for name, value in top.items()}


def parse_overrides(overrides: Overrides | None) -> dict[str, Any]:
    """`a.b=1` words, or a mapping such as `{"a.b": 1}`, as nested dicts."""
    if overrides is None:
        return {}
    if isinstance(overrides, Mapping):
        layer: dict[str, Any] = {}
        for key, value in overrides.items():
            layer = _combined(layer, _nested(str(key), plain(value)))
        return layer
    words = list(overrides)
    for word in words:
        if not word.partition("=")[0] or "=" not in word:
            raise ConfigError(f"'{word}' is not an override. Write key=value, such as train.steps=100.")
    try:
        return _container(OmegaConf.from_dotlist(words))
    except _YAML_ERRORS as error:
        raise ConfigError(
            f"command line: cannot parse {' '.join(words)} ({_one_line(error)}). Write lists as [1,2,3], and put "
            "quotes inside the value around text that begins with * or {."
        ) from None


def _checked(values: dict[str, Any], origin: str) -> Config:
    try:
        return coerce({name: {} if section is None else section for name, section in values.items()}, Config, "")
    except ConfigError as error:
        raise ConfigError(f"{origin}: {error}") from None


def _values(source: ConfigSource, seen: tuple[Path, ...]) -> dict[str, Any]:
    if source is None:
        return {}
    if isinstance(source, Config | Mapping):
        values, folder = plain(source), Path()
    else:
        path = _find(source)
        if path in seen:
            raise ConfigError(f"{path}: `base` leads back to this file. Remove the loop.")
        values, folder, seen = _read_yaml(path), path.parent, (*seen, path)
    base = values.pop("base", None)
    if base is None:
        return values
    return _merged(_values(str(base) if str(base) in presets() else folder / str(base), seen), values)


def _find(source: str | os.PathLike[str]) -> Path:
    if isinstance(source, str) and source in presets():
        return presets()[source]
    if Path(source).is_file():
        return Path(source).resolve()
    raise ConfigError(f"{source}: neither a file nor a preset. {suggest(source, presets())}")


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = _container(OmegaConf.create(read_text(path).expandtabs(4)))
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


def _merged(base: dict[str, Any], top: dict[str, Any], key: str = "") -> dict[str, Any]:
    # A user's split replaces the preset's whole, and is never optional unless it says so.
    if key == "split" and base.get("optional") and any(name in top for name in _SPLIT_LISTS):
        base = {name: value for name, value in base.items() if name not in (*_SPLIT_LISTS, "optional")}
    if key == "train" and "minutes" in top:  # or inherited steps would silently win
        base = base | {"steps": None}
    if key == "model" and top.get("factory") not in (None, "none", "None"):  # a preset's ensemble is of its own network
        base = base | {"members": 1}
    merged = dict(base)
    for name, value in top.items():
        if isinstance(value, dict) and isinstance(base.get(name), dict):
            merged[name] = _merged(base[name], value, name)
        elif value is not None or key:
            merged[name] = value
    return merged


def _container(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=False)


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split())
