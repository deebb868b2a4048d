"""The boxes and statistics of a training set, and the scaling that follows from them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from domino_pipe.cases.case import PARTS, Case
from domino_pipe.cases.fields import Field, fields_of
from domino_pipe.cases.moments import merged
from domino_pipe.config.coercion import plain
from domino_pipe.config.schema import Box, DataConfig
from domino_pipe.data.cases.targets import Targets, stored_extras, target_fields
from domino_pipe.data.cases.units import check_scaling_agrees, check_sizes_agree
from domino_pipe.errors import ConfigError, DataError, suggest
from domino_pipe.ingest.checks.declared import has_known_units
from domino_pipe.kernels.arrays import Home, is_tensor

_BOX_OF_KEY = {
    "surface_mesh_centers": "surface",
    "surface_mesh_neighbors": "surface",
    "surf_grid": "surface",
    "volume_mesh_centers": "volume",
    "grid": "volume",
}


@dataclass(frozen=True)
class Normalization:
    """The boxes and statistics of a training set: `dataset.normalization`.

    Every member is plain data, so that a checkpoint can hold it.
    """

    surface_box: Box
    volume_box: Box
    scaling: str
    statistics: dict[str, dict[str, list[float]]]  # by fields key: mean, std, min and max of each column
    columns: dict[str, list[str]]
    references: dict[str, list[float]]  # of the conditions, in their order
    ranges: dict[str, list[float]]  # lowest and highest of each measure of shape and flow among the cases
    extra_targets: Targets = field(default_factory=dict)
    has_known_units: bool | None = None  # false for curated files whose scaling is undeclared; None if not recorded
    coordinates: str = "box"  # as the dataset's config has it
    span_axis: int | None = None  # the axis across the plane of 2-D cases

    @classmethod
    def of_cases(cls, cases: Sequence[Case], config: DataConfig) -> "Normalization":
        statistics, columns, targets = {}, {}, {}
        for part in config.parts:
            key = f"{part}_fields"
            holders = [case for case in cases if key in case.info.columns]
            if not holders:
                continue
            columns[key] = holders[0].info.columns[key]
            for case in holders:
                _check_columns(case, key, columns[key])
            total = merged(case.info.moments[key] for case in holders)
            deviation = np.sqrt(np.divide(total["m2"], total["count"])).tolist()
            statistics[key] = {"mean": total["mean"], "std": deviation, "min": total["min"], "max": total["max"]}
            targets[part] = holders[0].info.provenance.get("targets", {}).get(part, {})
        _check_targets_exist(cases, config, targets)
        bounds = np.array([case.info.geometry["bounds"] for case in cases])
        surface_box, volume_box = boxes_around(bounds[:, 0].min(0), bounds[:, 1].max(0), cases[0].span_axis)
        boxes = config.surface_box or surface_box, config.volume_box or volume_box
        references = shared_references(cases)
        cases = [with_conditions_like(case, references) for case in cases]
        check_sizes_agree([case for case in cases if case.info.columns])
        has_units = any(map(has_known_units, cases))
        ranges = ranges_of(cases)
        normalization = cls(*boxes, config.scaling, statistics, columns, references, ranges, targets, has_units)
        normalization = replace(normalization, span_axis=cases[0].span_axis)
        for case in cases:
            normalization.check(case, config.parts)
        return normalization.agreeing_with(config)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Normalization":
        """The inverse of `to_dict`."""
        boxes: dict[str, Any] = {name: tuple(map(tuple, values[name])) for name in ("surface_box", "volume_box")}
        return cls(**(values | boxes))

    def to_dict(self) -> dict[str, Any]:
        """Plain dicts and lists, which a dataset takes as `normalization`."""
        return plain(self)

    @property
    def parts(self) -> tuple[str, ...]:
        """The parts that the training cases have fields for."""
        return tuple(part for part in PARTS if f"{part}_fields" in self.columns)

    def fields(self, part: str) -> list[Field]:
        """What the columns of `surface_fields` or `volume_fields` hold, each with its `name` and its `places`."""
        return fields_of(part, self.columns.get(f"{part}_fields", ()), target_fields(self.extra_targets, part))

    def condition_ranges(self) -> list[list[float]]:
        """The lowest and the highest value of each row of `global_params_values`."""
        return [self.ranges[name] for name in _by_component(self.references)]

    def agreeing_with(self, config: DataConfig) -> "Normalization":
        for name in ("surface_box", "volume_box", "scaling"):
            if getattr(config, name) not in (None, getattr(self, name)):
                raise ConfigError(
                    f"{name}: the config has {getattr(config, name)}, but the normalization was made with "
                    f"{getattr(self, name)}. Use the training set's config, or pass no normalization."
                )
        return replace(self, coordinates=config.coordinates)

    def check(self, case: Case, parts: Sequence[str]) -> None:
        """Refuses a case whose conditions, columns or units mean something else than the training set's."""
        self.check_dimensions(case)
        ours = [(name, len(values)) for name, values in self.references.items()]
        theirs = [(name, len(values)) for name, values in case.info.conditions.items()]
        if ours != theirs:
            raise DataError(
                f"{case.origin}: its conditions (global_params_values) are {dict(theirs)}, but the other cases have "
                f"{dict(ours)}, by name and length. Prepare all cases with the same raw.conditions."
            )
        for key in (f"{part}_fields" for part in parts):
            if key in case.info.columns:
                _check_columns(case, key, self.columns.get(key))
                check_scaling_agrees(case, self.has_known_units)

    def check_dimensions(self, case: Case) -> None:
        """Internal: refuses a 2-D case among 3-D ones, the reverse, and another plane."""
        if case.span_axis != self.span_axis:
            theirs, ours = (
                "3D" if axis is None else f"2D, in a plane of constant {'xyz'[axis]}"
                for axis in (case.span_axis, self.span_axis)
            )
            raise DataError(f"{case.origin}: it is {theirs}, but the training cases are {ours}. Give one like those.")

    def terms(self, key: str) -> tuple[np.ndarray, np.ndarray]:
        """float32 (shift, scale), such that a batch holds (value - shift) * scale."""
        if key in _BOX_OF_KEY and self.coordinates == "physical":
            shift, spread = np.zeros(3), np.ones(3)
        elif key in _BOX_OF_KEY:
            low, high = np.array(getattr(self, f"{_BOX_OF_KEY[key]}_box"))
            shift, spread = (low + high) / 2, (high - low) / 2
        elif key in self.statistics:
            mean, std, low, high = (np.array(self.statistics[key][name]) for name in ("mean", "std", "min", "max"))
            shift, spread = {
                "mean_std": (mean, std),
                "min_max": ((low + high) / 2, (high - low) / 2),
                "none": (0 * mean, 0 * std),
            }[self.scaling]
            spread = np.where((high > low) & (spread > 1e-30), spread, 1.0)  # a constant column is only shifted
        else:
            raise ConfigError(f"'{key}' has no scaling. {suggest(key, [*self.statistics, *_BOX_OF_KEY])}")
        return shift.astype(np.float32), (1 / spread).astype(np.float32)

    def box_of(self, key: str) -> np.ndarray:
        """Internal: the corners (2, 3) of that key's box, in a batch's coordinates."""
        is_stretched = self.coordinates == "box"
        return np.array([[-1.0] * 3, [1.0] * 3] if is_stretched else getattr(self, f"{_BOX_OF_KEY[key]}_box"))

    def scale(self, key: str, values: Any) -> Any:
        """From the store's values to a batch's: the inverse of `unscale`."""
        if values is None:
            return None
        shift, scale = beside(values, self.terms(key))
        return (values - shift) * scale

    def unscale(self, key: str, values: Any) -> Any:
        """From a batch's or a model's values back to the store's.

        Args:
            key: The batch key that the values belong to, such as `surface_fields` or `volume_mesh_centers`.
            values: An array or a tensor (..., C), or None.

        Returns:
            Nondimensional fields, or physical coordinates, of the same kind as `values`.

        Raises:
            ConfigError: The key has no scaling.
        """
        if values is None:
            return None
        shift, scale = beside(values, self.terms(key))
        if self.span_axis is None or key not in self.statistics:
            return values / scale + shift
        return (values / scale + shift) * beside(values, [self._in_plane(key)])[0]

    def _in_plane(self, key: str) -> np.ndarray:
        """float32 (C,): 0 for the shear and the velocity along the span, where a network gives only noise; else 1."""
        factors = np.ones(len(self.columns[key]), np.float32)
        for own in self.fields(key.removesuffix("_fields")):
            if own.name in ("wall_shear", "velocity"):
                factors[own.places] = np.arange(3) != self.span_axis
        return factors


def shared_references(cases: Sequence[Case]) -> dict[str, list[float]]:
    """The references of the first case that gives its inflow as a vector, or else of the first case."""
    return max((case.info.references for case in cases), key=lambda own: len(own.get("inlet_velocity", ())))


def with_conditions_like(case: Case, references: dict[str, list[float]]) -> Case:
    """A prepared case's bare speed means a stream along its drag. Beside vectors, it becomes that vector."""
    info, name = case.info, "inlet_velocity"
    if len(info.conditions.get(name, ())) != 1 or len(references.get(name, ())) != 3 or not info.force_reference:
        return case
    drag = np.array(info.force_reference["drag_direction"] or (1, 0, 0))
    velocity = (info.conditions[name][0] * drag / np.linalg.norm(drag)).tolist()
    info = replace(
        info, conditions=info.conditions | {name: velocity}, references=info.references | {name: references[name]}
    )
    return replace(case, info=info)


def beside(values: Any, terms: Iterable[np.ndarray]) -> list[Any]:
    """The terms as arrays of the values' kind, on their device."""
    if is_tensor(values):
        import torch

        return [torch.from_numpy(term).to(values.device) for term in terms]
    with (home := Home.of(values)).selected():
        return [home.bring(term) for term in terms]


def _check_columns(case: Case, key: str, expected: list[str] | None) -> None:
    if case.info.columns[key] != expected:
        raise DataError(
            f"{case.origin}: '{key}' has the columns {case.info.columns[key]}, but the training cases have "
            f"{expected or 'none'}. Prepare all cases with the same fields, or leave that part out with data.mode."
        )


def _check_targets_exist(cases: Sequence[Case], config: DataConfig, found: Targets) -> None:
    for name in config.extra_targets:
        if not any(name in own for own in found.values()):
            stored = {extra for case in cases for part in config.parts for extra in stored_extras(case, part)}
            raise ConfigError(
                f"data.extra_targets: no case has a field '{name}' in its {' or '.join(config.parts)}. Prepare them "
                "with it in raw.extra_surface_fields or raw.extra_volume_fields. " + suggest(name, sorted(stored))
            )


def ranges_of(cases: Sequence[Case]) -> dict[str, list[float]]:
    """The lowest and the highest value of each measure."""
    found = [measures(case) for case in cases]
    ranges = {}
    for name in found[0]:
        values = [own[name] for own in found if name in own]
        ranges[name] = [min(values), max(values)]
    return ranges


def measures(case: Case) -> dict[str, float]:
    """Numbers that describe a case's shape and flow, whatever its mesh."""
    geometry = case.info.geometry
    low, high = np.array(geometry["bounds"])
    size = np.maximum(high - low, 1e-30)
    box = np.delete(size, [] if case.span_axis is None else case.span_axis).prod()
    found = {"wetted area": geometry["area"], "share of its box that it fills": geometry["volume"] / box}
    for axis, name in enumerate("xyz"):
        found[f"size in {name}"] = size[axis]
        found[f"position in {name}"] = (low[axis] + high[axis]) / 2
        found[f"area seen along {name}"] = geometry["projected_areas"][axis]
    found |= _by_component(case.info.conditions)
    return {name: float(value) for name, value in found.items()}


def _by_component(conditions: dict[str, list[float]]) -> dict[str, float]:
    found: dict[str, float] = {}
    for name, values in conditions.items():
        found |= {name if len(values) == 1 else f"{name}[{place}]": value for place, value in enumerate(values)}
    return found


def boxes_around(low: np.ndarray, high: np.ndarray, span_axis: int | None = None) -> tuple[Box, Box]:
    """The surface box leaves a tenth of the bodies' size around them; the volume box reaches farthest downstream,
    in +x. Along the span of 2-D bodies, both are at least as long as the bodies."""
    if span_axis is not None:
        return _boxes_in_plane(low, high, span_axis)
    size = np.maximum(high - low, 0.05 * (high - low).max())
    step = 10.0 ** math.floor(math.log10(size.max() / 20))

    def rounded(before: Any, after: Any) -> Box:
        corners = np.floor((low - before * size) / step), np.ceil((high + after * size) / step)
        return tuple(tuple(float(f"{count * step:.12g}") + 0.0 for count in corner) for corner in corners)  # type: ignore[return-value]

    return rounded(0.1, 0.1), rounded(np.array([0.5, 0.75, 0.75]), np.array([1.0, 0.75, 0.75]))


def _boxes_in_plane(low: np.ndarray, high: np.ndarray, span_axis: int) -> tuple[Box, Box]:
    """A 2-D body disturbs the flow far to its sides, however thin it is."""
    length, is_span = (high - low).max(), np.arange(3) == span_axis
    widths = np.where(is_span, length, np.maximum(0.6 * length - (high - low), 0)) / 2
    surface = boxes_around(low - is_span * widths, high + is_span * widths)[0]
    return surface, boxes_around(low - widths, high + widths)[1]
