"""The findings that refuse a case or a shape unless the user vouches for them, in `raw.accept` or `data.accept`."""

from collections.abc import Collection
from typing import Annotated, Any, Literal

import pydantic

from domino_pipe.errors import DataError

# docs/checks.md says what each one means.
FindingName = Literal[
    "detached_half",
    "misplaced_shape",
    "mirrored_fields",
    "open_surface",
]


def _listed(names: Any) -> Any:
    return () if names is None else (names,) if isinstance(names, str) else names


Accepted = Annotated[tuple[FindingName, ...], pydantic.BeforeValidator(_listed)]


def how_to_accept(name: FindingName, section: str = "raw") -> str:
    """The last sentence of a refusal."""
    return f"If it is meant to be so, set {section}.accept=[{name}]."


def refuse_unless_accepted(name: FindingName, accepted: Collection[str], text: str, section: str = "raw") -> None:
    if name not in accepted:
        raise DataError(f"{text} {how_to_accept(name, section)}")
