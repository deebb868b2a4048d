"""The one description of a field. Readers, the loss, the mirror, the scores and the export all loop over these."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

# What a field is divided by: rho U^2 after its gauge is taken off, rho U^2 with the shear's sign, U, U L, or nothing.
Scale = Literal["pressure", "shear", "velocity", "viscosity", "none"]


@dataclass(frozen=True)
class Field:
    """A scalar or a vector that is learnt, on the surface or in the volume."""

    name: str  # in scores
    part: str
    columns: tuple[str, ...]  # one for a scalar, three for a vector
    scale: Scale = "none"
    raw_key: str | None = None  # the key under `raw` that names it in the source; None if that is `source_name`
    source_name: str = ""
    weight: float = 3.0  # in the loss, shared among its columns
    first: int = 0  # the place of its first column in `surface_fields` or `volume_fields`

    @property
    def is_vector(self) -> bool:
        return len(self.columns) == 3

    @property
    def places(self) -> slice:
        """Its columns in `surface_fields` or `volume_fields`."""
        return slice(self.first, self.first + len(self.columns))


STANDARD_FIELDS = (
    Field("surface_pressure", "surface", ("p",), "pressure", "pressure"),
    Field("wall_shear", "surface", ("tau_x", "tau_y", "tau_z"), "shear", "wall_shear"),
    Field("velocity", "volume", ("u", "v", "w"), "velocity", "velocity"),
    Field("volume_pressure", "volume", ("p",), "pressure", "volume_pressure"),
    Field("turbulent_viscosity", "volume", ("nut",), "viscosity", "turbulent_viscosity", weight=0.5),
)


def standard_fields(part: str) -> list[Field]:
    """In the order of their columns."""
    return [field for field in STANDARD_FIELDS if field.part == part]


def extra_columns(name: str, width: int) -> tuple[str, ...]:
    """The names that the store gives to the columns of a further field."""
    return (name,) if width == 1 else tuple(f"{name}_{component}" for component in range(width))


def fields_of(part: str, columns: Sequence[str], extras: Iterable[Field] = ()) -> list[Field]:
    """The fields that make up `columns`, each with its place.

    The standard fields come first, and `extras` last. A column between them, as curated files may have, is a scalar.
    """
    extras = list(extras)
    own_count = len(columns) - sum(len(field.columns) for field in extras)
    found: list[Field] = []

    def place() -> int:
        return found[-1].places.stop if found else 0

    for field in standard_fields(part):
        if tuple(columns[place() : own_count][: len(field.columns)]) == field.columns:
            found.append(replace(field, first=place()))
    for name in columns[place() : own_count]:
        found.append(Field(f"{part}_{name}", part, (name,), source_name=name, weight=1.0, first=place()))
    for field in extras:
        found.append(replace(field, first=place()))
    return found


def source_names(field: Field, source_units: Mapping[str, object]) -> list[str]:
    """What the source calls the field: one array, or one for each of a vector's components."""
    names = source_units[field.raw_key] if field.raw_key else field.source_name
    return list(names) if isinstance(names, list | tuple) else [str(names)]
