"""Builds the parts of a run, complete and in order: config, split, statistics, network, datasets."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from domino_pipe.cases.case import Case
from domino_pipe.config.coercion import plain
from domino_pipe.config.schema import Config, DataConfig
from domino_pipe.data.batch import Sample, collate
from domino_pipe.data.cases.physics_checks import vet_cases
from domino_pipe.data.cases.units import require_known_units
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.keys import DEFAULT_BODY_GRID
from domino_pipe.data.normalization import Normalization, ranges_of, with_conditions_like
from domino_pipe.errors import ConfigError, DataError, log, warn
from domino_pipe.kernels.sampling import random_key
from domino_pipe.models.building import build_network, checked_spec
from domino_pipe.models.contract import Network
from domino_pipe.models.footprint import check_training_fits
from domino_pipe.models.shapes import shapes_for
from domino_pipe.runs.ancestors import whole_lineage
from domino_pipe.runs.checkpoint import has_checkpoint, load_checkpoint
from domino_pipe.runs.description import Checkpoint, Facts
from domino_pipe.runs.lineage import extended, with_absent_cases
from domino_pipe.runs.vouching import inherited_accept
from domino_pipe.runtime.devices import resolve_device
from domino_pipe.runtime.distributed.manager import DistributedManager
from domino_pipe.runtime.files import local_path
from domino_pipe.store.stores import Addresses
from domino_pipe.training.augmentation import AugmentedDataset, Mirror
from domino_pipe.training.folds import assigned_folds, member_weights
from domino_pipe.training.plan import resolve
from domino_pipe.training.settings import Request, check_resumable, warn_of_settings_that_prepare_fixed
from domino_pipe.training.training_set import CELL_KEYS, describe_training_set, remembered_cells

_CALIBRATION_CASES = 64


@dataclass(frozen=True)
class Setup:
    config: Config
    training: DoMINODataset
    validation: DoMINODataset | None
    network: Network
    facts: Facts
    resumed: Checkpoint | None


def set_up(store: Addresses, run: Path, request: Request) -> Setup:
    resumed = load_checkpoint(run) if has_checkpoint(run) else None
    init_from = request.config().train.init_from
    parent = _parent(local_path(init_from, "train.init_from"), store, request) if init_from and not resumed else None
    if resumed:
        resumed["lineage"] = whole_lineage(run, resumed)
    earlier = resumed or parent
    config, cases, past, split, training_cases = resolve(store, request, earlier, run if resumed else None)
    spec, device, train = checked_spec(config.model), resolve_device(config.data.device), config.train
    if spec.seconds_per_case and not earlier:
        minutes = math.ceil(len(training_cases) * spec.seconds_per_case(config) / 60)
        budget = f"{train.steps} steps" if train.steps else f"{train.minutes:g} minutes (train.minutes)"
        log.info(f"It should take {budget}, and up to {minutes} more minute(s) to preprocess the shapes.")
    used = cases.only([*split["train"], *split["val"]])
    if not resumed:  # earlier releases began runs without this check
        require_known_units(used)
    vet_cases(used, config.forces)
    warn_of_settings_that_prepare_fixed(config, training_cases)
    normalization = _normalization(cases.store, training_cases, config, earlier, is_fine_tuned=parent is not None)

    if device.type == "cpu":  # a GPU that runs out of memory says so, but the system may just kill the process
        check_training_fits(spec.footprint(config), config, normalization.parts, len(training_cases))
    torch.manual_seed(random_key(config.data.seed, "weights") >> 1)
    network = build_network(config, normalization, request.trusted_model(), earlier["model"] if earlier else None)
    network.to(device)
    data_config, keys = network.sampling(config.data, normalization)
    request.warn_of_unread_settings(keys)
    _check_shards(train.point_shards, network, data_config)
    if len(data_config.parts) < len(config.data.parts):
        log.info(f"The model or its cases have only one part, so this is a {data_config.mode} model.")
    if "sdf_body_grid" in keys:  # recorded, so that the run outlives a change of the default
        config = replace(config, data=replace(config.data, body_grid=config.data.body_grid or DEFAULT_BODY_GRID))
    if resumed:
        check_resumable(run, resumed, config)

    # What is read only to set up must not stay on a GPU, where it would take the room of the steps and of their cases.
    passing = replace(data_config, device_budget_gb=0)
    dataset = functools.partial(DoMINODataset, cases, passing, normalization=normalization, keys=keys)
    mirror = _mirror(config, normalization, training_cases, resumes=resumed is not None)
    shapes = shapes_for(keys, normalization, data_config)
    if not resumed and (summary := shapes.summary(training_cases)):
        log.info(summary)
    dataset(used.names).solve_flows()
    training_shapes = resumed["familiarity"] if resumed else shapes.training_shapes(dataset(split["train"]))
    if earlier:
        network.load_weights(earlier["model"], init_from if parent else run)
    else:
        mirrored = dataset(split["train"], transform=mirror.half_the_time if mirror else None)
        network.calibrate(functools.partial(_some_batches, mirrored))

    _load_kernels(dataset(split["train"]))
    folds = earlier["folds"] if earlier else {}
    if network.leaves_out_folds and not resumed:
        folds = assigned_folds(training_cases, config.model.members, set(past.learnt), folds)
    weights = member_weights(training_cases, folds, config.model.members).numpy() if folds else None

    cells = None
    if (network.couples_points or network.reads_graph) and "volume" in data_config.parts and not resumed:
        scattered = DoMINODataset(cases, replace(passing, graph=None), split["train"], normalization, keys=CELL_KEYS)
        cells = remembered_cells(scattered, network.reads_graph)
    lineage = extended(earlier["lineage"] if earlier else None, past, cases, split)
    facts = Facts(
        config=plain(config),
        split=split,
        normalization=normalization.to_dict(),
        fingerprints={case.name: case.fingerprint for case in training_cases},
        lineage=lineage if resumed else with_absent_cases(lineage, config.split, split, cases.names),
        training_set=resumed["training_set"] if resumed else describe_training_set(training_cases, config, cells),
        folds=folds,
        familiarity=training_shapes,
    )
    validation = DoMINODataset(cases, data_config, split["val"], normalization, keys=keys) if split["val"] else None
    training = AugmentedDataset(
        cases, data_config, split["train"], normalization, keys=keys, network=network, mirror=mirror, weights=weights
    )
    return Setup(config, training, validation, network, facts, resumed)


def _check_shards(shards: int, network: Network, config: DataConfig) -> None:
    if shards > 1 and (network.couples_points or config.graph):
        raise ConfigError(
            "train.point_shards: this model's points see each other, so a rank that had only some of them would learn "
            "something else. Set it to 1."
        )
    if (ranks := DistributedManager().world_size) % shards:
        raise ConfigError(f"train.point_shards: {shards} does not divide the {ranks} rank(s). Give a count that does.")


def _parent(path: Path, store: Addresses, request: Request) -> Checkpoint:
    """The checkpoint that a fine-tuned run starts from. Its `data.accept` holds only for its own stores."""
    parent = load_checkpoint(path)
    parent["lineage"] = whole_lineage(path, parent)
    if request.source is None:
        parent["config"]["data"]["accept"] = list(inherited_accept(parent, store, request.config(parent).data))
    return parent


def _normalization(
    store: str, cases: list[Case], config: Config, earlier: Checkpoint | None, is_fine_tuned: bool
) -> Normalization:
    """Weights that exist keep the scaling that they were trained with."""
    if earlier is None:
        normalization = Normalization.of_cases(cases, config.data)
    else:
        normalization = Normalization.from_dict(earlier["normalization"]).agreeing_with(config.data)
    if not set(normalization.parts) & set(config.data.parts):
        raise DataError(
            f"{store}: no training case has the fields that data.mode={config.data.mode} needs. Change the mode, "
            "or add cases."
        )
    if not is_fine_tuned:
        return normalization
    cases = [with_conditions_like(case, normalization.references) for case in cases]
    for case in cases:
        normalization.check(case, config.data.parts)
    own = ranges_of(cases)
    ranges = {
        name: [min(low, own[name][0]), max(high, own[name][1])] for name, (low, high) in normalization.ranges.items()
    }
    return replace(normalization, ranges=ranges)


def _mirror(config: Config, normalization: Normalization, cases: list[Case], resumes: bool) -> Mirror | None:
    if config.train.mirror is None:
        return None
    if normalization.span_axis is not None:
        raise ConfigError("train.mirror: 2D cases cannot be mirrored in training. Set it to null.")
    try:
        mirror = Mirror(config.train.mirror, normalization, config.data.accept)
        mirror.check_inflow(cases, config.forces)
    except (ConfigError, DataError) as refusal:
        if not resumes:
            raise
        mirror = Mirror(config.train.mirror, normalization, ["mirrored_fields"])
        warn(f"The run goes on with mirror images, as it began, but a new run would be refused: {refusal}")
    return mirror


def _some_batches(data: DoMINODataset) -> Iterator[Sample]:
    """Batches of one case, for `calibrate`. Each rank first caches its own share, and then reads the others' work."""
    indices, manager = range(0, len(data), -(-len(data) // _CALIBRATION_CASES)), DistributedManager()
    for index in indices[manager.rank :: manager.world_size] if manager.world_size > 1 else ():
        data.sample(index)
    for index in indices:
        yield collate([data.sample(index)])


def _load_kernels(data: DoMINODataset) -> None:
    """Draws a sample of each part now, so that no compilation counts against `train.minutes`."""
    for part in data.config.parts:
        holders = [index for index in range(len(data)) if data.case(index).rows(part)]
        if holders:
            data.sample(holders[DistributedManager().rank % len(holders)])
