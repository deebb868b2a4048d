"""A case: a geometry, an optional surface part, an optional volume part, and its flow conditions."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from domino_pipe.cases.records import ForceReference, Moments, Provenance, SourceUnits
from domino_pipe.geometry.outlines import outline_of_prism
from domino_pipe.geometry.summary import GeometrySummary

PARTS = ("surface", "volume")


@dataclass
class CaseInfo:
    """What a case records beside its arrays. Every member is plain JSON."""

    # name -> values, in the config's order, and the same for the references
    conditions: dict[str, list[float]] = field(default_factory=dict)
    references: dict[str, list[float]] = field(default_factory=dict)
    # array -> column names
    columns: dict[str, list[str]] = field(default_factory=dict)
    source_units: SourceUnits = field(default_factory=SourceUnits)
    force_reference: ForceReference = field(default_factory=ForceReference)
    solver_coefficients: dict[str, float] = field(default_factory=dict)
    # (3, 3) over rho U^2, from the true fields: pressure force, friction force, moment about the origin
    loads: list[list[float]] = field(default_factory=list)
    geometry_patches: list[str] = field(default_factory=list)
    surface_patches: list[str] = field(default_factory=list)
    # the stored normals times this point out of the body; 0 if each row has its sign in `surface_normal_signs`
    normal_sign: int = 1
    geometry: GeometrySummary = field(default_factory=GeometrySummary)
    # array -> moments of all its rows
    moments: dict[str, Moments] = field(default_factory=dict)
    provenance: Provenance = field(default_factory=Provenance)
    warnings: list[str] = field(default_factory=list)


@dataclass
class Case:
    """Arrays have PhysicsNeMo's names. Each is in memory or on disk, and gives a NumPy array when sliced."""

    name: str
    origin: str
    arrays: dict[str, Any]
    info: CaseInfo
    fingerprint: str = ""  # empty while the case is in memory alone
    is_solved: bool = True  # false for a shape to predict on

    @property
    def is_remote(self) -> bool:
        return "://" in self.origin and bool(self.fingerprint)

    @property
    def span_axis(self) -> int | None:
        """The axis across the plane of a 2-D case. None in three dimensions."""
        return self.info.geometry.get("span_axis")

    def rows(self, part: str) -> int:
        """0 if the part is absent."""
        return len(self.arrays.get(f"{part}_mesh_centers", ()))

    def triangles(self) -> tuple[np.ndarray, np.ndarray]:
        """Vertices (V, 3) and faces (F, 3)."""
        return self.arrays["stl_coordinates"][:], self.arrays["stl_faces"][:].reshape(-1, 3)

    def mesh(self) -> tuple[np.ndarray, np.ndarray]:
        """The triangles; or for a 2-D case, the points (V, 3) and the segments (F, 2) of its outline."""
        return self.triangles() if self.span_axis is None else outline_of_prism(*self.triangles(), self.span_axis)

    def outward_normals(self, rows: slice = slice(None)) -> np.ndarray:
        """(S, 3)."""
        signs = self.info.normal_sign or self.arrays["surface_normal_signs"][rows][:, None]
        return self.arrays["surface_normals"][rows] * signs


def condition_column(conditions: dict[str, list[float]]) -> np.ndarray:
    """(G, 1) float32."""
    return np.array([value for values in conditions.values() for value in values], np.float32).reshape(-1, 1)


def natural_key(name: str) -> tuple[list[Any], str]:
    """Sorts run_2 before run_10."""
    words: list[Any] = re.split(r"([0-9]+)", name)
    words[1::2] = map(int, words[1::2])
    return words, name
