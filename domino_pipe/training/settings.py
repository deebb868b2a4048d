"""The config of a run that is new, resumed or fine-tuned, and what in it can have no effect."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from domino_pipe.cases.case import Case
from domino_pipe.config.coercion import differences, plain
from domino_pipe.config.loading import ConfigSource, load_config, presets
from domino_pipe.config.schema import DEFAULT_NETWORK, STENCIL_KEYS, Config
from domino_pipe.config.syntax import Overrides, parse_overrides, read_yaml
from domino_pipe.errors import ConfigError, listing, log, warn
from domino_pipe.models.building import GivenModel, name_of
from domino_pipe.runs.description import Checkpoint

# These may differ when a run is resumed: they set its budget or its machine, not what it learns from.
_FREE_KEYS = (
    "raw.",
    "data.accept",
    "data.device",
    "data.cache_dir",
    "data.fetched_gb",
    "split.manifest",
    "train.steps",
    "train.minutes",
    "train.micro_batch_size",
    "train.precision",
    "train.compile",
    "train.validations",
    "train.checkpoint_seconds",
)
_SPLIT_LISTS = ("split.train", "split.val", "split.test", "split.optional")
# A setting, and the batch keys that it shapes.
_KEYS_SHAPED_BY = {
    "grid": {"surf_grid", "sdf_surf_grid", "grid", "sdf_grid"},
    "body_grid": {"sdf_body_grid"},
    "flow_resolution": {"ideal_flow"},
    "geometry_points": {"geometry_mask"},
    "surface_points": {"surface_mask"},
    "volume_points": {"volume_mask"},
    "surface_neighbors": {"surface_mesh_neighbors", "surface_neighbors_normals", "surface_neighbors_areas"},
}


@dataclass(frozen=True)
class Request:
    """What the user asked for."""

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
        """With no source, a resumed run keeps its own settings, and a fine-tuned one takes its parent's."""
        source = self.source
        if source is None and earlier is not None:
            saved = earlier["config"]
            source = saved | {"data": saved["data"] | {"device": "auto"}} | ({} if resumes else {"split": {}})
        network = self._network(source, earlier)
        is_as_before = earlier is not None and self._repeats_unused_sizes(source, earlier, resumes)
        config = load_config(source, self.overrides, None if is_as_before else network, defaults)
        is_named = self.model is None and config.model.factory is None
        model = replace(config.model, name=network) if is_named else config.model  # type: ignore[arg-type]
        if self.model is not None:
            # A class may go by another name than before, as one of `__main__` does in a later script.
            name = (earlier and earlier["config"]["model"]["factory"]) or name_of(self.model)
            name = self.model if isinstance(self.model, str) else name
            own = self._own_settings("model")
            if model.name and "name" in own:
                raise ConfigError(f"model.name: '{model.name}' and model={name} are two models. Give one of them.")
            members = model.members if model.factory is not None or "members" in own else 1
            options = {} if model.name and "options" not in own else model.options
            model = replace(model, name=None, factory=name, members=members, options=options)
        if (
            earlier is not None
            and model.factory is not None
            and earlier["config"]["model"]["members"] == 1 < model.members
        ):
            warn(f"model.members={model.members} has no effect: the weights that the run starts from are one model's.")
            model = replace(model, members=1)
        return replace(config, model=model)

    def trusted_model(self) -> GivenModel:
        """The model as the user named it, and not as only a checkpoint does."""
        return load_config(self.source, self.overrides).model.factory if self.model is None else self.model

    def warn_of_unread_settings(self, keys: Sequence[str]) -> None:
        given = parse_overrides(self.overrides).get("data") or {}
        unread = [
            f"data.{name}" for name, shaped in _KEYS_SHAPED_BY.items() if name in given and shaped.isdisjoint(keys)
        ]
        if unread:
            warn(f"{listing(unread)}: no effect, since this model does not read what that shapes.")

    def _network(self, source: ConfigSource, earlier: Checkpoint | None) -> str:
        """The name or the factory of the network to train. Weights that exist keep their network's name."""
        model = load_config(source, self.overrides).model
        inherited = earlier["config"]["model"].get("name") if earlier else None
        return name_of(self.model) or model.factory or model.name or inherited or DEFAULT_NETWORK

    def _repeats_unused_sizes(self, source: ConfigSource, earlier: Checkpoint, resumes: bool) -> bool:
        """Before version 4, a key such as `model.width` was no option of a user's model, and it stays none."""
        if earlier["config"]["model"]["factory"] is None or not (resumes or earlier["format_version"] < 4):
            return False
        changed = differences(plain(load_config(earlier["config"])), plain(load_config(source, self.overrides)))
        sizes = [f"{section}.{key}" for section, keys in STENCIL_KEYS.items() for key in keys]
        return not any(key.startswith(("model.options", *sizes)) for key in changed)

    def _own_settings(self, section: str) -> set[str]:
        """The keys that the user wrote, as against those of a preset."""
        own = set(parse_overrides(self.overrides).get(section) or ())
        written = read_yaml(self.file) if self.file else self.source
        return own.union(written.get(section) or ()) if isinstance(written, Mapping) else own


def with_own_parent(run: Path, saved: Checkpoint, config: Config) -> Config:
    """A run that is resumed began from the weights that it began from."""
    parent = saved["config"]["train"]["init_from"]
    if config.train.init_from not in (None, parent):
        warn(f"train.init_from: no effect, since {run} resumes from its checkpoint. To start anew, use another --out.")
    return replace(config, train=replace(config.train, init_from=parent))


def check_resumable(run: Path, saved: Checkpoint, config: Config) -> None:
    changed = differences(plain(load_config(saved["config"])), plain(config))
    if config.split.manifest:  # `resumed_split` has held the run to what that says
        changed = {key: values for key, values in changed.items() if key not in _SPLIT_LISTS}
    described = {key: f"{key} was {old}, now {new}" for key, (old, new) in changed.items()}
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
