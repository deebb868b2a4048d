"""The findings that refuse a case or a shape unless the user vouches for them, in `raw.accept` or `data.accept`."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, NamedTuple

import pydantic

from domino_pipe.errors import DataError

# docs/checks.md says what each one means.
FindingName = Literal[
    "cells_inside",
    "detached_half",
    "doubled_surface",
    "far_pressure",
    "far_speed",
    "flow_direction",
    "inward_normals",
    "mirrored_fields",
    "misplaced_shape",
    "missing_chunks",
    "mixed_units",
    "narrow_gap",
    "negative_drag",
    "open_surface",
    "other_geometry",
    "partial_surface",
    "peak_pressure",
    "reference_area",
    "reversed_shear",
    "speed_unit",
    "tunnel_patches",
    "undeclared_half",
    "undeclared_scaling",
]


class Finding(NamedTuple):
    """Something that is unusual about a case, or, if `is_refused`, surely wrong."""

    text: str
    is_refused: bool = False
    name: FindingName | None = None  # by which the user can vouch for it
    size: float = 0.0  # among findings of one kind, the largest is the worst


def refusal(name: FindingName, text: str, size: float = 0.0, is_sure: bool = True) -> Finding:
    """A finding that refuses the case. If sound data could give it too (not `is_sure`), it is only a warning."""
    return Finding(text, bool(is_sure), name if is_sure else None, float(size))


def _listed(names: Any) -> Any:
    return () if names is None else (names,) if isinstance(names, str) else names


Accepted = Annotated[tuple[FindingName, ...], pydantic.BeforeValidator(_listed)]


def how_to_accept(name: FindingName, section: str = "raw") -> str:
    """The last sentence of a refusal."""
    return f"If it is meant to be so, set {section}.accept=[{name}]."


def refuse_unless_accepted(name: FindingName, accepted: Collection[str], text: str, section: str = "raw") -> None:
    if name not in accepted:
        raise DataError(f"{text} {how_to_accept(name, section)}")
