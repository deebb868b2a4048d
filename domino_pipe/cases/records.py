"""The records within a `CaseInfo`. All are plain JSON, and their keys are stored, so the names must not change.

A record with `total=False` is empty until the step that fills it has run.
"""

from typing import Any, Literal, TypedDict


class Moments(TypedDict):
    """Of an array (N, C). Each list has C values."""

    count: int
    mean: list[float]
    m2: list[float]  # sum((x - mean)^2)
    min: list[float]
    max: list[float]


class SourceUnits(TypedDict, total=False):
    """How the solver's files named and scaled the fields, so that predictions can be written in the same terms."""

    # The arrays' names. A vector is one array, or one array for each component.
    pressure: str
    wall_shear: list[str]
    velocity: list[str]
    volume_pressure: str
    turbulent_viscosity: str | None

    surface_units: str  # of the stresses: "kinematic", "pascal" or "coefficient"
    volume_units: str
    reference_pressure: float
    shear_on: Literal["fluid", "wall"]


class ForceReference(TypedDict, total=False):
    """What turns forces into coefficients. It is empty for a curated file."""

    area: float | str | None  # text names a table's column or a measure such as "frontal"
    length: float | str | None
    moment_center: list[float]
    drag_direction: list[float] | None  # None: along the inflow
    lift_direction: list[float]
    downstream: list[float]  # only if angles turned the inflow: the axis along which it runs at no angle
    axles: list[float]  # only if they were given
    share_of_wetted_area: float  # in a run's record only: the median reference area over the wetted area


class Diagnostics(TypedDict, total=False):
    """What the physics checks measure of a case. The skin is the surface, or the geometry if there is no surface.

    L is the longest side of the body's bounding box, and U is the inlet speed.
    """

    area: float  # of the skin
    openings: list[list[float]]  # (2, 3) the area that the skin lacks, facing down and up each axis
    scatter: list[float]  # (3,) the standard deviation of that area, if the cells are a random subset
    flat_ends: list[list[float]]  # (2, 3) the share of the area that lies in each face of the bounding box
    repeated_share: float  # the share of the area in cells that occur more than once
    is_sheet: bool  # whether the skin has two sides and no volume between them
    is_inside_out: bool
    doubled_share: float  # the share of the geometry's area that has a second skin right beside it
    gaps: list[float]  # the 80th and 95th percentiles of the distance from the surface to the geometry, over L
    peak_cp: list[float]  # the Cp that 1 cell in 300 exceeds, and the highest Cp
    stagnation_normal: list[float]  # (3,) the mean outward normal where Cp is highest; in 2-D, the direction to there
    inside: list[int]  # the number of sampled volume cells inside the body, and the number sampled
    mean_velocity: list[float]  # (3,) over U
    free_speed: float  # the median speed over U, in the far field: the tenth of the cells farthest from the body
    far_cp: float  # the median Cp in the far field
    far_distance: float  # the far field's median distance from the bounding box, over L
    upstream_velocities: list[list[float]]  # (3, 3) the velocity's quartiles over U, at the farthest upstream cells
    upstream_distance: float  # those cells' median distance from the bounding box
    upstream_surrounds: list[bool]  # (3,) whether they lie on both sides of the body, with room on both


class Provenance(TypedDict, total=False):
    """How a case was made."""

    recipe: dict[str, Any]  # the config's `raw` keys that shaped the arrays
    sources: dict[str, str]  # the size and hash of each raw file, by its path in the case's folder
    evidence: Diagnostics
    accepted: list[str]  # the findings named in `raw.accept` or `data.accept`
    left_out_patches: list[str]
    idle_patches: list[str]  # the patterns of `raw.patches` that matched nothing
    force_table_fault: str  # why the solver's coefficients could not be read
    is_reordered: bool  # whether the file's rows may be in another order than the solver's
    volume_rows_are_points: bool
    source_volume_rows: int  # before `volume_share` of them were drawn with `seed`
    volume_share: float
    seed: int
    dropped_surface_rows: int
    dropped_volume_rows: int
    scaling: Literal["declared", "undeclared"]  # of a curated file: whether `data.curated` was set
    content: str  # the hash of a curated file
    targets: dict[str, dict[str, int]]  # by part, the extra fields that are learnt, with their numbers of columns
