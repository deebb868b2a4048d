"""Builds a Config from a preset or a YAML file, and `key=value` overrides."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from domino_pipe.config.coercion import NULL_WORDS, plain
from domino_pipe.config.schema import Config
from domino_pipe.config.syntax import Overrides, parse_overrides, read_yaml
from domino_pipe.errors import ConfigError, suggest

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None
_SPLIT_LISTS = ("train", "val", "test")


def presets() -> dict[str, Path]:
    """The presets by name: in the wheel, or at the top of an editable checkout."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "conf" if (package / "conf").is_dir() else package.parent / "conf"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(source: ConfigSource = None, overrides: Overrides | None = ()) -> Config:
    """The checked config.

    Args:
        source: A preset's name, a YAML file, a mapping of sections or a Config. `None` gives the defaults.
        overrides: `key=value` words, or a mapping of dotted keys to values, such as `{"train.steps": 100}`.

    Raises:
        ConfigError: The source cannot be read, or a key or value is wrong.
    """
    values = _values(source, ())
    config = _checked(values, str(source) if isinstance(source, str | os.PathLike) else "config")
    changes = parse_overrides(overrides)
    origin = "overrides" if isinstance(overrides, Mapping) else "command line"
    return _checked(_merged(values, changes), origin) if changes else config


def _checked(values: dict[str, Any], origin: str) -> Config:
    sections: dict[str, Any] = {name: {} if section is None else section for name, section in values.items()}
    try:
        return Config.of(sections)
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
        values, folder, seen = read_yaml(path), path.parent, (*seen, path)
    base = values.pop("base", None)
    if base is None:
        return values
    parent = str(base) if str(base) in presets() else folder / str(base)
    return _merged(_values(parent, seen), values)


def _find(source: str | os.PathLike[str]) -> Path:
    if isinstance(source, str) and source in presets():
        return presets()[source]
    if Path(source).is_file():
        return Path(source).resolve()
    raise ConfigError(f"{source}: neither a file nor a preset. {suggest(source, presets())}")


def _merged(base: dict[str, Any], top: dict[str, Any], key: str = "") -> dict[str, Any]:
    # A user's split replaces the preset's whole, and is never optional unless it says so.
    if key == "split" and base.get("optional") and any(name in top for name in _SPLIT_LISTS):
        base = {name: value for name, value in base.items() if name not in (*_SPLIT_LISTS, "optional")}
    if key == "train" and "minutes" in top:  # or inherited steps would silently win
        base = base | {"steps": None}
    if key == "model":
        base = _inherited_model(base, top)
    merged = dict(base)
    for name, value in top.items():
        if isinstance(value, dict) and isinstance(base.get(name), dict):
            merged[name] = _merged(base[name], value, name)
        elif value is not None or key:
            merged[name] = value
    return merged


def _inherited_model(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """A model that is named replaces an inherited one, whose ensemble and options were its own."""
    unset = (None, *NULL_WORDS)
    name, factory = (None if base.get(key) in unset else base[key] for key in ("name", "factory"))
    if top.get("factory") not in unset:
        return base | {"members": 1, "name": None} | ({"options": {}} if name else {})
    if top.get("name") not in (*unset, factory or name or "stencil"):
        return base | {"members": 1, "factory": None, "options": {}}
    return base
