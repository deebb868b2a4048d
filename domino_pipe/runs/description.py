"""What a checkpoint holds, and the one place where an older version is upgraded."""

from typing import Any, TypedDict

from domino_pipe.cases.forces import ALONG_THE_INFLOW, UNKNOWN, force_reference
from domino_pipe.cases.records import ForceReference, SourceUnits
from domino_pipe.config.coercion import plain
from domino_pipe.config.loading import load_config
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.errors import DataError
from domino_pipe.models.out_of_distribution import TrainingShapes

FORMAT, FORMAT_VERSION = "domino_pipe.checkpoint", 5


class NamedSplit(TypedDict):
    """Held-out cases that are known by their names alone: absent ones, and all those of a run before version 4."""

    lists: dict[str, list[str]]
    learnt: list[str]  # its geometries and fingerprints, by which its store is recognised


class Lineage(TypedDict):
    """The cases that a run or any of its parents was trained on, and those that one of them held out."""

    geometries: list[str]
    fingerprints: list[str]
    held_out: dict[str, str]  # by `flow_key`: "val" or "test"
    named_splits: list[NamedSplit]


class VolumeCells(TypedDict):
    """How a training sample's volume cells lie around its body, in the scaled volume box."""

    count: int  # the real rows of a sample, or for a graph those of a whole mesh
    feet: list[list[float]]  # (N, 3) the closest point of the wall
    offsets: list[list[float]]  # (N, 3) from that point to the cell


class InflowRanges(TypedDict):
    axes: list[list[float]]  # (3, 3) the body's own: aft, sideways and up
    ranges: dict[str, list[float]]  # the lowest and highest `speed`, `alpha` and `yaw`


class TrainingSet(TypedDict):
    """What prediction and scoring must know of the training cases, once those are gone."""

    source_units: SourceUnits
    recipe: dict[str, Any]  # the `raw` settings that the first case was prepared with
    force_reference: ForceReference
    scaling_is_declared: bool
    mean_coefficients: dict[str, float]  # by name, or nothing if no case has a solved surface
    surface_extent: list[list[float]] | None  # (2, 3) the lowest and highest coordinates of the solver's surface cells
    bounds: list[list[list[float]]] | None  # (2, 2, 3) the range of the shapes' lowest corners, and of their highest
    only_speed: float | None  # the inlet speed, if only the inflow's direction varied
    inflow: InflowRanges | None  # if it was a vector
    slot_share: float  # the largest share of a shape's surface that lies in narrow gaps
    left_out_patches: list[str] | None  # those that `raw.patches` did not choose; None if that is not recorded
    cells: VolumeCells | None  # only for a model that couples its points, or reads a graph
    surface_cell_area: float | None  # the solver's usual one


# For a run that did not record these.
_UNRECORDED = {"surface_extent": None, "only_speed": None, "slot_share": 0.0, "left_out_patches": None}
_UNRECORDED |= {"cells": None, "surface_cell_area": None, "inflow": None, "bounds": None}


class Facts(TypedDict):
    """What every checkpoint of a run repeats."""

    config: dict[str, dict[str, Any]]  # every key of every section, as plain values
    split: dict[str, list[str]]
    normalization: dict[str, Any]  # for `Normalization.from_dict`
    fingerprints: dict[str, str]  # of the training cases, by name
    lineage: Lineage
    training_set: TrainingSet
    folds: dict[str, int]  # by geometry: the member that has never learnt from it
    familiarity: TrainingShapes | None  # for the out-of-distribution score of a model that reads `ideal_flow`


class Checkpoint(Facts):
    format_version: int  # the one that it was written in
    as_stored: list[Any]  # the file's config, normalization and training set, which identify the model in kept results
    step: int
    model: dict[str, Any]
    position: dict[str, Any]
    optimizers: list[dict[str, Any]]
    scaler: dict[str, Any]
    loader: dict[str, Any]
    residuals: dict[str, list[float]] | None  # of these weights on cases that they left out, once training has ended


def check_format(state: Any, origin: object) -> None:
    if not isinstance(state, dict) or state.get("format") != FORMAT:
        raise DataError(f"{origin}: it is not a domino_pipe checkpoint. Give one that `train` wrote.")
    version = state.get("format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise DataError(
            f"{origin}: its format version is {version}, newer than version {FORMAT_VERSION}, which this release "
            "reads. Upgrade domino_pipe."
        )


def upgraded(state: Any) -> Checkpoint:
    """A file's content, as this release lays it out."""
    version = state["format_version"]
    if version == 1:
        state.setdefault("lineage", {"geometries": [], "fingerprints": list(state["fingerprints"].values())})
        if state["config"]["model"]["factory"] is not None:  # only the built-in network had members
            state["config"]["model"]["members"] = 1
    if version in (1, 2):
        state |= {"folds": {}, "familiarity": None, "residuals": None}
    if version in (1, 2, 3):
        lineage, references = state["lineage"], state["training_set"]["force_reference"]
        for size in ("area", "length"):
            if references and references[size] is None and isinstance(state["config"]["forces"][size], str):
                references[size] = UNKNOWN  # it came from a table, case by case
        if references and references["area"] is None:
            references["area"] = ALONG_THE_INFLOW
        named = NamedSplit(lists=state["split"], learnt=[*lineage["geometries"], *lineage["fingerprints"]])
        lineage |= {"held_out": {}, "named_splits": [named]}
    elif "named_split" in state["lineage"]:  # version 4 at first had one at most
        only = state["lineage"].pop("named_split")
        state["lineage"]["named_splits"] = [only] if only else []
    state["position"].pop("validations", None)  # it follows from the step or the clock
    state["as_stored"] = [state["config"], state["normalization"], state["training_set"]]
    state["config"] = plain(load_config(state["config"]))  # which calls `upgraded_settings`, and fills in newer keys
    state["training_set"] = _UNRECORDED | state["training_set"]
    return state


def references_of_run(state: Checkpoint, forces: ForcesConfig) -> ForceReference:
    """What a run gives the cases that record no references, or no area.

    Up to version 3, a run on curated cases gave them none, so its weights learnt a stream along +x.
    """
    recorded, references = state["training_set"]["force_reference"], force_reference(forces)
    if recorded.get("area") == ALONG_THE_INFLOW:
        references["area"] = ALONG_THE_INFLOW
    return references if recorded else {}
