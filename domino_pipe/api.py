"""`train` and `evaluate`, which join several layers. The commands of those names only call these."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from domino_pipe.config.loading import ConfigSource
from domino_pipe.data.splits import geometry_key
from domino_pipe.errors import ConfigError, DataError, log, warn
from domino_pipe.evaluation.scoring import OVERRIDABLE, Options, score_run
from domino_pipe.models.building import GivenModel
from domino_pipe.reports.evaluation import write_report
from domino_pipe.reports.terminal import scores_text
from domino_pipe.runtime.files import local_path
from domino_pipe.store.stores import Addresses
from domino_pipe.training.loop import Callback, train_run
from domino_pipe.training.settings import Request
from domino_pipe.training.setup import Setup

_VOLUME_POINTS_TO_COMPARE = 1 << 16


def train(
    store: Addresses,
    run: str | os.PathLike[str],
    config: ConfigSource = None,
    *,
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    model: GivenModel = None,
    callbacks: Iterable[Callback] = (),
) -> Path:
    """Trains a model, or resumes a run. Under a launcher, call it on every rank.

    Args:
        store: The folder or the `s3://` address that `prepare` wrote to, or a folder of PhysicsNeMo's curated files.
            Of a list of them, the cases are named `STORE/NAME`.
        run: The folder for checkpoints and records. If it holds a run, that is resumed.
        config: A preset's name, a YAML file or a dict. By default a resumed run's own, or the defaults.
        overrides: Settings by dotted key, such as `{"train.steps": 100}`.
        model: Your own model: a class or function that makes it, its `"module:name"`, or a finished
            `torch.nn.Module`, which is trained in place. By default, the config's.
        callbacks: Functions that get each record of `metrics.jsonl` as a dict, with its `"step"`, on the first rank.
            The last step always has a record.

    Returns:
        The run's folder.

    Raises:
        DataError: A case cannot be used, or the folder cannot be written.
        ConfigError: A setting is wrong or differs from the resumed run's, another job has the folder, or training
            diverges.
    """
    run = local_path(run, "a run")
    request = Request(config, overrides, model)
    setup = train_run(store, run.absolute(), request, list(callbacks))
    if setup.config.train.init_from and setup.validation is not None:
        _compare_with_parent(store, run, setup, request)
    return run


def evaluate(
    run: str | os.PathLike[str],
    store: Addresses,
    *,
    out: str | os.PathLike[str] | None = None,
    split: str | None = None,
    model: GivenModel = None,
    checkpoint: str = "latest",
    volume_points: int | None = None,
    chunk_size: int | None = None,
    export: bool = False,
    report: bool = True,
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    from_geometry: bool = False,
    submission: str | None = None,
) -> dict[str, Any]:
    """Scores a run on every cell of solved cases. Under a launcher, call it on every rank.

    Args:
        run: The run's folder, or one of its checkpoints.
        store: The cases, as for `train`.
        out: A folder for `metrics.json`, `cases.csv` and `report.html`. By default nothing is written.
        split: "train", "val", "test" or "all". By default only shapes that the model was never trained on: those of
            the run's validation cases that the store has, else of its test cases, else of all cases.
        model: The run's own model, as given to `train`. A checkpoint alone never causes an import.
        checkpoint: "latest", or "best" for the one with the lowest validation loss.
        volume_points: Scores a fair sample of this many cells of each volume.
        chunk_size: The points in one pass of the network. By default it suits the device.
        export: Also writes predicted, true and error fields into `out`.
        report: Whether `out` gets `report.html`.
        overrides: `data.device`, `data.cache_dir`, `data.fetched_gb`, `data.drop_invalid_rows`, `data.curated` or
            `data.accept`. The run's own `data.accept` holds only for the stores that it was trained on.
        from_geometry: Scores what `predict` gives for each case's bare geometry, without the solver's mesh.
        submission: "fluidsbench" also writes every cell's prediction in that leaderboard's format, into
            `out/submission`. The test cases are then the default, and a shape that was trained on is refused.

    Returns:
        What `metrics.json` holds: the scores, the same for a `trivial` predictor, and each of the `cases`' own.

    Raises:
        DataError: The run or a case cannot be used, a file in `out` is not one that `evaluate` wrote, or `out` holds
            another model's fields that would not be replaced.
        ConfigError: The split is unknown or empty, the store has no unseen shape, another job has `out`, or the run's
            own model was not named.
    """
    if (export or submission) and out is None:
        raise ConfigError(f"{'export' if export else 'submission'}: there is no folder for the fields. Give `out`.")
    if submission not in (None, "fluidsbench"):
        raise ConfigError(f"submission: {submission!r} is not known. Give 'fluidsbench'.")
    if submission and volume_points:
        raise ConfigError("--volume-points: a submission needs every cell. Leave one of the two out.")
    folder = None if out is None else local_path(out, "the folder for results")
    options = Options(
        split, checkpoint, model, volume_points, chunk_size, export, overrides, from_geometry, bool(submission)
    )
    return score_run(local_path(run, "a run"), store, folder, options, write_report if report else None).metrics


def _compare_with_parent(store: Addresses, run: Path, setup: Setup, request: Request) -> None:
    """Shows what fine-tuning gained or lost on those validation cases whose shapes neither run has learnt."""
    assert setup.validation is not None
    learnt, validation = set(setup.facts["lineage"]["geometries"]), setup.validation
    if all(geometry_key(validation.case(index)) in learnt for index in range(len(validation))):
        return
    data, parent = setup.facts["config"]["data"], str(setup.config.train.init_from)
    as_in_training = {key: data[key.removeprefix("data.")] for key in OVERRIDABLE}
    volume_points = _VOLUME_POINTS_TO_COMPARE if "volume" in setup.training.config.parts else None
    options = Options(model=request.trusted_model(), volume_points=volume_points, overrides=as_in_training)
    try:
        with warnings.catch_warnings(action="ignore"):  # training has given them all
            after = score_run(run, store, None, options).metrics
            before = score_run(Path(parent), store, None, replace(options, split=list(after["cases"]))).metrics
    except (DataError, ConfigError) as error:
        warn(f"{run} is trained, but cannot be compared with {parent}: {error}")
        return
    log.info(scores_text(after, before=before, after=after))
