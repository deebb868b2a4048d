"""Builds a built-in network or the user's own, both in the same way."""

import inspect
import pkgutil
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from domino_pipe.config.schema import Config, ModelConfig
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError, listing, warn
from domino_pipe.models.contract import Network
from domino_pipe.models.ensemble import Ensemble
from domino_pipe.models.registry import spec_of
from domino_pipe.models.spec import Factory, ModelSpec
from domino_pipe.runtime.memory import require_memory

GivenModel = str | Factory | torch.nn.Module | None  # "module:name", a class or a function, or a finished module


def name_of(model: GivenModel) -> str | None:
    """The "module:name" that `model.factory` records for the model."""
    if model is None or isinstance(model, str):
        return model
    named: Any = model if hasattr(model, "__qualname__") else type(model)
    return f"{named.__module__}:{named.__qualname__}"


def build_network(
    config: Config, normalization: Normalization, given: GivenModel, weights: Collection[str] | None = None
) -> Network:
    """`given` is the model as the user named it. One that only a checkpoint names is never imported.

    `weights` holds the names of the weights that will be loaded, if any.
    """
    spec, members = checked_spec(config.model), config.model.members
    factory = _factory(config.model, spec, given)
    _require_room_for(spec.footprint(config).weights, members)
    is_finished = isinstance(factory, torch.nn.Module)
    first = Network(factory if is_finished else _made_by(factory, config, normalization), spec.fast_path)
    # Checkpoints before version 4 hold whole copies of a user's model, even of one that has members of its own.
    holds_copies = weights is not None and all(f"0.{name}" in weights for name in first.module.state_dict())
    if members == 1 or (first.has_members and not holds_copies):
        return first
    if is_finished:
        raise ConfigError(
            f"model.members: {members} members cannot be made from one finished module. Pass its class or a "
            "function that makes it, or set model.members=1."
        )
    _require_room_for(members * sum(parameter.numel() for parameter in first.parameters()), members)
    return Ensemble([first, *(Network(_made_by(factory, config, normalization)) for _ in range(members - 1))])


def checked_spec(model: ModelConfig) -> ModelSpec:
    """The model's spec, once that has accepted `model.options`."""
    spec = spec_of(model)
    try:
        if spec.options:
            spec.options.of(model.options)
    except ConfigError as error:
        raise ConfigError(f"model.options.{error} The network is '{spec.name}'; model.name chooses another.") from None
    return spec


def _require_room_for(weights: int, members: int) -> None:
    remedy = "Lower model.members, or the network's sizes, such as model.width and model.depth."
    require_memory(4 * weights, f"model: a network of this size, with {members:,} member(s),", remedy, ConfigError)


def _factory(config: ModelConfig, spec: ModelSpec, given: GivenModel) -> Any:
    name = config.factory
    if name is None:
        if given is not None:
            warn(
                f"model: this run has the built-in network '{spec.name}', so {name_of(given)} has no effect. "
                "Leave it out."
            )
        return spec.build
    if callable(given):
        return given
    if given != name:
        raise ConfigError(
            f"model.factory: this run's model is made by '{name}', and importing that runs its code. If you trust it, "
            f"name it yourself: --model {name} for evaluate and predict, model.factory={name} for train, or "
            f"model='{name}' or the class itself in Python."
        )
    return _imported(name)


def _made_by(factory: Factory, config: Config, normalization: Normalization) -> torch.nn.Module:
    offered = {
        "surface_channels": len(normalization.columns.get("surface_fields", ())),
        "volume_channels": len(normalization.columns.get("volume_fields", ())),
        "condition_count": sum(map(len, normalization.references.values())),
        "data": config.data,
        "normalization": normalization,
        "run_config": config,
    }
    name, signature = config.model.factory, inspect.signature(factory)
    arguments = {key: value for key, value in offered.items() if key in signature.parameters}
    arguments |= config.model.options if name else {}
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise ConfigError(
            f"model.options: '{name}' does not take them ({error}). It is also offered: {listing(offered)}. A key "
            "such as model.width is an option too. For a built-in network, set model.name instead of a factory."
        ) from None
    model = factory(**arguments)
    if not isinstance(model, torch.nn.Module):
        raise ConfigError(f"model.factory: '{name}' gave a {type(model).__name__}. Make it return a torch.nn.Module.")
    return model


def _imported(name: str) -> Factory:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"model.factory: '{name}' cannot be imported ({error}). Give module:name, "
            "for a module that is installed or in the current folder."
        ) from error
