"""Ends a run: each member predicts the shapes that it left out, from their bare geometry, and its errors are kept."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from domino_pipe.cases.forces import Reference
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.sampling.sampler import Sampler
from domino_pipe.errors import log
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.inference.uncertainty.intervals import FEWEST_SHAPES, error_scales, widening
from domino_pipe.models.building import GivenModel
from domino_pipe.runs.checkpoint import BEST, LATEST, TornCheckpoint, save_checkpoint
from domino_pipe.runtime.distributed.manager import DistributedManager, failing_together
from domino_pipe.runtime.progress import Progress
from domino_pipe.training.setup import Setup

_MOST_SHAPES = 200  # enough to fix a ninth decile


class LeftOut(NamedTuple):
    predicted: dict[str, float]
    true: dict[str, float]
    strangeness: float
    scales: dict[str, float]


def calibrate_intervals(run: Path, setup: Setup, model: GivenModel) -> None:
    """Of the latest weights and of the best. A run that is killed before this does it when it is resumed."""
    if not setup.network.leaves_out_folds or "surface" not in setup.training.config.parts:
        return
    with failing_together():
        if DistributedManager().rank == 0:
            _calibrate(run, setup.training, model)


def _calibrate(run: Path, data: DoMINODataset, model: GivenModel) -> None:
    latest = TrainedModel(run, data.device, model=model)
    cases = [data.case(index) for index in range(len(data))]
    solved = {case.info.geometry["digest"]: index for index, case in enumerate(cases) if case.info.loads}
    left_out = sorted(solved.keys() & latest.state["folds"].keys())[:_MOST_SHAPES]
    if len(left_out) < FEWEST_SHAPES:
        log.info(latest.why_no_intervals())
        return
    checkpoints = {LATEST: latest}
    with contextlib.suppress(TornCheckpoint):
        checkpoints[BEST] = TrainedModel(run / BEST, data.device, model=model)
    by_weights = {trained.identity: trained.state["residuals"] for trained in checkpoints.values()}
    for name, trained in checkpoints.items():
        if trained.state["residuals"] is None:
            residuals = by_weights[trained.identity] or _residuals(trained, data, [solved[own] for own in left_out])
            by_weights[trained.identity] = residuals
            save_checkpoint({**trained.state, "residuals": residuals}, run / name)


def left_out_predictions(trained: TrainedModel, data: DoMINODataset, indices: Sequence[int]) -> Iterator[LeftOut]:
    """For each of those cases, by the member that has not learnt from it."""
    members = [ShapeModel(trained.member(index)) for index in range(trained.config.model.members)]

    def predicted(_: Sampler, view: CaseView) -> LeftOut:
        member = members[trained.state["folds"][view.case.info.geometry["digest"]]]
        shape = member.of_solved(view, is_left_out=True)
        true = Reference.of(view.case, trained.config.forces).coefficients(view.case.info.loads)
        assert shape.reference is not None
        scales = error_scales(shape.case, shape.reference)
        return LeftOut(member.forces(shape).values, true, shape.ood.strangeness, scales)

    with Progress("intervals") as progress:
        for done, index in enumerate(indices, 1):
            yield data.with_view(index, predicted)
            progress.update(done / len(indices), f"{done}/{len(indices)} shapes")


def _residuals(trained: TrainedModel, data: DoMINODataset, indices: Sequence[int]) -> dict[str, list[float]]:
    residuals: dict[str, list[float]] = {}
    for predicted, true, strangeness, scales in left_out_predictions(trained, data, indices):
        for name, scale in scales.items():
            residuals.setdefault(name, []).append(abs(predicted[name] - true[name]) / widening(strangeness) / scale)
    return residuals
