"""Upgrades the settings that a run of format version 4 or earlier stored, in its checkpoints and its `config.yaml`."""

from typing import Any

from domino_pipe.errors import warn

# Every such run lists all of these keys, whatever its network. Only `stencil` read them.
_FORMER_KEYS = {
    "model": ("width", "depth", "stencil_radii", "shape_lattice", "shape_features"),
    "train": ("shape_noise", "stretch"),
}


def upgraded_settings(values: dict[str, Any], file: object = None) -> dict[str, Any]:
    """Any other config is returned as it is. `file` is where they were read from, if the user may have edited them."""
    try:
        former = {key: values[section][key] for section, keys in _FORMER_KEYS.items() for key in keys}
    except (KeyError, TypeError):
        return values
    model, train = ({key: value for key, value in values[name].items() if key not in former} for name in _FORMER_KEYS)
    if factory := model.get("factory"):
        model["factory"] = factory if ":" in factory else ":".join(factory.rsplit(".", 1))
    elif model.get("name") in (None, "stencil"):
        model |= {"name": "stencil", "options": former}
    if file and model.get("name") != "stencil" and (former["width"], former["depth"]) != (64, 3):
        warn(f"{file}: model.width and model.depth have no effect in an older run's config. Set them in model.options.")
    return values | {"model": model, "train": train}
