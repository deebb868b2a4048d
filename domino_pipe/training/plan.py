"""Resolves a request into a run's config and split. `train` and `cache` share it, so that they cannot disagree."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import force_reference
from domino_pipe.config.coercion import differences, plain
from domino_pipe.config.schema import Config
from domino_pipe.config.syntax import as_written, overlaid
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.data.splits import NO_PAST, Past, Split, geometry_key, named_as_held_out, split_cases
from domino_pipe.errors import ConfigError, DataError, listing, log, warn
from domino_pipe.models.registry import spec_of
from domino_pipe.models.spec import ModelSpec, Sections
from domino_pipe.runs.description import Checkpoint, references_of_run
from domino_pipe.runs.lineage import past_of
from domino_pipe.runtime.devices import resolve_device
from domino_pipe.store.stores import Addresses
from domino_pipe.training.settings import Request


class Plan(NamedTuple):
    config: Config
    cases: CaseCollection
    past: Past
    split: Split
    training_cases: list[Case]


def resolve(store: Addresses, request: Request, earlier: Checkpoint | None = None, resumed: Path | None = None) -> Plan:
    """What the user set decides the split, and the network's spec chooses the rest from the training cases.

    `earlier` holds the weights that the run starts from. `resumed` is the run's folder, if the weights are its own.
    """
    given = request.config(earlier, resumed is not None)
    spec = spec_of(given.model)
    references = references_of_run(earlier, given.forces) if earlier and resumed else force_reference(given.forces)
    cases = CaseCollection(store, given.data).for_a_run(references)
    past = past_of(earlier["lineage"], cases) if earlier else NO_PAST
    if earlier and resumed:
        split = _resumed_split(resumed, earlier, cases, given, past)
    else:
        split = _new_split(cases, given, past)
    training_cases = list(cases.only(split["train"]))

    device = resolve_device(given.data.device).type
    defaults = spec.defaults(training_cases, device == "cuda")
    if earlier:
        defaults = _inherited(earlier, spec, defaults, resumed is not None)
    config = request.config(earlier, resumed is not None, defaults)
    if earlier and resumed:
        parent = earlier["config"]["train"]["init_from"]
        if config.train.init_from not in (None, parent):
            warn(
                f"train.init_from: no effect, since {resumed} resumes from its checkpoint. To start anew, use "
                "another --out."
            )
        config = replace(config, train=replace(config.train, init_from=parent))
    chosen = [f"{key}={as_written(value)}" for key, (_, value) in differences(plain(given), plain(config)).items()]
    if chosen and not earlier:
        log.info("\n  ".join([f"For {len(training_cases)} cases on {device}, these settings were chosen:", *chosen]))
    return Plan(config, cases, past, split, training_cases)


def _inherited(earlier: Checkpoint, spec: ModelSpec, defaults: Sections, resumes: bool) -> Sections:
    """The settings of `defaults` as the existing weights have them, whatever the cases and the device now are.

    An option that is newer than those weights applies to a fine-tuned run, but not to a resumed one.
    """
    saved = earlier["config"]
    kept = {"data": {key: saved["data"][key] for key in ("body_grid", "device_budget_gb")}}
    if saved["model"]["name"] != spec.name:  # a user's model, or another network's weights, which will be refused
        return kept
    as_trained = {section: {key: saved[section][key] for key in own} for section, own in defaults.items()}
    return overlaid(overlaid({} if resumes else dict(defaults), as_trained), kept)


def _new_split(cases: CaseCollection, config: Config, past: Past) -> Split:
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


def _resumed_split(run: Path, resumed: Checkpoint, cases: CaseCollection, config: Config, past: Past) -> Split:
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
