"""The built-in networks. To add one, give it a folder with a `ModelSpec`, and add one line to `SPECS`."""

import pkgutil

import torch

from domino_pipe.config.schema import ModelConfig
from domino_pipe.errors import ConfigError, suggest
from domino_pipe.models.spec import ModelSpec

DEFAULT_NETWORK = "potential"
SPECS = [
    "domino_pipe.models.potential.spec:POTENTIAL",
    "domino_pipe.models.stencil.spec:STENCIL",
    "domino_pipe.models.physicsnemo.spec:TRANSOLVER",
    "domino_pipe.models.physicsnemo.spec:GEOTRANSOLVER",
    "domino_pipe.models.physicsnemo.spec:DOMINO",
    "domino_pipe.models.physicsnemo.spec:MESHGRAPHNET",
]


def built_in_specs() -> dict[str, ModelSpec]:
    """By name."""
    return {spec.name: spec for spec in map(pkgutil.resolve_name, SPECS)}


def spec_of(model: ModelConfig) -> ModelSpec:
    """A user's model gets a spec with only its name, since its factory is imported only if the user names it."""
    if model.factory:
        return ModelSpec(model.factory, torch.nn.Module)
    specs, name = built_in_specs(), model.name or DEFAULT_NETWORK
    if name not in specs:
        raise ConfigError(f"model.name: '{name}' is not a built-in network. {suggest(name, specs)}")
    return specs[name]
