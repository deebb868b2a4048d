"""The config of a run that is new, resumed or fine-tuned, and what in it can have no effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from domino_pipe.cases.case import Case
from domino_pipe.config.coercion import differences, plain
from domino_pipe.config.loading import ConfigSource, load_config, presets
from domino_pipe.config.schema import Config
from domino_pipe.config.syntax import Overrides, as_written, parse_overrides
from domino_pipe.data.keys import FLOW_KEYS
from domino_pipe.errors import ConfigError, listing, log, warn
from domino_pipe.models.building import GivenModel, name_of
from domino_pipe.models.registry import DEFAULT_NETWORK, built_in_specs
from domino_pipe.runs.description import Checkpoint

# These may differ when a run is resumed: they set its budget or its machine, not what it learns from.
_FREE_KEYS = (
    "raw.",
    "data.accept",
    "data.device",
    "data.device_budget_gb",
    "data.cache_dir",
    "data.fetched_gb",
    "split.manifest",
    "train.steps",
    "train.minutes",
    "train.micro_batch_size",
    "train.point_shards",
    "train.precision",
    "train.compile",
    "train.validations",
    "train.checkpoint_seconds",
)
_SPLIT_LISTS = ("split.train", "split.val", "split.test", "split.optional")
# A setting of `data`, and the batch keys that depend on it.
_KEYS_OF_SETTING = {
    "grid": {"surf_grid", "sdf_surf_grid", "grid", "sdf_grid"},
    "body_grid": {"sdf_body_grid"},
    "flow_resolution": set(FLOW_KEYS),
    "circulation": set(FLOW_KEYS),
    "flow_anchor": set(FLOW_KEYS),
    "geometry_points": {"geometry_mask"},
    "surface_points": {"surface_mask"},
    "volume_points": {"volume_mask"},
    "surface_neighbors": {"surface_mesh_neighbors", "surface_neighbors_normals", "surface_neighbors_areas"},
}


@dataclass(frozen=True)
class Request:
    """What the user asked for: a preset or a file, overrides, and perhaps a model of their own."""

    source: ConfigSource = None
    overrides: Overrides | None = ()
    model: GivenModel = None

    @property
    def file(self) -> Path | None:
        """The user's config file, if there is one."""
        is_file = isinstance(self.source, str | Path) and self.source not in presets()
        return Path(str(self.source)) if is_file else None

    def config(
        self, earlier: Checkpoint | None = None, resumes: bool = False, defaults: Mapping[str, Any] | None = None
    ) -> Config:
        """The request's settings for the chosen network, over `defaults`.

        `earlier` holds the weights that the run starts from. With no source, its settings are the source.
        """
        source = self.source
        if source is None and earlier is not None:
            saved = earlier["config"]
            source = saved | {"data": saved["data"] | {"device": "auto"}} | ({} if resumes else {"split": {}})
        saved_model = earlier["config"]["model"] if earlier else {}
        stated = load_config(source, self.overrides).model
        network = name_of(self.model) or stated.factory or stated.name or saved_model.get("name") or DEFAULT_NETWORK
        config = load_config(source, self.overrides, network, defaults, built_in_specs())
        if self.model is None:
            model = config.model if stated.factory else replace(config.model, name=network)
        elif stated.name:
            raise ConfigError(f"model.name: '{stated.name}' and model={network} are two models. Give one of them.")
        else:
            # A class may go by another name than before, as one of `__main__` does in a later script.
            name = network if isinstance(self.model, str) else saved_model.get("factory") or network
            model = replace(config.model, factory=name)
        if model.factory and saved_model.get("members") == 1 < model.members:
            warn(f"model.members={model.members} has no effect: the weights that the run starts from are one model's.")
            model = replace(model, members=1)
        return replace(config, model=model)

    def trusted_model(self) -> GivenModel:
        """The model that the user named. One that only a checkpoint names is not trusted, since an import runs code."""
        return load_config(self.source, self.overrides).model.factory if self.model is None else self.model

    def warn_of_unread_settings(self, keys: Sequence[str]) -> None:
        given = parse_overrides(self.overrides).get("data") or {}
        unread = [f"data.{name}" for name, own in _KEYS_OF_SETTING.items() if name in given and own.isdisjoint(keys)]
        if unread:
            warn(f"{listing(unread)}: no effect, since this model reads none of the batch keys that it changes.")


def check_resumable(run: Path, saved: Checkpoint, config: Config) -> None:
    changed = differences(saved["config"], plain(config))
    if config.split.manifest:  # `resolve` has held the run to what that says
        changed = {key: values for key, values in changed.items() if key not in _SPLIT_LISTS}
    described = {key: f"{key} was {as_written(old)}, now {as_written(new)}" for key, (old, new) in changed.items()}
    fixed = [text for key, text in described.items() if not key.startswith(_FREE_KEYS)]
    if fixed:
        raise ConfigError(
            f"{run}: it cannot be resumed with a changed config: {'; '.join(fixed)}. Restore those settings, "
            f"or train into a new folder (train.init_from={run} starts from these weights)."
        )
    if described:
        log.info(f"Resuming with changes: {'; '.join(described.values())}.")


def warn_of_settings_that_prepare_fixed(config: Config, cases: Sequence[Case]) -> None:
    """A prepared case keeps its own `raw` and `forces`."""
    given, defaults = plain(config), plain(Config())
    ignored: dict[str, str] = {}
    for case in cases:
        recorded = {"forces": case.info.force_reference, "raw": case.info.provenance.get("recipe", {})}
        for section, values in recorded.items():
            for key in values.keys() & given[section].keys():
                value = given[section][key]
                names_a_column = section == "forces" and isinstance(value, str)
                if value not in (defaults[section][key], values[key]) and not names_a_column:
                    ignored.setdefault(f"{section}.{key}", f"{section}.{key}={value} ({case.name} has {values[key]})")
    if ignored:
        warn(
            f"{listing(sorted(ignored.values()))}: no effect, since each case keeps what it was prepared with. "
            "To change that, run `prepare` with raw.overwrite=true."
        )
