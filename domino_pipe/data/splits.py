"""Divides a store's cases into training, validation and test lists. `resolve_split` alone decides that."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import Config, SplitConfig, as_tuple
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.data.manifest import from_manifest, held_out_by_manifest
from domino_pipe.errors import ConfigError, listing, log, suggest
from domino_pipe.kernels.sampling import random_key
from domino_pipe.store.description import digest

SPLITS = ("train", "val", "test")
HELD_OUT = ("val", "test")
Split = dict[str, list[str]]


class Past(NamedTuple):
    """What the weights that a run starts from have seen, and must not see."""

    learnt: Collection[str] = ()  # geometries
    held_out: Mapping[str, str] = {}  # by the names of this store's cases: "val" or "test"


NO_PAST = Past()


def geometry_key(case: Case) -> str:
    """The same for one shape, whatever its name, store or conditions."""
    return case.info.geometry["digest"]


def flow_key(case: Case) -> str:
    """`GEOMETRY:CONDITIONS`, the same for one shape in one flow, whatever its name, store or mesh."""
    rounded = {name: [f"{value + 0.0:.5g}" for value in values] for name, values in case.info.conditions.items()}
    return f"{geometry_key(case)}:{digest(sorted(rounded.items()))[:16]}"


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
    """Among several stores, a bare name will do if only one has it. In an optional list it means all that have it."""
    holders: dict[str, list[str]] = {}
    for name in names:
        holders.setdefault(name.rpartition("/")[2], []).append(name)
    for name in listed:
        if len(holders.get(name, ())) > 1 and not is_optional:
            raise ConfigError(f"split: '{name}' may be {' or '.join(holders[name])}. Give the name with its store's.")
    return list(dict.fromkeys(full for name in listed for full in holders.get(name, [name])))


def _lists(config: SplitConfig) -> Split:
    lists = {role: _expanded(getattr(config, role)) for role in SPLITS}
    return lists if config.manifest is None else from_manifest(Path(config.manifest).expanduser(), lists)


def _listed(names: Sequence[str], config: SplitConfig) -> tuple[Split, list[str]]:
    """The cases of the store that the config's lists name, and the names in those lists that the store lacks."""
    lists = {role: _in_full(own, names, config.optional) for role, own in _lists(config).items()}
    counts, present = Counter(name for own in lists.values() for name in own), set(names)
    absent = [name for name in counts if name not in present]
    if absent and not config.optional:
        raise ConfigError(
            f"split: it names cases that the store lacks: {listing(absent)}. {suggest(absent[0], names)} To go on "
            "without them, set split.optional=true."
        )
    if twice := [name for name, count in counts.items() if count > 1]:
        raise ConfigError(
            f"split: {listing(twice)} would be in two lists, and scores would flatter. Keep each case in one."
        )
    return {role: [name for name in own if name in present] for role, own in lists.items()}, absent


def _held_out_lists(config: SplitConfig) -> Split:
    """A manifest's own lists hold their cases out even where `split.val` or `split.test` name others."""
    lists = _lists(config)
    if config.manifest is not None:
        of_manifest = held_out_by_manifest(Path(config.manifest).expanduser())
        lists["test"] += sorted(set(of_manifest).difference(lists["val"], lists["test"]))
    return {role: lists[role] for role in HELD_OUT}


def named_as_held_out(names: Sequence[str], config: SplitConfig) -> set[str]:
    """Those of `names` that the lists or the manifest hold out."""
    listed = [name for own in _held_out_lists(config).values() for name in own]
    return set(_in_full(listed, names, is_optional=True)).intersection(names)


def held_out_while_absent(names: Sequence[str], config: SplitConfig) -> Split:
    """The names that the lists or the manifest hold out, and that are not among `names`."""
    present = {*names, *(name.rpartition("/")[2] for name in names)}
    return {role: [name for name in own if name not in present] for role, own in _held_out_lists(config).items()}


def split_cases(cases: CaseCollection, config: Config, past: Past = NO_PAST) -> Split:
    lists = _listed(cases.names, config.split)[0]
    needed = [name for own in lists.values() for name in own] if lists["train"] else None
    list(cases.only(needed))  # the ranks share the work of opening them

    def geometry_of(name: str) -> str:
        return geometry_key(cases[name])

    def flow_of(name: str) -> str:
        return flow_key(cases[name])

    return resolve_split(cases.names, config.split, config.data.seed, geometry_of, flow_of, past)


def resolve_split(
    names: Sequence[str],
    config: SplitConfig,
    seed: int,
    geometry_of: Callable[[str], str],
    flow_of: Callable[[str], str] = str,
    past: Past = NO_PAST,
) -> Split:
    """No case that the lists, the manifest or the past hold out is trained on, under any name.

    Where they give no validation cases, a seeded share of the shapes serves, unless the user's own lists rule.
    """
    split, absent = _listed(names, config)
    is_complete = any(split.values()) and not absent
    is_named_by_user = bool(split["train"]) and not config.optional
    if absent and any(split.values()):
        log.info(f"The store lacks {len(absent)} of the split's cases, and the others keep their roles.")
    listed = {name for own in split.values() for name in own}
    candidates = split["train"]
    if not candidates and (config.train is None or config.optional or not listed):
        candidates = [name for name in names if name not in listed]
    if not candidates:
        raise ConfigError("split.train: no case is left to train on. Name at least one that is not held out.")

    held_out = named_as_held_out(names, config).union(past.held_out)
    flows = set(map(flow_of, held_out))
    barred = [name for name in candidates if flow_of(name) in flows]
    if barred and is_named_by_user:
        raise ConfigError(
            f"split.train: it names {listing(barred)}, but the split, its manifest or the run in train.init_from holds "
            "out those cases, or the same shapes under other names. Take them out of split.train."
        )
    split["train"] = [name for name in candidates if flow_of(name) not in flows]
    if not split["train"]:
        raise ConfigError(
            f"split: no case is left to train on, since {listing(barred)} are held out, or are copies of cases that "
            "are: by split.val, split.test, split.manifest or the run in train.init_from. Add other cases."
        )
    if not is_named_by_user:
        # A held-out shape is learnt at other conditions only if the user names it, or if there is no other shape.
        new_shapes = set(map(geometry_of, held_out)).difference(past.learnt)
        split["train"] = [name for name in split["train"] if geometry_of(name) not in new_shapes] or split["train"]

    lacks_validation, placed = not split["val"], {*split["val"], *split["test"]}
    for name in filter(past.held_out.__contains__, names):
        role = past.held_out[name]
        if name not in placed and (role == "test" or lacks_validation):
            split[role].append(name)
    if not split["val"] and not is_complete:
        split["val"] = _seeded(split["train"], config.val_share, seed, geometry_of, past.learnt)
        validated = set(split["val"])
        split["train"] = [name for name in split["train"] if name not in validated]
        log.info(
            f"Made a seeded split: {len(split['train'])} cases to train on, and to validate on: "
            f"{listing(split['val']) or 'none'}."
        )
    used = {name for own in split.values() for name in own}
    if unused := [name for name in names if name not in used]:
        log.info(f"The split leaves out {len(unused)} of the store's cases: {listing(unused)}.")
    return split


def _seeded(
    names: Sequence[str], val_share: float, seed: int, geometry_of: Callable[[str], str], learnt: Collection[str]
) -> list[str]:
    """The cases to validate on: all those of some shapes that are not learnt yet."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(geometry_of(name), []).append(name)
    wanted = max(round(val_share * len(names)), val_share > 0)
    unseen = [group for geometry, group in groups.items() if geometry not in learnt]
    unseen.sort(key=lambda group: random_key(seed, "split", group[0]))
    chosen: set[str] = set()
    for group in unseen[:-1]:
        if len(chosen) < wanted:
            chosen.update(group)
    return [name for name in names if name in chosen]
