"""A dataset's own split: a JSON file that maps the names of lists to case folders."""

import json
from pathlib import Path, PurePosixPath

from domino_pipe.config.text import read_text
from domino_pipe.errors import ConfigError, listing

_USUAL_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}


def from_manifest(path: Path, given: dict[str, list[str]]) -> dict[str, list[str]]:
    """Each role's cases. A role that is not given takes the list of its usual name.

    A given name stands for the list of that name, and `STORE/LIST` for those cases in one of several stores.
    """
    lists = _lists_in(path)
    split: dict[str, list[str]] = {}
    for role, names in given.items():
        split[role] = []
        for name in names or [usual for usual in _USUAL_NAMES[role] if usual in lists]:
            store, slash, key = name.rpartition("/")
            split[role] += [store + slash + case for case in lists[key.lower()]] if key.lower() in lists else [name]
    if not any(split.values()):
        raise ConfigError(
            f"{path}: it has no list named train, val or test. Name its lists in split.train, split.val and "
            f"split.test, from: {listing(lists, 40)}."
        )
    return split


def held_out_by_manifest(path: Path) -> list[str]:
    """The cases of its lists that have the usual names for validation and test."""
    lists = _lists_in(path)
    return [case for name in (*_USUAL_NAMES["val"], *_USUAL_NAMES["test"]) for case in lists.get(name, ())]


def _lists_in(path: Path) -> dict[str, list[str]]:
    try:
        content = json.loads(read_text(path))
    except (OSError, ValueError) as error:
        raise ConfigError(
            f"{path}: split.manifest cannot be read as JSON ({error}). Check the path and the file."
        ) from None
    lists = {key: own for key, own in content.items() if isinstance(own, list)} if isinstance(content, dict) else {}
    return {key.lower(): [PurePosixPath(str(folder)).name for folder in own] for key, own in lists.items()}
