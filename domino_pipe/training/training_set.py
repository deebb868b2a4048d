"""What prediction and scoring must know of the training cases, once those are gone."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference
from domino_pipe.config.schema import Config
from domino_pipe.data.cache.potential_flow import FLOW_KEY, flow_grid_of, volume_fraction_of
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.geometry.skin.slots import slot_share
from domino_pipe.inference.conditions import only_speed
from domino_pipe.inference.references import shared_reference
from domino_pipe.inference.uncertainty.out_of_distribution import Describer, remembered
from domino_pipe.ingest.checks.declared import has_known_units
from domino_pipe.runs.description import TrainingSet, VolumeCells
from domino_pipe.runtime.distributed.manager import DistributedManager
from domino_pipe.runtime.progress import Progress

CELL_KEYS = ("volume_mesh_centers", "pos_volume_closest")
_REMEMBERED_CASES, _REMEMBERED_CELLS, _MEASURED_CASES = 4, 2048, 16


def describe_training_set(cases: Sequence[Case], config: Config, cells: VolumeCells | None) -> TrainingSet:
    loaded = [case for case in cases if case.info.loads]
    coefficients = [Reference.of(case, config.forces).coefficients(case.info.loads) for case in loaded]
    means = {name: float(np.mean([own[name] for own in coefficients])) for name in ("cd", "cl")} if loaded else {}
    return {
        "source_units": cases[0].info.source_units,
        "recipe": cases[0].info.provenance.get("recipe", {}),
        "force_reference": shared_reference(cases, config.forces),
        "scaling_is_declared": all(map(has_known_units, cases)),
        "mean_coefficients": means,
        "surface_extent": _surface_extent(cases),
        "only_speed": only_speed(cases),
        "slot_share": max(slot_share(*case.triangles()) for case in cases[:: len(cases) // _MEASURED_CASES + 1]),
        "left_out_patches": _left_out_patches(cases),
        "cells": cells,
    }


def remembered_cells(data: DoMINODataset) -> VolumeCells | None:
    """How a volume sample lies around its body: its real rows, and some cells' feet on the wall and offsets from it."""
    having = [index for index in range(len(data)) if data.case(index).rows("volume")]
    counts, pieces = [], []
    for index in having[:: len(having) // _REMEMBERED_CASES + 1]:
        sample: Any = data.sample(index)
        cells = np.hstack([sample[key][sample["volume_mask"]].cpu().numpy() for key in CELL_KEYS])
        counts.append(len(cells))
        pieces.append(cells[:_REMEMBERED_CELLS])
    if not pieces:
        return None
    cells = np.random.default_rng(0).permutation(np.concatenate(pieces))[:_REMEMBERED_CELLS]
    centers, offsets = np.hsplit(cells, 2)
    return VolumeCells(count=min(counts), feet=(centers - offsets).tolist(), offsets=offsets.tolist())


def remembered_shapes(data: DoMINODataset, keys: Collection[str]) -> dict[str, Any] | None:
    """For a model that reads `ideal_flow`, which this works out for each case. Only the first rank gets a result."""
    if FLOW_KEY not in keys:
        return None
    manager, describer = DistributedManager(), Describer(flow_grid_of(data.normalization, data.config))
    share = range(manager.rank, len(data), manager.world_size)
    order = [*share, *sorted(set(range(len(data))).difference(share))] if manager.rank == 0 else share
    sketches = {}
    with Progress("shapes") as progress:
        for done, index in enumerate(order, 1):
            sketches[index] = data.with_view(
                index, lambda _, view: describer.sketch(view.case, volume_fraction_of(view.grids()[FLOW_KEY][:]))
            )
            progress.update(done / len(order), f"{done}/{len(order)} cases")
    return remembered([sketches[index] for index in sorted(sketches)]) if manager.rank == 0 else None


def _surface_extent(cases: Sequence[Case]) -> list[list[float]] | None:
    """The lowest and the highest coordinates of any of the solver's surface cells."""
    extents = [own for case in cases if (own := case.info.moments.get("surface_mesh_centers"))]
    if not extents:
        return None
    return [np.min([own["min"] for own in extents], 0).tolist(), np.max([own["max"] for own in extents], 0).tolist()]


def _left_out_patches(cases: Sequence[Case]) -> list[str] | None:
    """Those that `raw.patches` did not choose. None if a case is too old to say."""
    names = [case.info.provenance.get("left_out_patches") for case in cases]
    return None if None in names else sorted({name for own in names for name in own or ()})
