"""The Source contract: what a reader is asked for, and what it gives back.

A reader is a function `read(path, request) -> Source`. It gives the file's numbers as they are, and what the file
states about them. It mends nothing and converts no units: that is the chain's work. It raises `DataError` for a file
that it cannot read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

import numpy as np

from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.repair import Triangles


class Rows(Protocol):
    """A NumPy array, or a lazy stand-in that gives one for a slice of its rows."""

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
    """

    arrays: Mapping[str, Sequence[str]]
    location: str = "cells"
    patches: Sequence[str] = ()
    keeps_meshes: bool = False


@dataclass
class Block:
    """One mesh within a file. A surface has `polygons`; a volume has `centers`, and no connectivity.

    Attributes:
        part: "surface" or "volume".
        polygons: The N cells of a surface, wound either way.
        centers: (N, 3) where the rows lie, if there are no polygons.
        arrays: By the file's names, each (N,) or (N, C).
        point_arrays: Likewise, with a row for each of the polygons' points.
        unread: The names of its other arrays, to suggest for a misspelt one.
        name: The patch's name, after those of any blocks that hold it: "boundary/wheels".
        valid: (N,) false for rows that do not count, such as another rank's ghosts.
        normals: (N, 3) of a curated surface, which has no polygons.
        areas: (N,) likewise.
        patch_type: Such as "wall", if the file says.
        patch_groups: The groups that the file puts the patch in.
        winding: Whether the polygons face into the body or out of it, if the format says.
        mesh: The volume as VTK holds it, if the request keeps meshes. Only the export looks into it.
    """

    part: str
    polygons: Polygons | None = None
    centers: Rows | None = None
    arrays: dict[str, Rows] = field(default_factory=dict)
    point_arrays: dict[str, Rows] = field(default_factory=dict)
    unread: Sequence[str] = ()
    name: str = ""
    valid: np.ndarray | None = None
    normals: Rows | None = None
    areas: Rows | None = None
    patch_type: str | None = None
    patch_groups: Sequence[str] = ()
    winding: Literal["inward", "outward"] | None = None
    mesh: Any = None


@dataclass
class Source:
    """What one file holds, as plain arrays and plain facts.

    The config, not the file, decides patches, winding and units: `time`, `pressure_units` and a block's `patch_type`,
    `patch_groups` and `winding` change no result.

    Attributes:
        blocks: Its surface and volume meshes.
        triangles: The body's shape, if the file has one apart from its blocks.
        names_patches: Whether `raw.patches` chooses among the surface blocks. If not, all are the body.
        conditions: The flow conditions that it records, by name.
        references: The reference values that it records for those, in their order.
        pressure_units: "kinematic", "pascal" or "coefficient", if the file says.
        time: The time that was read, if it has a series.
        warnings: Doubts about a file that could still be read.
    """

    blocks: list[Block] = field(default_factory=list)
    triangles: Triangles | None = None
    names_patches: bool = False
    conditions: dict[str, float] = field(default_factory=dict)
    references: Sequence[float] = ()
    pressure_units: str | None = None
    time: float | None = None
    warnings: list[str] = field(default_factory=list)

    def blocks_of(self, part: str) -> list[Block]:
        return [block for block in self.blocks if block.part == part]
