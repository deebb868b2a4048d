"""Which cases `evaluate` scores. Unless the user names a split, none whose geometry the model has learnt."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.data.splits import SPLITS, geometry_key
from domino_pipe.errors import ConfigError, DataError, listing, log, suggest
from domino_pipe.runs.description import Checkpoint
from domino_pipe.runs.lineage import learnt_geometries, past_of


class Chosen(NamedTuple):
    split: str
    names: list[str]
    trained_on: list[str]  # those whose geometry the run or a parent of it learnt from, whatever they are called


def chosen_cases(
    run: Path, state: Checkpoint, cases: CaseCollection, asked: str | list[str] | None, submits: bool
) -> Chosen:
    """`asked` is a split's name or cases' names. A submission is never thinned: its caller refuses `trained_on`."""
    if asked is None:
        return _by_default(run, state, cases, submits)
    if isinstance(asked, list):
        return _with_trained_on("chosen", list(dict.fromkeys(asked)), state, cases)
    if asked == "all":
        return _with_trained_on(asked, cases.names, state, cases)
    if asked not in SPLITS:
        raise ConfigError(f"split: {asked!r} is not known. {suggest(asked, [*SPLITS, 'all'])}")
    names, present = cases.in_our_names(state["split"][asked]), set(cases.names)
    if not names:
        raise ConfigError(f"--split {asked}: {run} has no such cases. Choose another split, or leave --split out.")
    if absent := [name for name in names if name not in present]:
        raise DataError(
            f"{cases.store}: it lacks the run's {asked} cases {listing(absent)}. Give its own store, or leave --split "
            "out to score the unseen cases that this one has."
        )
    return _with_trained_on(asked, names, state, cases)


def _by_default(run: Path, state: Checkpoint, cases: CaseCollection, submits: bool) -> Chosen:
    """The run's validation cases, else its test cases, else any. A submission prefers the test cases."""
    for role in ("test", "val", "all") if submits else ("val", "test", "all"):
        listed = cases.names if role == "all" else cases.in_our_names(state["split"][role])
        names = listed if role == "all" else _still_held_out(listed, state, cases)
        found = _with_trained_on(role, names, state, cases)
        left_out = set() if submits else set(found.trained_on)
        if kept := [name for name in names if name not in left_out]:
            log.info(f"Scoring {len(kept)} of the {len(listed)} case(s) of the split '{role}'.")
            if not left_out:
                return found
            log.info(f"Left out, since the model was trained on their geometry: {listing(found.trained_on)}.")
            return Chosen("unseen" if role == "all" else role, kept, [])
    raise ConfigError(
        f"{cases.store}: {run} was trained on the geometry of every case here, so no score would say how it does on a "
        "new shape. Give a store with other shapes. To score these all the same, give --split val, test, train or all."
    )


def _still_held_out(listed: Sequence[str], state: Checkpoint, cases: CaseCollection) -> list[str]:
    """Without those that the store lacks, and those that only share a held-out case's name."""
    present = set(listed).intersection(cases.names)
    held_out = past_of(state["lineage"], cases, present).held_out if present else {}
    return [name for name in listed if name in held_out]


def _with_trained_on(split: str, names: list[str], state: Checkpoint, cases: CaseCollection) -> Chosen:
    opened = list(cases.only(names)) if names else []
    learnt = learnt_geometries(state["lineage"], opened)
    return Chosen(split, names, [case.name for case in opened if geometry_key(case) in learnt])
