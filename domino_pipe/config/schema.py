"""Every config key, with its type and default. docs/config.md explains them."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from domino_pipe.config.coercion import Range, Section
from domino_pipe.config.limits import MAX_GRID_NODES, MAX_NEIGHBORS, MAX_SAMPLE_POINTS
from domino_pipe.errors import ConfigError

Count = Annotated[int, Range(1)]
Positive = Annotated[float, Range(0, above=True)]
NonNegative = Annotated[float, Range(0)]
Points = Annotated[int, Range(1, MAX_SAMPLE_POINTS)]
Nodes = Annotated[int, Range(2)]
Vector = tuple[float, float, float]
Box = tuple[Vector, Vector]
Names = str | tuple[str, ...]
Axis = Literal["x", "y", "z"]
PressureUnits = Literal["kinematic", "pascal", "coefficient"]


def as_tuple(value: Any) -> tuple[Any, ...]:
    """A setting that takes nothing, one item or several, as a tuple."""
    if value is None:
        return ()
    return tuple(value) if isinstance(value, list | tuple) else (value,)


@dataclass(frozen=True)
class Condition(Section):
    """A flow condition: a constant `value`, or a table `column` (three for a vector)."""

    value: float | tuple[float, ...] | None = None
    column: Names | None = None
    reference: float | tuple[float, ...] | None = None

    def check(self) -> None:
        if (self.value is None) == (self.column is None):
            raise ConfigError("value: a condition comes from one place. Give either `value` or `column`.")
        references = as_tuple(self.reference)
        if 0 in references or len(references) not in (0, 1, len(as_tuple(self.value) + as_tuple(self.column))):
            raise ConfigError("reference: it is zero or of the wrong length. Give one non-zero number per component.")


@dataclass(frozen=True)
class RawConfig(Section):
    """Where `prepare` finds things in raw files, and what they mean."""

    folders: str | None = "*"
    name_prefix: str = ""
    geometry: Names | None = ("*.stl", "*.obj")
    surface: Names | None = "*.vtp"
    shear_file: Names | None = None
    volume: Names | None = "*.vtu"
    tables: Names | None = None
    case_column: str | None = None
    patches: Names | None = None

    pressure: str = "p"
    wall_shear: Names | None = "wallShearStress"
    velocity: Names = "U"
    volume_pressure: str | None = None
    turbulent_viscosity: str | None = None
    extra_surface_fields: tuple[str, ...] = ()
    extra_volume_fields: tuple[str, ...] = ()
    location: Literal["cells", "points"] = "cells"

    conditions: dict[str, Condition | float | str | tuple[float, ...] | tuple[str, ...]] = field(default_factory=dict)
    pressure_units: PressureUnits = "kinematic"
    volume_pressure_units: PressureUnits | None = None
    reference_pressure: float = 0.0
    shear_on: Literal["fluid", "wall"] = "fluid"
    normals: Literal["auto", "inward", "outward"] = "auto"
    geometry_scale: Positive = 1.0
    mesh_scale: Positive = 1.0
    half_model: Axis | None = None

    volume_share: Annotated[float, Range(0, 1, above=True)] = 1.0
    seed: Annotated[int, Range(0)] = 0
    drop_invalid_rows: bool = False
    overwrite: bool = False
    workers: Count | None = None

    def full_conditions(self) -> dict[str, Condition]:
        """The conditions with their shorthand spelt out: numbers are values, text names columns."""

        def spelt_out(given: Any) -> Condition:
            if isinstance(given, Condition):
                return given
            return Condition(column=given) if isinstance(as_tuple(given)[0], str) else Condition(value=given)

        return {name: spelt_out(given) for name, given in self.conditions.items() if given != ()}


@dataclass(frozen=True)
class ForcesConfig(Section):
    """What turns forces into coefficients. A text `area` or `length` names a table column."""

    area: Positive | str | None = None
    length: Positive | str | None = None
    moment_center: Vector = (0.0, 0.0, 0.0)
    drag_direction: Vector | None = None
    lift_direction: Vector = (0.0, 0.0, 1.0)
    table: Names | None = None
    cd_column: str = "cd"
    cl_column: str = "cl"

    def check(self) -> None:
        for name in ("drag_direction", "lift_direction"):
            if getattr(self, name) == (0, 0, 0):
                raise ConfigError(f"{name}: it has no length. Give a direction such as [1, 0, 0].")


@dataclass(frozen=True)
class CuratedConfig(Section):
    """How PhysicsNeMo's curator scaled its files. A null takes the value that each file records."""

    pressure_units: Literal["kinematic", "pascal"] = "kinematic"
    inlet_velocity: Positive | None = None
    air_density: Positive | None = None
    scaled_by_velocity: Positive | None = None
    scaled_by_density: Positive | None = None
    shear_on: Literal["fluid", "wall"] = "fluid"


@dataclass(frozen=True)
class DataConfig(Section):
    """What a sample holds, and where it is built."""

    mode: Literal["combined", "surface", "volume"] = "combined"
    grid: tuple[Nodes, Nodes, Nodes] = (128, 64, 64)
    surface_points: Points | None = 8192
    volume_points: Points | None = 8192
    geometry_points: Points | None = 300_000
    surface_neighbors: Annotated[int, Range(1, MAX_NEIGHBORS)] = 7
    surface_sampling: Literal["area", "uniform"] = "area"
    surface_box: Box | None = None
    volume_box: Box | None = None
    scaling: Literal["mean_std", "min_max", "none"] = "mean_std"
    normals: Literal["outward", "as_stored"] = "outward"
    seed: int = 0
    device: Any = "auto"
    cache_dir: str | None = None
    body_grid: tuple[Nodes, Nodes, Nodes] | None = None
    device_budget_gb: NonNegative = 4.0
    drop_invalid_rows: bool = False
    curated: CuratedConfig | None = None
    extra_targets: tuple[str, ...] = ()

    def check(self) -> None:
        for name in ("grid", "body_grid"):
            if math.prod(nodes := getattr(self, name) or ()) > MAX_GRID_NODES:
                raise ConfigError(f"{name}: {nodes} is over the limit of {MAX_GRID_NODES:,} nodes. Use a coarser grid.")
        for name in ("surface_box", "volume_box"):
            box = getattr(self, name)
            if box is not None and any(low >= high for low, high in zip(*box, strict=True)):
                raise ConfigError(f"{name}: {box} is empty. Give (lo, hi), with lo below hi on every axis.")
        if not re.fullmatch(r"auto|cpu(:0)?|cuda(:\d+)?", str(self.device)):
            raise ConfigError(f"device: {self.device!r} is no device. Give 'auto', 'cpu', 'cuda' or 'cuda:N'.")
        object.__setattr__(self, "device", str(self.device))

    @property
    def parts(self) -> tuple[str, ...]:
        return ("surface", "volume") if self.mode == "combined" else (self.mode,)


@dataclass(frozen=True)
class SplitConfig(Section):
    """Named lists of cases. `run_{1..40}` stands for forty names."""

    train: tuple[str | int, ...] | str | None = None
    val: tuple[str | int, ...] | str | None = None
    test: tuple[str | int, ...] | str | None = None
    val_share: Annotated[float, Range(0, 0.9)] = 0.15
    optional: bool = False


@dataclass(frozen=True)
class ModelConfig(Section):
    """The built-in network's sizes, or a `factory` ("module:name") that makes the user's own."""

    members: Count = 1
    width: Count = 64
    depth: Count = 3
    stencil_radii: tuple[Positive, ...] = (0.05, 0.12, 0.3)
    shape_lattice: tuple[Nodes, Nodes, Nodes] = (9, 3, 3)
    shape_features: Count = 16
    factory: str | None = None
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TrainConfig(Section):
    """The optimiser, the budget and the bookkeeping."""

    batch_size: Count = 4
    micro_batch_size: Count = 4
    steps: Count | None = None
    minutes: Positive = 10.0
    learning_rate: Positive = 6e-3
    weight_decay: NonNegative = 0.05
    shape_noise: NonNegative = 0.2
    stretch: NonNegative = 0.05
    mirror: Axis | None = None
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    compile: bool = False
    init_from: str | None = None
    validations: Count = 20
    checkpoint_seconds: NonNegative = 60.0


@dataclass(frozen=True)
class Config(Section):
    """A whole preset or config file."""

    raw: RawConfig = field(default_factory=RawConfig)
    forces: ForcesConfig = field(default_factory=ForcesConfig)
    data: DataConfig = field(default_factory=DataConfig)
    split: SplitConfig = field(default_factory=SplitConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)

    def check(self) -> None:
        if self.model.factory is None and self.data.body_grid is None:  # the built-in model reads this grid
            object.__setattr__(self, "data", replace(self.data, body_grid=(73, 37, 37)))
