"""What a prediction may change of its run's settings: how new files are read, and the references of the forces."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from domino_pipe.cases.forces import refuse_column_names
from domino_pipe.config.coercion import plain
from domino_pipe.config.loading import load_config
from domino_pipe.config.schema import RawConfig
from domino_pipe.errors import ConfigError, listing
from domino_pipe.geometry.placing import PLACING_KEYS
from domino_pipe.inference.trained import TrainedModel

_AS_TRAINED = ("geometry_scale", *PLACING_KEYS, "mesh_scale", "half_model", "patches")
_SIZES = ("area", "length", "axles")
FILE_KEYS = (*(f"raw.{key}" for key in _AS_TRAINED), "raw.accept", *(f"forces.{key}" for key in _SIZES))
ARRAY_KEYS = ("raw.half_model", "raw.accept", *(f"forces.{key}" for key in _SIZES))  # for a shape that has no file


class ShapeSettings(NamedTuple):
    raw: RawConfig
    references: dict[str, Any]  # the area, the length and the axles, where they are given
    given: set[str]  # the keys that this call has set

    @classmethod
    def of(
        cls, trained: TrainedModel, sections: Mapping[str, Any] | None = None, allowed: tuple[str, ...] = FILE_KEYS
    ) -> "ShapeSettings":
        """New shapes come from the same CAD and solver as the training shapes did, unless `sections` differ."""
        sections = sections or {}
        given = changed_keys(sections, allowed)
        recipe = trained.training_set["recipe"]
        raw = plain(trained.config.raw) | {key: recipe[key] for key in _AS_TRAINED if key in recipe}
        raw |= sections.get("raw", {})
        return cls(load_config({"raw": raw}).raw, checked_sizes(sections.get("forces", {})), given)


def changed_keys(sections: Mapping[str, Any], allowed: Collection[str]) -> set[str]:
    """The dotted keys that overrides of a run's settings give. Any that is not `allowed` is refused."""
    given: set[str] = set()
    for name, section in sections.items():
        given |= {f"{name}.{key}" for key in section} if isinstance(section, Mapping) else {name}
    if fixed := sorted(given.difference(allowed)):
        raise ConfigError(f"{listing(fixed)}: a run fixes that. Only these can change: {listing(allowed)}.")
    return given


def checked_sizes(given: Mapping[str, Any]) -> dict[str, Any]:
    """A new shape's reference area, length and axles, without those that are None."""
    sizes = {key: size for key, size in given.items() if size is not None}
    if sizes:
        forces = load_config({"forces": sizes}).forces
        sizes = {key: size for key in _SIZES if (size := getattr(forces, key)) is not None}
        refuse_column_names(sizes, "a new shape")
    return sizes
