"""Every config key, with its type and default. docs/config.md explains them."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from domino_pipe.config.coercion import BuiltIn, Numeric, Section, is_list
from domino_pipe.config.devices import device_name
from domino_pipe.config.findings import Accepted
from domino_pipe.config.limits import MAX_FLOW_RESOLUTION, MAX_GRID_NODES, MAX_HALO, MAX_NEIGHBORS, MAX_SAMPLE_POINTS
from domino_pipe.errors import ConfigError

Whole = Numeric[int]
Real = Numeric[float]
Count = Numeric[Annotated[int, Field(ge=1)]]
Positive = Numeric[Annotated[float, Field(gt=0)]]
NonNegative = Numeric[Annotated[float, Field(ge=0)]]
Points = Numeric[Annotated[int, Field(ge=1, le=MAX_SAMPLE_POINTS)]]
Nodes = Numeric[Annotated[int, Field(ge=2)]]
Vector = tuple[Real, Real, Real]
Box = tuple[Vector, Vector]
End = Literal["nose", "tail"]
Anchor = tuple[End, Real]
Names = str | tuple[str, ...]
Axis = Literal["x", "y", "z"]
SignedAxis = Annotated[
    Literal["x", "y", "z", "-x", "-y", "-z"],
    pydantic.BeforeValidator(lambda name: name.lower().removeprefix("+") if isinstance(name, str) else name),
]
PressureUnits = Literal["kinematic", "pascal", "coefficient"]
Scaling = Annotated[
    Literal["mean_std", "min_max", "none"], pydantic.BeforeValidator(lambda word: "none" if word is None else word)
]
_FIRST_FIT = Field(union_mode="left_to_right")  # a number in quotes is a number, not a column's name
Size = Annotated[Positive | str, _FIRST_FIT]
Angle = Annotated[Real | str, _FIRST_FIT]


def as_tuple(value: Any) -> tuple[Any, ...]:
    """A setting that takes nothing, one item or several, as a tuple."""
    if value is None:
        return ()
    return tuple(value) if is_list(value) else (value,)


@dataclass(frozen=True)
class Condition(Section):
    """A flow condition: a constant `value`, or a table `column` (three for a vector).

    The inflow may also be a `speed` that `alpha` and `yaw` turn away from `downstream`. Each is a number or a column.
    """

    value: Real | tuple[Real, ...] | None = None
    column: Names | None = None
    reference: Real | tuple[Real, ...] | None = None
    speed: Size | None = None
    alpha: Angle | None = None
    yaw: Angle | None = None
    downstream: Vector | None = None

    def check(self) -> None:
        if self.speed is None and (self.alpha, self.yaw, self.downstream) != (None, None, None):
            raise ConfigError("speed: alpha, yaw and downstream turn a speed. Give it, as a number or a column.")
        if [self.value, self.column, self.speed].count(None) != 2:
            raise ConfigError("value: a condition comes from one place. Give either `value` or `column`, or a `speed`.")
        references = as_tuple(self.reference)
        components = 3 if self.speed else len(as_tuple(self.value) + as_tuple(self.column))
        if 0 in references or len(references) not in (0, 1, components):
            raise ConfigError("reference: it is zero or of the wrong length. Give one non-zero number per component.")
        if self.downstream is not None and self.downstream.count(0) != 2:
            raise ConfigError(f"downstream: {self.downstream} is no coordinate axis. Give one such as [-1, 0, 0].")

    def columns(self) -> list[str]:
        """All those that it reads."""
        return [name for name in (*as_tuple(self.column), self.speed, self.alpha, self.yaw) if isinstance(name, str)]


ShortCondition = Annotated[Condition | Real | str | tuple[Real, ...] | tuple[str, ...], _FIRST_FIT]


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

    conditions: dict[str, BuiltIn[ShortCondition]] = field(default_factory=dict)
    pressure_units: PressureUnits = "kinematic"
    volume_pressure_units: PressureUnits | None = None
    reference_pressure: Real = 0.0
    shear_on: Literal["fluid", "wall"] = "fluid"
    normals: Literal["auto", "inward", "outward"] = "auto"
    geometry_scale: Positive = 1.0
    geometry_axes: tuple[SignedAxis, SignedAxis, SignedAxis] | None = None
    geometry_shift: Vector | None = None
    mesh_scale: Positive = 1.0
    half_model: Axis | None = None

    volume_share: Numeric[Annotated[float, Field(gt=0, le=1)]] = 1.0
    seed: Numeric[Annotated[int, Field(ge=0)]] = 0
    drop_invalid_rows: bool = False
    overwrite: bool = False
    workers: Count | None = None
    accept: Accepted = ()

    def check(self) -> None:
        if self.geometry_axes and len({name[-1] for name in self.geometry_axes}) < 3:
            raise ConfigError("geometry_axes: it names an axis twice. Give x, y and z once each, as in [-z, -x, y].")
        for name, condition in self.conditions.items():
            if isinstance(condition, Condition) and condition.speed and name != "inlet_velocity":
                raise ConfigError(f"conditions.{name}: only inlet_velocity has a speed. Give a `value` or a `column`.")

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

    area: Size | None = None
    length: Size | None = None
    moment_center: Vector = (0.0, 0.0, 0.0)
    drag_direction: Vector | None = None
    lift_direction: Vector = (0.0, 0.0, 1.0)
    table: Names | None = None
    cd_column: str = "cd"
    cl_column: str = "cl"
    axles: tuple[Real, Real] | None = None

    def check(self) -> None:
        if self.axles and self.axles[0] == self.axles[1]:
            raise ConfigError("axles: both lie at one place. Give the front axle's x, and then the rear axle's.")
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
class GraphConfig(Section):
    """Each cell receives an edge from each of its nearest `neighbors`, or from those that it shares an edge with."""

    neighbors: Numeric[Annotated[int, Field(ge=1, le=MAX_NEIGHBORS)]] | Literal["mesh"] = 6
    halo: Numeric[Annotated[int, Field(ge=0, le=MAX_HALO)]] = 3


@dataclass(frozen=True)
class DataConfig(Section):
    """What a sample holds, and where it is built.

    It is frozen: `dataclasses.replace` gives a changed copy. Lists, NumPy values and paths are converted.

    Attributes:
        mode: The parts of a sample: `"combined"`, `"surface"` or `"volume"`.
        grid: Nodes along x, y and z of the grids over the surface box and the volume box.
        surface_points: Surface cells in a sample. `None` takes every cell.
        volume_points: Volume cells in a sample. `None` takes every cell.
        geometry_points: Geometry points in a sample. `None` takes all of them.
        surface_neighbors: The size of a surface cell's stencil, which counts the cell itself.
        surface_sampling: Whether surface cells are drawn by `"area"`, or `"uniform"`ly.
        surface_box: `(lo, hi)` around the bodies. `None` takes it from their size.
        volume_box: `(lo, hi)` within which volume cells are drawn. `None` takes it from the bodies' size.
        scaling: How the targets are scaled: `"mean_std"`, `"min_max"` or `"none"`.
        normals: `"outward"` turns surface normals out of the body; `"as_stored"` leaves a curated file's alone.
        seed: The seed of the samples and of their order.
        device: Where batches are built: `"auto"`, `"cpu"`, `"cuda"`, `"cuda:N"` or a `torch.device`. Kept as text.
        cache_dir: The folder of the cache. `None` puts it beside the store.
        body_grid: Nodes of a further grid, around each body. `None` makes no such grid.
        device_budget_gb: The GPU memory in which a dataset may keep cases. `None` follows the free memory.
        drop_invalid_rows: Whether rows of curated files with NaN or infinity are dropped, rather than refused.
        curated: How PhysicsNeMo's curator scaled its files, as a mapping of the `data.curated` keys.
        extra_targets: Stored fields to learn beside the standard ones, by name.
        flow_resolution: The cells of `ideal_flow` to the surface box's mean side.
        fetched_gb: The disk that the cache may fill with what was fetched from an object store.
        accept: The names of findings that would refuse a case, and that you vouch for. A refusal gives the name.
        coordinates: `"box"` stretches each part's box to [-1, 1]. `"physical"` gives positions and distances in metres.
        graph: `{"neighbors": 6, "halo": 3}` makes a sample one region of the case's graph, with a halo of so many hops.
        circulation: Whether `ideal_flow` meets the Kutta condition at a wing's sharp trailing edge.
        flow_anchor: `("tail", 0.0)` solves `ideal_flow` with each body slid along the stream until its tail is there.

    Raises:
        ConfigError: A value is of the wrong kind or out of range.
    """

    mode: Literal["combined", "surface", "volume"] = "combined"
    grid: tuple[Nodes, Nodes, Nodes] = (128, 64, 64)
    surface_points: Points | None = 8192
    volume_points: Points | None = 8192
    geometry_points: Points | None = 300_000
    surface_neighbors: Numeric[Annotated[int, Field(ge=1, le=MAX_NEIGHBORS)]] = 7
    surface_sampling: Literal["area", "uniform"] = "area"
    surface_box: Box | None = None
    volume_box: Box | None = None
    scaling: Scaling = "mean_std"
    normals: Literal["outward", "as_stored"] = "outward"
    seed: Whole = 0
    device: Any = "auto"
    cache_dir: str | None = None
    body_grid: tuple[Nodes, Nodes, Nodes] | None = None
    device_budget_gb: NonNegative | None = None
    drop_invalid_rows: bool = False
    curated: CuratedConfig | None = None
    extra_targets: tuple[str, ...] = ()
    flow_resolution: Numeric[Annotated[int, Field(ge=4, le=MAX_FLOW_RESOLUTION)]] = 38
    fetched_gb: NonNegative = 20.0
    accept: Accepted = ()
    coordinates: Literal["box", "physical"] = "box"
    graph: GraphConfig | None = None
    circulation: bool = False
    flow_anchor: Anchor | None = None

    def check(self) -> None:
        for name in ("grid", "body_grid"):
            nodes = getattr(self, name) or ()
            if math.prod(nodes) > MAX_GRID_NODES:
                raise ConfigError(f"{name}: {nodes} is over the limit of {MAX_GRID_NODES:,} nodes. Use a coarser grid.")
        for name in ("surface_box", "volume_box"):
            box = getattr(self, name)
            if box is not None and any(low >= high for low, high in zip(*box, strict=True)):
                raise ConfigError(f"{name}: {box} is empty. Give (lo, hi), with lo below hi on every axis.")
        object.__setattr__(self, "device", device_name(self.device))

    @property
    def parts(self) -> tuple[str, ...]:
        return ("surface", "volume") if self.mode == "combined" else (self.mode,)


@dataclass(frozen=True)
class SplitConfig(Section):
    """Named lists of cases. `run_{1..40}` stands for forty names. With a `manifest`, a name may be that of its list."""

    train: tuple[str | Whole, ...] | str | None = None
    val: tuple[str | Whole, ...] | str | None = None
    test: tuple[str | Whole, ...] | str | None = None
    val_share: Numeric[Annotated[float, Field(ge=0, le=0.9)]] = 0.15
    optional: bool = False
    manifest: str | None = None


@dataclass(frozen=True)
class ModelConfig(Section):
    """A built-in network's `name`, or a `factory` ("module:name") that makes the user's own, and its `options`."""

    members: Count = 1
    factory: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    name: str | None = None

    def check(self) -> None:
        if self.name and self.factory:
            raise ConfigError(f"name: '{self.name}' and factory '{self.factory}' are two models. Give one of them.")
        if self.factory and ":" not in self.factory:
            raise ConfigError(f"factory: '{self.factory}' has no colon. Give module:name, such as my_models:Net.")


@dataclass(frozen=True)
class TrainConfig(Section):
    """The optimiser, the budget and the bookkeeping."""

    batch_size: Count = 4
    micro_batch_size: Count = 4
    steps: Count | None = None
    minutes: Positive = 10.0
    learning_rate: Positive = 6e-3
    weight_decay: NonNegative = 0.05
    mirror: Axis | None = None
    precision: Literal["fp32", "bf16", "fp16"] = "fp32"
    compile: bool = False
    init_from: str | None = None
    validations: Count = 20
    checkpoint_seconds: NonNegative = 60.0
    point_shards: Count = 1


@dataclass(frozen=True)
class Config(Section):
    """A whole preset or config file."""

    raw: RawConfig = field(default_factory=RawConfig)
    forces: ForcesConfig = field(default_factory=ForcesConfig)
    data: DataConfig = field(default_factory=DataConfig)
    split: SplitConfig = field(default_factory=SplitConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
