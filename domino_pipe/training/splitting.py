"""A new run's split, and the checks that a resumed run still meets the cases that it began with."""

from pathlib import Path

from domino_pipe.config.coercion import differences
from domino_pipe.config.schema import Config
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.data.splits import Past, Split, geometry_key, named_as_held_out, split_cases
from domino_pipe.errors import ConfigError, DataError, listing, warn
from domino_pipe.runs.description import Checkpoint


def new_split(cases: CaseCollection, config: Config, past: Past) -> Split:
    split = split_cases(cases, config, past)
    trained = set(map(geometry_key, cases.only(split["train"])))
    learnt = trained.union(past.learnt)
    if seen := [name for name in (*split["val"], *split["test"]) if geometry_key(cases[name]) in learnt]:
        warn(
            f"split: {listing(seen)} are held out, but this run or its parent trains on the same geometry. Their "
            "scores say nothing about a new shape, so `evaluate` leaves them out unless --split names their list."
        )
    if config.train.init_from and len(trained.intersection(past.learnt)) < max(len(past.learnt), 1) / 2:
        warn(
            f"train.init_from: most of the shapes that {config.train.init_from} learnt from are not among the training "
            "cases, and will be forgotten. To keep them, prepare the new cases into the old store, and train on both."
        )
    return split


def resumed_split(run: Path, resumed: Checkpoint, cases: CaseCollection, config: Config, past: Past) -> Split:
    """The split that the run began with."""
    split = resumed["split"]
    fingerprints = {case.name: case.fingerprint for case in cases.only(split["train"])}
    replaced = list(differences(resumed["fingerprints"], fingerprints))
    replaced += [name for name in split["val"] if name in cases.names and name not in past.held_out]
    if replaced:
        raise DataError(
            f"{cases.store}: {listing(replaced)} changed since {run} began, so it cannot be resumed on them. Restore "
            f"those cases, or train into a new folder (train.init_from={run} starts from these weights)."
        )
    # The manifest may have moved since, which does no harm.
    if config.split.manifest and Path(config.split.manifest).expanduser().is_file():
        held_out = named_as_held_out(cases.names, config.split)
        if trained := [name for name in split["train"] if name in held_out]:
            raise ConfigError(
                f"split.manifest: it holds out {listing(trained)}, which {run} has trained on. Train into a new folder."
            )
    listed = {name for names in split.values() for name in names}
    if unlisted := [name for name in cases.names if name not in listed]:
        warn(
            f"{run} keeps the split that it began with, which leaves out {listing(unlisted)}. To train on those too, "
            f"start a new run with train.init_from={run}."
        )
    return split
