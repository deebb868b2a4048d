"""Scores a run on a store's cases, shared over ranks and resumable by case."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from domino_pipe.config.coercion import plain
from domino_pipe.config.loading import load_config
from domino_pipe.config.syntax import Overrides, parse_overrides
from domino_pipe.data.collection import CaseCollection
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.derived.view import CaseView
from domino_pipe.data.sampling.sampler import Sampler
from domino_pipe.data.splits import SPLITS
from domino_pipe.data.vetting import vet_cases
from domino_pipe.distributed.manager import failing_together, gather_from_ranks, join_ranks
from domino_pipe.errors import ConfigError, DataError, listing, log, suggest, warn
from domino_pipe.evaluation.cases import CaseScorer, Outputs
from domino_pipe.evaluation.folder import ScoresFolder
from domino_pipe.evaluation.scores import summary
from domino_pipe.inference.trained import CHUNK_ROWS, TrainedModel
from domino_pipe.models.building import GivenModel
from domino_pipe.runs.description import learnt_geometries
from domino_pipe.runtime.forks import one_torch_thread_if_forked
from domino_pipe.runtime.progress import Progress
from domino_pipe.runtime.threads import thread_count
from domino_pipe.store.description import digest
from domino_pipe.store.stores import Addresses

_OVERRIDABLE = ("device", "cache_dir", "fetched_gb", "drop_invalid_rows", "curated")
_KEYS_TO_SCORE = ("surface_areas", "surface_mesh_centers", "volume_mesh_centers")


@dataclass(frozen=True)
class Options:
    split: str | list[str] | None = None  # the name of one, or cases' names
    checkpoint: str = "latest"
    model: GivenModel = None
    volume_points: int | None = None
    chunk_size: int = CHUNK_ROWS
    export: bool = False
    overrides: Overrides | None = ()
    from_geometry: bool = False
    submits: bool = False


class Evaluation(NamedTuple):
    metrics: dict[str, Any]
    trained: TrainedModel
    data: DoMINODataset


def score_run(run: Path, store: Addresses, out: Path | None, options: Options) -> Evaluation:
    """Writes `metrics.json` and `cases.csv` into `out`, if there is one."""
    manager = join_ranks()
    torch.set_num_threads(thread_count())
    one_torch_thread_if_forked()
    folder, results = None if out is None else ScoresFolder(out), {}
    with failing_together():
        trained, data, split = _load(run, store, options)
        if folder is not None and manager.rank == 0:
            if options.submits:
                folder.submission.check([data.case(index) for index in range(len(data))], trained.parts)
            folder.begin(data.names, options.export)
            folder.keep_only(set(data.names))
    scorer = CaseScorer(trained, options.chunk_size, options.volume_points, options.from_geometry)
    identity = [trained.fingerprint, options.volume_points, options.from_geometry]
    score = functools.partial(_result, scorer, folder, digest(identity), options)
    trained.say_if_no_intervals()
    with failing_together(), Progress("evaluate") as progress:
        mine = range(manager.rank, len(data), manager.world_size)
        for done, index in enumerate(mine, 1):
            results[data.names[index]] = data.with_view(index, score)
            progress.update(done / len(mine), f"{done}/{len(mine)} cases")
    results = {name: result for share in gather_from_ranks(results) for name, result in share.items()}
    cases = [results[name] for name in data.names]
    with failing_together():
        metrics: dict[str, Any] = summary(cases, cases, scorer.fields) | {
            "trivial": summary([case["trivial"] for case in cases], cases, scorer.fields),
            "split": split,
            "step": trained.state["step"],
            "volume_points": options.volume_points if "volume" in trained.parts else None,
            "from_geometry": options.from_geometry,
            "trained_on": _trained_on(trained, data, split),
            "cases": dict(zip(data.names, cases, strict=True)),
        }
        if folder is not None and manager.rank == 0:
            folder.finish(metrics)
            if options.submits:
                folder.submission.finish(data.case(0), trained.parts, trained.run.resolve().stem)
    return Evaluation(metrics, trained, data)


def _load(run: Path, store: Addresses, options: Options) -> tuple[TrainedModel, DoMINODataset, str]:
    given = parse_overrides(options.overrides)
    fixed = [*(given.keys() - {"data"}), *(f"data.{key}" for key in given.get("data") or () if key not in _OVERRIDABLE)]
    if fixed:
        free = listing(f"data.{key}" for key in _OVERRIDABLE)
        raise ConfigError(f"{listing(fixed)}: a run fixes that. Only these can change: {free}.")
    trained = TrainedModel(run, load_config(None, options.overrides).data.device, options.checkpoint, options.model)
    if options.volume_points and "volume" not in trained.parts:
        warn(f"--volume-points: no effect, since {run} predicts no volume.")
    config = load_config(plain(trained.config) | {"data": plain(trained.data_config)}, options.overrides).data
    cases = CaseCollection(store, config)
    split, names = _chosen_cases(trained, cases, options)
    vet_cases(cases.only(names), trained.config.forces)
    data = DoMINODataset(cases, config, names, trained.normalization, keys=trained.keys_with(*_KEYS_TO_SCORE))
    return trained, data, split


def _chosen_cases(trained: TrainedModel, cases: CaseCollection, options: Options) -> tuple[str, list[str]]:
    """Unless told otherwise: the run's validation cases if the store has them, else its test cases, else all.

    A submission prefers the test cases.
    """
    present, asked = set(cases.names), options.split
    lists = {role: cases.in_our_names(names) for role, names in trained.state["split"].items()}
    if isinstance(asked, list):
        return "chosen", asked
    if asked is None:
        roles = ("test", "val") if options.submits else ("val", "test")
        complete = [name for name in roles if lists[name] and present.issuperset(lists[name])]
        asked = complete[0] if complete else "all"
        log.info(f"Scoring the split '{asked}'.")
    if asked == "all":
        return asked, cases.names
    if asked not in SPLITS:
        raise ConfigError(f"split: {asked!r} is not known. {suggest(asked, [*SPLITS, 'all'])}")
    if not lists[asked]:
        raise ConfigError(f"--split {asked}: {trained.run} has no such cases. Choose another split, or `all`.")
    if absent := [name for name in lists[asked] if name not in present]:
        raise DataError(
            f"{cases.store}: it lacks the run's {asked} cases {listing(absent)}. Give its own store, or --split all."
        )
    return asked, lists[asked]


def _result(
    scorer: CaseScorer, folder: ScoresFolder | None, identity: str, options: Options, sampler: Sampler, view: CaseView
) -> dict[str, Any]:
    if folder is None:
        return scorer.score(sampler, view)
    name, key = view.case.name, digest([identity, view.case.fingerprint])
    paths = {part: folder.export_path(name, part) for part in view.parts if options.export}
    submission = folder.submission if options.submits else None
    result = folder.earlier_result(name, key, paths)
    if result is None or (submission and not all(submission.folder_of(name, part).exists() for part in view.parts)):
        folder.forget(name)
        result = scorer.score(sampler, view, Outputs(folder.path, paths, submission) if paths or submission else None)
        folder.save_result(name, key, options.export, result)
    return result


def _trained_on(trained: TrainedModel, data: DoMINODataset, split: str) -> list[str]:
    """The cases whose geometry the run or a parent of it learnt from, whatever they are called."""
    cases = [data.case(index) for index in range(len(data))]
    learnt = learnt_geometries(trained.state["lineage"], cases)
    seen = [case.name for case in cases if case.info.geometry["digest"] in learnt]
    if seen and split != "train" and join_ranks().rank == 0:
        warn(
            f"The model was trained on the geometry of {len(seen)} of these cases, which flatters it: {listing(seen)}."
        )
    return seen
