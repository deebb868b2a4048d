"""Divides a store's cases into training, validation and test lists."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from domino_pipe.config.schema import Config, SplitConfig, as_tuple
from domino_pipe.data.collection import CaseCollection
from domino_pipe.data.manifest import from_manifest
from domino_pipe.errors import ConfigError, listing, log, suggest
from domino_pipe.kernels.sampling import random_key

SPLITS = ("train", "val", "test")
Split = dict[str, list[str]]


def _expanded(names: Any) -> list[str]:
    """`run_{1..3}` gives run_1, run_2 and run_3; `{01..03}` keeps its zeros."""
    expanded = []
    for name in map(str, as_tuple(names)):
        if span := re.fullmatch(r"(.*)\{([0-9]{1,6})\.\.([0-9]{1,6})\}(.*)", name):
            width = len(span[2]) if span[2].startswith("0") else 0
            expanded += [f"{span[1]}{number:0{width}}{span[4]}" for number in range(int(span[2]), int(span[3]) + 1)]
        else:
            expanded.append(name)
    return list(dict.fromkeys(expanded))


def _in_full(listed: list[str], names: Sequence[str], is_optional: bool) -> list[str]:
    """Among several stores, a bare name will do if only one has it."""
    holders: dict[str, list[str]] = {}
    for name in names:
        holders.setdefault(name.rpartition("/")[2], []).append(name)
    for name in listed:
        if len(holders.get(name, ())) > 1 and not is_optional:
            raise ConfigError(f"split: '{name}' may be {' or '.join(holders[name])}. Give the name with its store's.")
    return [holders[name][0] if len(holders.get(name, ())) == 1 else name for name in listed]


def split_cases(
    cases: CaseCollection, config: Config, learnt: Collection[str] = (), validated: Collection[str] = ()
) -> Split:
    """For weights that exist: `learnt` holds the geometries that they were trained on, and `validated` names the cases
    that they were validated on."""

    def geometry_of(name: str) -> str:
        return cases[name].info.geometry["digest"]

    return resolve_split(cases.names, config.split, config.data.seed, geometry_of, learnt, validated)


def resolve_split(
    names: Sequence[str],
    config: SplitConfig,
    seed: int,
    geometry_of: Callable[[str], str],
    learnt: Collection[str] = (),
    validated: Collection[str] = (),
) -> Split:
    """The config's lists if they apply, or else a seeded split that keeps the cases of one geometry together."""
    lists = {role: _expanded(getattr(config, role)) for role in SPLITS}
    if config.manifest is not None:
        lists = from_manifest(Path(config.manifest).expanduser(), lists)
    split = {role: _in_full(own, names, config.optional) for role, own in lists.items()}
    listed = Counter(name for role in SPLITS for name in split[role])
    present = set(names)
    absent = [name for name in listed if name not in present]
    if not listed or (absent and config.optional):
        return _seeded(names, config.val_share, seed, geometry_of, learnt, validated)
    if absent:
        raise ConfigError(f"split: it names cases that the store lacks: {listing(absent)}. {suggest(absent[0], names)}")
    if twice := [name for name, count in listed.items() if count > 1]:
        raise ConfigError(
            f"split: {listing(twice)} would be in two lists, and scores would flatter. Keep each case in one."
        )
    unlisted = [name for name in names if name not in listed]
    if config.train is None and not split["train"]:
        split["train"] = unlisted
    elif unlisted:
        log.info(f"The split leaves out {len(unlisted)} of the store's cases: {listing(unlisted)}.")
    if not split["train"]:
        raise ConfigError("split.train: no case is left to train on. Name at least one.")
    return split


def _seeded(
    names: Sequence[str],
    val_share: float,
    seed: int,
    geometry_of: Callable[[str], str],
    learnt: Collection[str],
    validated: Collection[str],
) -> Split:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(geometry_of(name), []).append(name)
    wanted = max(round(val_share * len(names)), val_share > 0)
    unseen = [group for geometry, group in groups.items() if geometry not in learnt]
    unseen.sort(key=lambda group: random_key(seed, "split", group[0]))
    # New cases are there to be learnt, so a parent's validation cases serve again if there are any.
    held_out = {name for group in unseen for name in group if set(group) & set(validated)}
    if held_out == set(names) or not wanted:
        held_out = set()
    for group in [] if held_out else unseen[:-1]:
        if len(held_out) < wanted:
            held_out.update(group)
    split = {
        "train": [name for name in names if name not in held_out],
        "val": [name for name in names if name in held_out],
        "test": [],
    }
    log.info(
        f"Made a seeded split: {len(split['train'])} cases to train on, and to validate on: "
        f"{listing(split['val']) or 'none'}."
    )
    return split
