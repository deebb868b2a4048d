"""Makes the built-in network, or the user's own."""

import importlib
import inspect
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from domino_pipe.config.schema import Config
from domino_pipe.data.batch import Sample
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError
from domino_pipe.models.surrogate import Surrogate

Factory = Callable[..., torch.nn.Module]


def build_model(config: Config, normalization: Normalization, trusted: str | Factory | None) -> torch.nn.Module:
    """`trusted` is the factory as the user named it. One that only a checkpoint names is never imported."""
    facts = {
        "surface_channels": len(normalization.columns.get("surface_fields", ())),
        "volume_channels": len(normalization.columns.get("volume_fields", ())),
        "condition_count": sum(map(len, normalization.references.values())),
    }
    name = config.model.factory
    if name is None:
        return Surrogate(config.model, normalization, facts["surface_channels"], facts["volume_channels"])
    if not callable(trusted) and trusted != name:
        raise ConfigError(
            f"model.factory: this run's model is made by '{name}', and importing that runs its code. If you trust it, "
            f"name it yourself: --model {name} for evaluate and predict, model.factory={name} for train, or "
            f"Predictor(run, model='{name}')."
        )
    factory = trusted if callable(trusted) else _imported(name)
    signature = inspect.signature(factory)
    offered = facts | {"data": config.data, "normalization": normalization}
    arguments = {key: value for key, value in offered.items() if key in signature.parameters} | config.model.options
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise ConfigError(
            f"model.options: '{name}' does not take them ({error}). It is also offered: {', '.join(offered)}."
        ) from None
    model = factory(**arguments)
    if not isinstance(model, torch.nn.Module):
        raise ConfigError(f"model.factory: '{name}' gave a {type(model).__name__}. Make it return a torch.nn.Module.")
    return model


def _imported(name: str) -> Factory:
    module, _, attribute = name.rpartition(":" if ":" in name else ".")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(
            f"model.factory: '{name}' cannot be imported ({error}). Give module:name, "
            "for a module that is installed or "
            "in the current folder."
        ) from None


def run_model(model: Callable[..., object], batch: Sample) -> dict[str, torch.Tensor]:
    """Scaled float32 predictions (B, N, C) by part, or in training (members, B, N, C). The model never sees the
    targets."""
    outputs = model({key: value for key, value in batch.items() if not key.endswith("_fields")})
    if not isinstance(outputs, tuple | list) or len(outputs) != 2:
        raise ConfigError(
            "model.factory: the model's forward must return (volume, surface), with None for a part that it lacks."
        )
    predictions = {}
    for part, output in zip(("volume", "surface"), outputs, strict=True):
        mask, target = batch[f"{part}_mask"], batch[f"{part}_fields"]
        if mask is None:
            continue
        fits = output is not None and output.ndim in (3, 4) and output.shape[-3:-1] == mask.shape
        if not fits or (target is not None and output.shape[-3:] != target.shape):
            wanted = tuple(target.shape) if target is not None else (*mask.shape, "C")
            raise ConfigError(
                f"model.factory: the model's {part} output is {getattr(output, 'shape', None)}, not {wanted}. Return "
                "(volume, surface), or leave that part out with data.mode."
            )
        predictions[part] = output.float()
    return predictions
