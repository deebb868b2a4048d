"""What prediction and scoring must know of the training cases, once those are gone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import AXLE_NAMES, Reference
from domino_pipe.config.schema import Config
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.geometry.skin.slots import slot_share
from domino_pipe.inference.conditions import only_speed
from domino_pipe.inference.inflow import inflow_ranges
from domino_pipe.inference.references import shared_reference
from domino_pipe.inference.uncertainty.intervals import COEFFICIENTS
from domino_pipe.ingest.checks.declared import has_known_units
from domino_pipe.runs.description import TrainingSet, VolumeCells

CELL_KEYS = ("volume_mesh_centers", "pos_volume_closest")
_REMEMBERED_CASES, _REMEMBERED_CELLS, _MEASURED_CASES = 4, 2048, 16


def describe_training_set(cases: Sequence[Case], config: Config, cells: VolumeCells | None) -> TrainingSet:
    loaded = [case for case in cases if case.info.loads]
    coefficients = [Reference.of(case, config.forces).coefficients(case.info.loads) for case in loaded]
    scored = [name for name in (*COEFFICIENTS, *AXLE_NAMES) if loaded and all(name in own for own in coefficients)]
    means = {name: float(np.mean([own[name] for own in coefficients])) for name in scored}
    reference = shared_reference(cases, config.forces)
    cell_areas = [case.info.geometry["area"] / case.rows("surface") for case in cases if case.rows("surface")]
    bounds = np.array([case.info.geometry["bounds"] for case in cases])
    return {
        "source_units": cases[0].info.source_units,
        "recipe": cases[0].info.provenance.get("recipe", {}),
        "force_reference": reference,
        "scaling_is_declared": all(map(has_known_units, cases)),
        "mean_coefficients": means,
        "surface_extent": _surface_extent(cases),
        "bounds": np.stack([bounds.min(0), bounds.max(0)], 1).tolist(),
        "only_speed": only_speed(cases),
        "inflow": inflow_ranges(cases, reference),
        "slot_share": max(slot_share(*case.triangles()) for case in cases[:: len(cases) // _MEASURED_CASES + 1]),
        "left_out_patches": _left_out_patches(cases),
        "cells": cells,
        "surface_cell_area": float(np.median(cell_areas)) if cell_areas else None,
    }


def remembered_cells(data: DoMINODataset, is_whole_mesh: bool) -> VolumeCells | None:
    """How the volume cells that a model sees lie around a body: their count, and some cells' feet and offsets."""
    having = [index for index in range(len(data)) if data.case(index).rows("volume")]
    counts, blocks = [], []
    for index in having[:: len(having) // _REMEMBERED_CASES + 1]:
        sample: Any = data.sample(index)
        cells = np.hstack([sample[key][sample["volume_mask"]].cpu().numpy() for key in CELL_KEYS])
        counts.append(
            data.with_view(index, lambda _, view: view.table("volume").count) if is_whole_mesh else len(cells)
        )
        blocks.append(cells[:_REMEMBERED_CELLS])
    if not blocks:
        return None
    cells = np.random.default_rng(0).permutation(np.concatenate(blocks))[:_REMEMBERED_CELLS]
    centers, offsets = np.hsplit(cells, 2)
    return VolumeCells(count=min(counts), feet=(centers - offsets).tolist(), offsets=offsets.tolist())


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
