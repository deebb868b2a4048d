"""The Source contract: what a reader is asked for, and what it gives back.

A reader is a function `read(path, request) -> Source`. It gives the file's numbers as they are, and what the file
states about them. It repairs nothing and converts no units: that is the chain's work. It raises `DataError` for a file
that it cannot read. It runs in a process of its own, so what it returns must pickle.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.repair import Triangles


class Patch(NamedTuple):
    """What a file states of a patch: its type, such as "wall", and the groups that it is in."""

    type: str | None = None
    groups: tuple[str, ...] = ()


class Rows(Protocol):
    """A NumPy array, or a lazy object that gives one for a slice of its rows.

    Several threads slice it at once, in any order, so a lazy one must not share a file position between calls.
    """

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Request:
    """What will be used of a file. A reader may give more, so a small format can ignore this.

    Attributes:
        arrays: For each part that is wanted, the names of its arrays.
        location: Which wins if an array lies on both cells and points.
        patches: Patterns for the patches that are wanted, or none for all. Of the others, only the name is needed.
        keeps_meshes: Whether results will be written onto the volume's own cells. See `Block.mesh`.
        lists_arrays: Whether the starter config is asking, which needs all of `Block.widths` and `Source.inflow`.
        is_planar: Whether the flow is known to be 2-D, so that polygons in one plane are its volume's cells.
    """

    arrays: Mapping[str, Sequence[str]]
    location: str = "cells"
    patches: Sequence[str] = ()
    keeps_meshes: bool = False
    lists_arrays: bool = False
    is_planar: bool = False


@dataclass
class Block:
    """One mesh within a file. A surface has `polygons`; a volume has `centers`, and no connectivity.

    Attributes:
        part: "surface" or "volume".
        polygons: The N cells of a surface, wound either way. Those of a 2-D flow are lines, with two corners each.
        centers: (N, 3) where the rows lie, if there are no polygons.
        arrays: By the file's names, each (N,) or (N, C).
        point_arrays: Likewise, with a row for each of the polygons' points.
        widths: The number of components of each array that the file has, read or not; 0 where that is unknown.
        name: The patch's name, after those of any blocks that hold it: "boundary/wheels".
        valid: (N,) false for rows that do not count, such as another rank's ghosts.
        patch: Its type and groups, if the file says.
        winding: Whether the polygons face into the body or out of it, if the format says.
        rows_are_points: Whether a volume's rows are its mesh's points, and not its cells.
        mesh: The volume as its reader holds it, if the request keeps meshes. Only the export looks into it.
    """

    part: str
    polygons: Polygons | None = None
    centers: Rows | None = None
    arrays: dict[str, Rows] = field(default_factory=dict)
    point_arrays: dict[str, Rows] = field(default_factory=dict)
    widths: dict[str, int] = field(default_factory=dict)
    name: str = ""
    valid: np.ndarray | None = None
    patch: Patch = field(default_factory=Patch)
    winding: Literal["inward", "outward"] | None = None
    mesh: Any = None
    rows_are_points: bool = False


@dataclass
class Source:
    """What one file holds, as plain arrays and plain facts.

    What it states wins: a config that contradicts it is refused.

    Attributes:
        blocks: Its surface and volume meshes.
        triangles: The body's shape, if the file has one apart from its blocks.
        names_patches: Whether `raw.patches` chooses among the surface blocks. If not, all are the body.
        conditions: The flow conditions that it records, by name.
        references: The reference values that it records for those, in their order.
        units: Of the arrays whose units it states: "kinematic", "pascal", "coefficient", "velocity", or other text.
        inflow: The free-stream velocities that it prescribes, by where each was found.
        dimensions: Those of its cells: 1 for lines, 2 for polygons, 3 for volume cells.
        time: The time that was read, if it has a series.
        warnings: What is unusual about a file that could still be read.
        is_reordered: Whether its rows may have another order than the solver's own files have.
        is_in_metres: Whether the file states a unit of length, from which its `triangles` were converted.
        is_in_body_axes: Whether its `triangles` have x aft and z up by the format's rule, whatever the cases' axes.
    """

    blocks: list[Block] = field(default_factory=list)
    triangles: Triangles | None = None
    names_patches: bool = False
    conditions: dict[str, float] = field(default_factory=dict)
    references: Sequence[float] = ()
    units: dict[str, str] = field(default_factory=dict)
    inflow: dict[str, tuple[float, ...]] = field(default_factory=dict)
    dimensions: set[int] = field(default_factory=set)
    time: float | None = None
    warnings: list[str] = field(default_factory=list)
    is_reordered: bool = False
    is_in_metres: bool = False
    is_in_body_axes: bool = False

    def blocks_of(self, part: str) -> list[Block]:
        return [block for block in self.blocks if block.part == part]


class Contents(NamedTuple):
    """What there is to choose from in a file.

    Attributes:
        arrays: For each part that it holds, its arrays with their numbers of components.
        patches: By name; empty if `raw.patches` has nothing to choose among.
        units: As in `Source`.
        inflow: As in `Source`.
        dimensions: As in `Source`.
        is_flat: Whether all its surface's cells lie in one coordinate plane.
    """

    arrays: dict[str, dict[str, int]]
    patches: dict[str, Patch]
    units: dict[str, str]
    inflow: dict[str, tuple[float, ...]]
    dimensions: set[int]
    is_flat: bool
