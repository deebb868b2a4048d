"""Builds a Config from a preset or a YAML file, and `key=value` overrides."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from domino_pipe.config.coercion import NULL_WORDS, plain
from domino_pipe.config.schema import STENCIL_KEYS, Config
from domino_pipe.config.syntax import Overrides, parse_overrides, read_yaml
from domino_pipe.errors import ConfigError, suggest

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None
_SPLIT_LISTS = ("train", "val", "test")


def presets() -> dict[str, Path]:
    """The presets by name: in the wheel, or at the top of an editable checkout."""
    package = Path(__file__).resolve().parents[1]
    folder = package / "conf" if (package / "conf").is_dir() else package.parent / "conf"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(
    source: ConfigSource = None,
    overrides: Overrides | None = (),
    network: str | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Config:
    """The checked config.

    Args:
        source: A preset's name, a YAML file, a mapping of sections or a Config. `None` gives the defaults.
        overrides: `key=value` words, or a mapping of dotted keys to values, such as `{"train.steps": 100}`.
        network: The named network that will be trained, whose part of each `for_model` section then applies.
        defaults: Sections that hold wherever the source and the overrides are silent.

    Raises:
        ConfigError: The source cannot be read, or a key or value is wrong.
    """
    values = _values(source, (), network, plain(defaults or {}))
    config = _checked(values, str(source) if isinstance(source, str | os.PathLike) else "config")
    changes = parse_overrides(overrides)
    origin = "overrides" if isinstance(overrides, Mapping) else "command line"
    return _checked(_merged(values, changes), origin) if changes else config


def default_network(source: ConfigSource, overrides: Overrides | None) -> str:
    """For a valid config that names no model: `stencil` if the user, and not a preset, has set one of its keys."""
    layers = [parse_overrides(overrides)]
    while source is not None and not (isinstance(source, str) and source in presets()):
        values, source = _layer(source)
        layers.append(values)
    written = {(name, key) for values in layers for name, section in values.items() for key in section or ()}
    keys = [("data", "body_grid"), *((name, key) for name, own in STENCIL_KEYS.items() for key in own)]
    return "potential" if written.isdisjoint(keys) else "stencil"


def _checked(values: dict[str, Any], origin: str) -> Config:
    sections: dict[str, Any] = {name: {} if section is None else section for name, section in values.items()}
    try:
        return Config.of(sections)
    except ConfigError as error:
        raise ConfigError(f"{origin}: {error}") from None


def _values(source: ConfigSource, seen: tuple[Path, ...], network: str | None, defaults: dict[str, Any]) -> Any:
    if source is None:
        return defaults
    if not isinstance(source, Config | Mapping):
        path = _find(source)
        if path in seen:
            raise ConfigError(f"{path}: `base` leads back to this file. Remove the loop.")
        seen = (*seen, path)
    values, base = _layer(source)
    by_network = _by_network(values.pop("for_model", None), source)
    inherited = _values(base, seen, network, defaults)
    merged = _merged(inherited, values) if inherited else values
    if network not in by_network:
        return merged
    return _merged(_merged(merged, {"model": {"name": network}}), by_network[network])


def _layer(source: Any) -> tuple[dict[str, Any], ConfigSource]:
    """A source's own sections, and its `base`."""
    if isinstance(source, Config | Mapping):
        values, folder = plain(source), Path()
    else:
        path = _find(source)
        values, folder = read_yaml(path), path.parent
    base = values.pop("base", None)
    if base is None:
        return values, None
    return values, str(base) if str(base) in presets() else folder / str(base)


def _by_network(section: Any, source: ConfigSource) -> dict[str | None, dict[str, Any]]:
    """A `for_model` section, checked whether or not it applies."""
    origin = f"{source if isinstance(source, str | os.PathLike) else 'config'}: for_model"
    if not isinstance(section, dict | None) or not all(isinstance(own, dict) for own in (section or {}).values()):
        raise ConfigError(f"{origin}: it does not fit. Give sections under a network's name.")
    for name, own in (section or {}).items():
        _checked({"model": {"name": name}}, origin)
        _checked(own, f"{origin}.{name}")
    return section or {}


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
