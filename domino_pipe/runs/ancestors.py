"""Completes the lineage of a run before version 4, which recorded only its own split of the cases that it had."""

import contextlib
from pathlib import Path

from domino_pipe.config.loading import load_config
from domino_pipe.errors import ConfigError, DataError, warn
from domino_pipe.runs.checkpoint import load_checkpoint
from domino_pipe.runs.description import Checkpoint, Lineage
from domino_pipe.runs.lineage import joined, with_absent_cases

_REMEDY = "If the store has such cases, name them in split.test of a fine-tuned run, or it may train on them."


def whole_lineage(run: Path, state: Checkpoint, descendants: tuple[Path, ...] = ()) -> Lineage:
    """Adds the held-out cases that the run's store lacked, and those that its parents held out, if they can be read."""
    lineage = state["lineage"]
    if state["format_version"] >= 4:
        return lineage
    config, present = load_config(state["config"]), [name for own in state["split"].values() for name in own]
    try:
        if config.split.optional:
            lineage = with_absent_cases(lineage, config.split, state["split"], present)
    except ConfigError:
        warn(f"{run}: its manifest {config.split.manifest} cannot be read, and may hold out further cases. {_REMEDY}")
    if not config.train.init_from:
        return lineage
    descendants, named = (*descendants, run.resolve()), Path(config.train.init_from).expanduser()
    # A relative path began in a working folder that nobody recorded.
    for path in dict.fromkeys([named.absolute(), *(folder / named for folder in run.absolute().parents)]):
        with contextlib.suppress(DataError, OSError):
            if path.resolve() not in descendants and _is_parent(parent := load_checkpoint(path), state):
                return joined(lineage, whole_lineage(path, parent, descendants))
    warn(f"{run}: its parent is no longer at {named}, so the cases which that held out are not known. {_REMEDY}")
    return lineage


def _is_parent(parent: Checkpoint, child: Checkpoint) -> bool:
    """Another run may have taken its place. Version 1 did not always record what a parent had learnt."""
    learnt = set(child["lineage"]["fingerprints"])
    return child["format_version"] == 1 or learnt.issuperset(parent["fingerprints"].values())
