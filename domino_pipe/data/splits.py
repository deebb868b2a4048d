"""Divides a store's cases into training, validation and test lists."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from domino_pipe.config.schema import Config, SplitConfig, as_tuple
from domino_pipe.data.opening import cache_for, find_cases, open_case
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


def split_store(store: Path, config: Config) -> Split:
    paths, cache = find_cases(store), cache_for(store, config.data)

    def geometry_of(name: str) -> str:
        return open_case(paths[name], cache, config.data).info.geometry["digest"]

    return resolve_split(list(paths), config.split, config.data.seed, geometry_of)


def resolve_split(names: Sequence[str], config: SplitConfig, seed: int, geometry_of: Callable[[str], str]) -> Split:
    """The config's lists if they apply, or else a seeded split that keeps the cases of one geometry together."""
    split = {part: _expanded(getattr(config, part)) for part in SPLITS}
    listed = [name for part in SPLITS for name in split[part]]
    absent = [name for name in listed if name not in names]
    if not listed or (absent and config.optional):
        return _seeded(names, config.val_share, seed, geometry_of)
    if absent:
        raise ConfigError(f"split: it names cases that the store lacks: {listing(absent)}. {suggest(absent[0], names)}")
    if twice := [name for name in dict.fromkeys(listed) if listed.count(name) > 1]:
        raise ConfigError(
            f"split: {listing(twice)} would be in two lists, and scores would flatter. Keep each case in one."
        )
    unlisted = [name for name in names if name not in listed]
    if config.train is None:
        split["train"] = unlisted
    elif unlisted:
        log.info(f"The split leaves out {len(unlisted)} of the store's cases: {listing(unlisted)}.")
    if not split["train"]:
        raise ConfigError("split.train: no case is left to train on. Name at least one.")
    return split


def _seeded(names: Sequence[str], val_share: float, seed: int, geometry_of: Callable[[str], str]) -> Split:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(geometry_of(name), []).append(name)
    wanted = max(round(val_share * len(names)), val_share > 0)
    held_out: list[str] = []
    for group in sorted(groups.values(), key=lambda group: random_key(seed, "split", group[0]))[:-1]:
        if len(held_out) < wanted:
            held_out += group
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
