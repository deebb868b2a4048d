"""Scores a run on a store's cases, shared over ranks and resumable by case."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch

from domino_pipe.config.coercion import plain
from domino_pipe.config.loading import load_config
from domino_pipe.config.syntax import Overrides, parse_overrides
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.cases.collection import CaseCollection
from domino_pipe.data.cases.physics_checks import vet_cases
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.sampling.sampler import Sampler
from domino_pipe.errors import listing, warn
from domino_pipe.evaluation.cases import CaseScorer, Outputs
from domino_pipe.evaluation.choosing import Chosen, chosen_cases
from domino_pipe.evaluation.folder import ScoresFolder
from domino_pipe.evaluation.scores import summary
from domino_pipe.inference.settings import changed_keys
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.models.building import GivenModel
from domino_pipe.runs.description import references_of_run
from domino_pipe.runs.folder import output_folder
from domino_pipe.runs.vouching import inherited_accept
from domino_pipe.runtime.distributed.manager import failing_together, gather_from_ranks, join_ranks
from domino_pipe.runtime.memory import within_memory
from domino_pipe.runtime.progress import Progress
from domino_pipe.runtime.threads import thread_count
from domino_pipe.store.stores import Addresses

OVERRIDABLE = [f"data.{key}" for key in ("device", "cache_dir", "fetched_gb", "drop_invalid_rows", "curated", "accept")]
_KEYS_TO_SCORE = ("surface_areas", "surface_mesh_centers", "volume_mesh_centers")
_within_memory = functools.partial(within_memory, "Scoring", "Lower --chunk-size, or use a machine with more memory.")


@dataclass(frozen=True)
class Options:
    split: str | list[str] | None = None  # the name of one, or cases' names
    checkpoint: str = "latest"
    model: GivenModel = None
    volume_points: int | None = None
    chunk_size: int | None = None
    export: bool = False
    overrides: Overrides | None = ()
    from_geometry: bool = False
    submits: bool = False


class Evaluation(NamedTuple):
    metrics: dict[str, Any]
    trained: TrainedModel
    data: DoMINODataset


Reporter = Callable[[Path, Evaluation], None]


def score_run(
    run: Path, store: Addresses, out: Path | None, options: Options, write_report: Reporter | None = None
) -> Evaluation:
    """Writes `metrics.json`, `cases.csv` and the report into `out`, if there is one."""
    is_first = join_ranks().rank == 0
    torch.set_num_threads(thread_count())
    with contextlib.ExitStack() as stack:
        with failing_together():
            if out is not None and is_first:
                stack.enter_context(output_folder(out))
        with failing_together(), _within_memory():
            trained, data, chosen = _load(run, store, options)
            folder = None
            if out is not None:
                settings = options.volume_points, options.from_geometry
                folder = ScoresFolder(out, trained.fingerprint, settings, options.export, options.submits)
            if folder is not None and is_first:
                cases = [data.case(index) for index in range(len(data))]
                if options.submits:
                    folder.finished.submission.check(cases, trained.parts, chosen.trained_on)
                folder.begin(cases, trained.parts)
        evaluation = Evaluation(_metrics(trained, data, chosen, folder, options), trained, data)
        with failing_together(), _within_memory():
            if folder is not None and is_first:
                _finish(folder, evaluation, options, write_report)
    return evaluation


def _metrics(
    trained: TrainedModel, data: DoMINODataset, chosen: Chosen, folder: ScoresFolder | None, options: Options
) -> dict[str, Any]:
    manager, results = join_ranks(), {}
    scorer = CaseScorer(trained, options.chunk_size, options.volume_points, options.from_geometry)
    score = functools.partial(_result, scorer, folder, options)
    trained.say_if_no_intervals()
    if chosen.trained_on and chosen.split != "train" and manager.rank == 0:
        warn(
            f"The model was trained on the geometry of {len(chosen.trained_on)} of these cases, which flatters it: "
            f"{listing(chosen.trained_on)}."
        )
    with failing_together(), _within_memory(), Progress("evaluate") as progress:
        mine = range(manager.rank, len(data), manager.world_size)
        for done, index in enumerate(mine, 1):
            results[data.names[index]] = data.with_view(index, score)
            progress.update(done / len(mine), f"{done}/{len(mine)} cases")
    results = {name: result for share in gather_from_ranks(results) for name, result in share.items()}
    cases = [results[name] for name in data.names]
    return summary(cases, cases, scorer.fields) | {
        "trivial": summary([case["trivial"] for case in cases], cases, scorer.fields),
        "split": chosen.split,
        "step": trained.state["step"],
        "volume_points": options.volume_points if "volume" in trained.parts else None,
        "from_geometry": options.from_geometry,
        "trained_on": chosen.trained_on,
        "cases": dict(zip(data.names, cases, strict=True)),
    }


def _finish(folder: ScoresFolder, evaluation: Evaluation, options: Options, write_report: Reporter | None) -> None:
    metrics, trained, data = evaluation
    folder.save_summaries(metrics)
    if options.submits:
        run_name = trained.run.resolve().stem
        folder.unfinished.submission.finish(data.case(0), trained.parts, run_name, folder.finished.submission)
    if write_report is not None:
        write_report(folder.unfinished.path / "report.html", evaluation)
    folder.finish(data.names)


def _load(run: Path, store: Addresses, options: Options) -> tuple[TrainedModel, DoMINODataset, Chosen]:
    given = changed_keys(parse_overrides(options.overrides), OVERRIDABLE)
    trained = TrainedModel(run, load_config(None, options.overrides).data.device, options.checkpoint, options.model)
    if options.volume_points and "volume" not in trained.parts:
        warn(f"--volume-points: no effect, since {run} predicts no volume.")
    config = load_config(plain(trained.config) | {"data": plain(trained.data_config)}, options.overrides).data
    if "data.accept" not in given:
        config = replace(config, accept=inherited_accept(trained.state, store, config))
    cases = CaseCollection(store, config).for_a_run(references_of_run(trained.state, trained.config.forces))
    chosen = chosen_cases(trained.run, trained.state, cases, options.split, options.submits)
    vet_cases(cases.only(chosen.names), trained.config.forces)
    keys = set(trained.keys_with(*_KEYS_TO_SCORE)) - trained.uncached_keys
    data = DoMINODataset(cases, config, chosen.names, trained.normalization, keys=keys)
    return trained, data, chosen


def _result(
    scorer: CaseScorer, folder: ScoresFolder | None, options: Options, sampler: Sampler, view: CaseView
) -> dict[str, Any]:
    if folder is None:
        return scorer.score(sampler, view)
    result = folder.earlier_result(view.case, view.parts)
    if result is None:
        new = folder.unfinished
        paths = {part: new.export_path(view.case.name, part) for part in view.parts if options.export}
        submission = new.submission if options.submits else None
        result = scorer.score(sampler, view, Outputs(new.path, paths, submission) if paths or submission else None)
        folder.save_result(view.case, view.parts, result)
    return result
