"""Builds a Config from a preset or a YAML file, and `key=value` overrides."""

import dataclasses
import difflib
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from domino_pipe.config.coercion import plain
from domino_pipe.config.schema import Config, ModelConfig
from domino_pipe.config.syntax import Overrides, overlaid, parse_overrides, read_yaml
from domino_pipe.config.upgrade import upgraded_settings
from domino_pipe.errors import ConfigError, suggest

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config | None
_SPLIT_LISTS = ("train", "val", "test")
_MODEL_KEYS = [field.name for field in dataclasses.fields(ModelConfig)]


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
    networks: Collection[str] = (),
) -> Config:
    """The checked config.

    Args:
        source: A preset's name, a YAML file, a mapping of sections or a Config. `None` gives the defaults.
        overrides: `key=value` words, or a mapping of dotted keys to values, such as `{"train.steps": 100}`.
        network: The name or the factory of the network that will be trained. Its part of each `for_model` section
            then applies.
        defaults: Sections that hold wherever the source and the overrides are silent.
        networks: The names that a `for_model` section may have. If there are none, any name passes.

    Raises:
        ConfigError: The source cannot be read, or a key or value is wrong.
    """
    values = _with_bases(source, (), network, networks, plain(defaults or {}))
    config = _checked(values, str(source) if isinstance(source, str | os.PathLike) else "config")
    changes = _with_model_options(parse_overrides(overrides))
    origin = "overrides" if isinstance(overrides, Mapping) else "command line"
    return _checked(_merged(values, changes), origin) if changes else config


def _checked(sections: dict[str, Any], origin: str) -> Config:
    try:
        return Config.of(sections)
    except ConfigError as error:
        raise ConfigError(f"{origin}: {error}") from None


def _with_bases(
    source: ConfigSource, seen: tuple[Path, ...], network: str | None, networks: Collection[str], defaults: Any
) -> Any:
    """The source's sections, laid over those of its `base`, and so on down to the defaults."""
    if source is None:
        return defaults
    if isinstance(source, Config | Mapping):
        values, folder, file = plain(source), Path(), None
    else:
        path = _find(source)
        if path in seen:
            raise ConfigError(f"{path}: `base` leads back to this file. Remove the loop.")
        values, folder, file = read_yaml(path), path.parent, source
        seen = (*seen, path)
    base = values.pop("base", None)
    if base is not None and str(base) not in presets():
        base = folder / str(base)
    by_network = _by_network(values.pop("for_model", None), f"{file or 'config'}: for_model", networks)
    values = _with_model_options(upgraded_settings(values, file))
    merged = _merged(_with_bases(base, seen, network, networks, defaults), values)
    if network not in by_network:
        return merged
    return _merged(_merged(merged, {"model": {"name": network}}), _with_model_options(by_network[network]))


def _with_model_options(values: dict[str, Any]) -> dict[str, Any]:
    """`model.width` is short for `model.options.width`. A key much like `members` stays, to be refused as misspelt."""
    model = values.get("model")
    if not isinstance(model, dict) or not isinstance(options := model.get("options", {}), dict):
        return values
    own = {key: value for key, value in model.items() if difflib.get_close_matches(str(key), _MODEL_KEYS, cutoff=0.7)}
    short = {key: value for key, value in model.items() if key not in own}
    for key in short.keys() & options.keys():
        if short[key] != options[key]:
            raise ConfigError(
                f"model.{key}={short[key]} and model.options.{key}={options[key]} set the same thing. Give one of them."
            )
    return values | {"model": own | {"options": options | short}}


def _by_network(section: Any, origin: str, networks: Collection[str]) -> dict[str | None, dict[str, Any]]:
    """A `for_model` section, checked whether or not it applies."""
    if not isinstance(section, dict | None) or not all(isinstance(own, dict) for own in (section or {}).values()):
        raise ConfigError(f"{origin}: it does not fit. Give sections under a network's name.")
    for name, own in (section or {}).items():
        if networks and name not in networks:
            raise ConfigError(f"{origin}: '{name}' is not a built-in network. {suggest(name, networks)}")
        _checked(_merged({}, _with_model_options(own)), f"{origin}.{name}")
    return section or {}


def _find(source: str | os.PathLike[str]) -> Path:
    if isinstance(source, str) and source in presets():
        return presets()[source]
    if Path(source).is_file():
        return Path(source).resolve()
    raise ConfigError(f"{source}: neither a file nor a preset. {suggest(source, presets())}")


def _merged(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """The sections of `top` laid over those of `base`. An empty section changes nothing."""
    top = {name: {} if section is None else section for name, section in top.items()}
    for name, inherited in (("split", _inherited_split), ("train", _inherited_train), ("model", _inherited_model)):
        if isinstance(base.get(name), dict) and isinstance(top.get(name), dict):
            base = base | {name: inherited(base[name], top[name])}
    return overlaid(base, top)


def _inherited_train(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """A budget in minutes replaces an inherited one in steps, which would otherwise silently win."""
    return base | {"steps": None} if "minutes" in top else base


def _inherited_split(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """A user's lists or manifest replace a preset's split whole, and are never optional unless they say so."""
    is_own = any(name in top for name in _SPLIT_LISTS) or top.get("manifest") is not None
    if is_own and base.get("optional"):
        return {name: value for name, value in base.items() if name not in (*_SPLIT_LISTS, "optional")}
    return base


def _inherited_model(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """A model that is named replaces an inherited one, whose ensemble and options were its own."""
    if top.get("factory"):
        return base | {"members": 1, "name": None} | ({"options": {}} if base.get("name") else {})
    if (base.get("factory") or base.get("name")) and top.get("name") not in (None, base.get("name")):
        return base | {"members": 1, "factory": None, "options": {}}
    return base
