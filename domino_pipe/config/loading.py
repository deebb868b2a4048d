"""Builds a Config from a preset or a YAML file, and `key=value` overrides."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from domino_pipe.config.coercion import NULL_WORDS, plain
from domino_pipe.config.schema import BUILT_IN_NETWORKS, STENCIL_KEYS, Config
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
        network: The name or the factory of the network that will be trained. Its part of each `for_model` section
            then applies, and a key such as `model.width` becomes one of its options.
        defaults: Sections that hold wherever the source and the overrides are silent.

    Raises:
        ConfigError: The source cannot be read, or a key or value is wrong.
    """
    values = _values(source, (), network, plain(defaults or {}))
    config = _checked(values, str(source) if isinstance(source, str | os.PathLike) else "config")
    changes = _with_sizes_as_options(parse_overrides(overrides), network)
    origin = "overrides" if isinstance(overrides, Mapping) else "command line"
    return _checked(_merged(values, changes), origin) if changes else config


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
    values = _with_sizes_as_options(values, network)
    inherited = _values(base, seen, network, defaults)
    merged = _merged(inherited, values) if inherited else values
    if network not in by_network:
        return merged
    return _merged(_merged(merged, {"model": {"name": network}}), _with_sizes_as_options(by_network[network], network))


def _with_sizes_as_options(values: dict[str, Any], network: str | None) -> dict[str, Any]:
    """`stencil` has keys of its own. For any other network, `model.width` is short for `model.options.width`."""
    sections = {name: own for name in STENCIL_KEYS if isinstance(own := values.get(name), dict)}
    sizes = {key: own[key] for name, own in sections.items() for key in STENCIL_KEYS[name] if key in own}
    is_whole_config = sizes.keys() >= set(STENCIL_KEYS["model"])  # a run's own lists them all, whatever its network
    options = sections.get("model", {}).get("options", {})
    if network in (None, "stencil") or not sizes or is_whole_config or not isinstance(options, dict):
        return values
    for key in sizes.keys() & options.keys():
        if sizes[key] != options[key]:
            raise ConfigError(
                f"model.{key}={sizes[key]} and model.options.{key}={options[key]} set the same thing. Give one of them."
            )
    others = {name: {key: own[key] for key in own if key not in STENCIL_KEYS[name]} for name, own in sections.items()}
    return values | others | {"model": others.get("model", {}) | {"options": options | sizes}}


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
    if key == "split":
        base = _inherited_split(base, top)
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


def _inherited_split(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """A user's lists or manifest replace a preset's split whole, and are never optional unless they say so."""
    is_own = any(name in top for name in _SPLIT_LISTS) or top.get("manifest") not in (None, *NULL_WORDS)
    if is_own and base.get("optional"):
        return {name: value for name, value in base.items() if name not in (*_SPLIT_LISTS, "optional")}
    return base


def _inherited_model(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    """A model that is named replaces an inherited one, whose ensemble and options were its own."""
    unset = (None, *NULL_WORDS)
    name, factory = (None if base.get(key) in unset else base[key] for key in ("name", "factory"))
    if top.get("factory") not in unset:
        return base | {"members": 1, "name": None} | ({"options": {}} if name else {})
    same = (factory or name,) if factory or name else BUILT_IN_NETWORKS
    if top.get("name") not in (*unset, *same):
        return base | {"members": 1, "factory": None, "options": {}}
    return base
