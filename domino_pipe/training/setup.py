"""Turns a store, a run folder and the user's settings into what training needs: new, resumed or fine-tuned."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from domino_pipe.cases.case import PARTS
from domino_pipe.cases.forces import Reference
from domino_pipe.config.coercion import differences, plain
from domino_pipe.config.loading import ConfigSource, load_config
from domino_pipe.config.schema import Config
from domino_pipe.data.batch import collate
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.splits import Split, split_store
from domino_pipe.errors import ConfigError, DataError, listing, log, warn
from domino_pipe.kernels.sampling import random_key
from domino_pipe.models.building import build_model
from domino_pipe.models.surrogate import Surrogate
from domino_pipe.runs.checkpoint import has_checkpoint, load_checkpoint
from domino_pipe.training.augmentation import AugmentedDataset, Mirror

# These may differ when a run is resumed: they set its budget or its machine, not what it learns from.
_FREE_KEYS = (
    "raw.",
    "data.device",
    "data.cache_dir",
    "train.steps",
    "train.minutes",
    "train.micro_batch_size",
    "train.precision",
    "train.compile",
    "train.init_from",
    "train.validations",
    "train.checkpoint_seconds",
)
_MACHINE_DEFAULTS = {"device": "auto"}
_CALIBRATION_CASES = 64


@dataclass
class Setup:
    config: Config
    split: Split
    training: DoMINODataset
    validation: DoMINODataset | None
    model: torch.nn.Module
    facts: dict[str, Any]  # what every checkpoint of the run repeats
    resumed: dict[str, Any] | None


def set_up(store: Path, run: Path, source: ConfigSource, overrides: Sequence[str]) -> Setup:
    asked = load_config(source, overrides)
    resumed = load_checkpoint(run) if has_checkpoint(run) else None
    parent = load_checkpoint(asked.train.init_from) if asked.train.init_from and not resumed else None
    config = asked
    if source is None and (earlier := resumed or parent):
        inherited = earlier["config"] | {"data": earlier["config"]["data"] | _MACHINE_DEFAULTS}
        config = load_config(inherited if resumed else inherited | {"split": {}}, overrides)
    if resumed:
        _check_resumable(run, resumed["config"], config)

    split = resumed["split"] if resumed else split_store(store, config)
    training = AugmentedDataset(store, config.data, split["train"], (resumed or parent or {}).get("normalization"))
    normalization = training.normalization
    parts = [part for part in PARTS if f"{part}_fields" in normalization.columns]
    if not parts:
        raise DataError(
            f"{store}: no training case has the fields that data.mode={config.data.mode} needs. Change the mode, "
            "or add cases."
        )
    if parent:
        own = Normalization.of_cases([training.case(index) for index in range(len(training))], config.data).ranges
        ranges = {
            name: [min(low, own[name][0]), max(high, own[name][1])]
            for name, (low, high) in normalization.ranges.items()
            if name in own
        }
        normalization = training.normalization = dataclasses.replace(normalization, ranges=ranges)
    if len(parts) < len(config.data.parts):
        log.info(f"The training cases have only a {parts[0]} part, so this is a {parts[0]} model.")
        training.config = dataclasses.replace(config.data, mode=parts[0])  # type: ignore[arg-type]
    training.mirror = Mirror(config.train.mirror, normalization) if config.train.mirror else None
    validation = DoMINODataset(store, training.config, split["val"], normalization) if split["val"] else None

    torch.manual_seed(random_key(config.data.seed, "weights") >> 1)
    model = build_model(config, normalization, asked.model.factory).to(training.device)
    if earlier := resumed or parent:
        _load_weights(model, earlier, config.train.init_from if parent else run)
    elif isinstance(model, Surrogate):
        indices = range(0, len(training), -(-len(training) // _CALIBRATION_CASES))
        model.calibrate(collate([training.sample(index)]) for index in indices)
    if isinstance(model, Surrogate):
        training.noise = {
            "shape_noise": (config.train.shape_noise, (model.members, model.code.width)),
            "stretch": (config.train.stretch, (3,)),
        }

    fingerprints = {name: training.case(index).fingerprint for index, name in enumerate(training.names)}
    if resumed and (changed := differences(resumed["fingerprints"], fingerprints)):
        warn(f"{store}: {listing(changed)} changed since {run} began. Its statistics stay those of the former data.")
    facts = {
        "config": plain(config),
        "split": split,
        "normalization": normalization.to_dict(),
        "fingerprints": fingerprints,
        "training_set": resumed["training_set"] if resumed else _describe(training, config),
    }
    return Setup(config, split, training, validation, model, facts, resumed)


def _check_resumable(run: Path, saved: dict[str, Any], config: Config) -> None:
    changed = differences(plain(load_config(saved)), plain(config))
    described = {key: f"{key} was {old}, now {new}" for key, (old, new) in changed.items()}
    if fixed := [text for key, text in described.items() if not key.startswith(_FREE_KEYS)]:
        raise ConfigError(
            f"{run}: it cannot be resumed with a changed config: {'; '.join(fixed)}. Restore those settings, "
            "or train into "
            f"a new folder (train.init_from={run} starts from these weights)."
        )
    if described:
        log.info(f"Resuming with changes: {'; '.join(described.values())}.")


def _load_weights(model: torch.nn.Module, checkpoint: dict[str, Any], origin: object) -> None:
    try:
        model.load_state_dict(checkpoint["model"])
    except RuntimeError as error:
        detail = " ".join(str(error).split())[:300]
        raise ConfigError(
            f"{origin}: its weights do not fit this model ({detail}). Use that run's `model` settings."
        ) from None


def _describe(training: DoMINODataset, config: Config) -> dict[str, Any]:
    """What prediction and scoring must know of the training cases, once those are gone."""
    cases = [training.case(index) for index in range(len(training))]
    loaded = [case for case in cases if case.info.loads]
    coefficients = [Reference.of(case, config.forces).coefficients(case.info.loads) for case in loaded]
    references = [case.info.force_reference for case in cases if case.info.force_reference]
    # A reference that varies from case to case says nothing about a new shape.
    shared = {
        key: value if all(other[key] == value for other in references) else None
        for key, value in (references or [{}])[0].items()
    }
    scalings = {case.info.provenance.get("scaling", "declared") for case in cases}
    if len(scalings) > 1:
        warn(
            "Prepared and curated cases are mixed, but data.curated does not say how the curated ones are scaled. "
            "Declare it."
        )
    return {
        "source_units": cases[0].info.source_units,
        "recipe": cases[0].info.provenance.get("recipe", {}),
        "force_reference": shared
        | {key: references[0][key] for key in ("moment_center", "lift_direction") if references},
        "scaling_is_declared": scalings == {"declared"},
        "mean_coefficients": {
            name: float(np.mean([own[name] for own in coefficients])) for name in ("cd", "cl") if coefficients
        },
    }
