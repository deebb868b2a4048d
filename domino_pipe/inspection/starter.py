"""Drafts a config for unknown raw data: first its files, patches and tables, then what its numbers mean."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from domino_pipe.cases.case import PARTS
from domino_pipe.config.schema import RawConfig
from domino_pipe.config.syntax import parse_overrides
from domino_pipe.errors import DataError, listing
from domino_pipe.ingest.discovery.layout import RawCase, find_raw_cases
from domino_pipe.ingest.discovery.left_out import keys_for_a_file_per_case
from domino_pipe.ingest.formats.registry import formats, readers_for
from domino_pipe.inspection.columns import SPEED, guess_columns
from domino_pipe.inspection.draft import Draft
from domino_pipe.inspection.field_names import guess_surface_fields, guess_volume_fields
from domino_pipe.inspection.files import Cases, Held, contents_of, guess_meshes, shape_patterns
from domino_pipe.inspection.patches import guess_patches
from domino_pipe.inspection.physics import guess_physics


def starter_config(root: Path, overrides: Sequence[str]) -> Draft:
    """The overrides stand, and the rest is guessed around them. Raises DataError if there is no case to go by."""
    draft = Draft(parse_overrides(overrides))
    draft.ask(SPEED, 1.0, "the free-stream speed, as a number or a table's column. Nothing here gives it.")
    draft.ask("forces.area", None, "the reference area. With null, each body's own frontal area serves.")
    with readers_for(1), warnings.catch_warnings(action="ignore"):  # the survey will give them
        flat_keys = {} if (root / "system/controlDict").exists() else keys_for_a_file_per_case(root, _flat_kinds())
        if flat_keys and not draft.values.get("raw.folders"):
            cases, held = Cases([root]), _guess_flat_layout(draft, root, flat_keys)
            folder, shapes = root, list(filter(None, [flat_keys["geometry"]]))
        else:
            cases = Cases.under(root, draft.values.get("raw.folders") or "*")
            held = guess_meshes(draft, cases)
            folder = next(iter(held.values())).folder
            shapes = shape_patterns(cases, folder)
        planes = {}
        if "surface" in held:
            guess_surface_fields(draft, held["surface"].contents.arrays.get("surface", {}))
            planes = guess_patches(draft, held["surface"], _other_surfaces(draft, root, held["surface"].path))
        if "volume" in held:
            guess_volume_fields(draft, held["volume"].contents.arrays.get("volume", {}))
        angles = guess_columns(draft, root, cases, folder)
        guess_physics(draft, root, next(iter(held.values())).contents, shapes, planes, angles)
        _name_cases_that_lack_files(draft, root)
    return draft


def _flat_kinds() -> RawConfig:
    """The files to look for where all cases share folders, so that a case is one file of each kind."""
    flat = {f"*{suffix}": known.holds for suffix, known in formats().items() if known.may_be_flat}
    geometry, surface = (tuple(own for own in flat if role in flat[own]) for role in ("geometry", "surface"))
    return RawConfig(geometry=geometry, surface=surface)


def _guess_flat_layout(draft: Draft, root: Path, keys: dict[str, str | None]) -> dict[str, Held]:
    for key, value in keys.items():
        draft.guess(f"raw.{key}", value, "each kind of file lies in one folder for all cases.")
    cases, held = find_raw_cases(root, draft.config()), {}
    for part in PARTS:
        if path := next((case.matches[part][0] for case in cases if case.matches.get(part)), None):
            held[part] = Held(path, contents_of(path), root)
    if "volume" not in held and held["surface"].contents.arrays.get("volume"):
        held["volume"] = held["surface"]
        draft.guess("raw.volume", keys["surface"], f"{held['surface'].path.name} holds volume cells too.")
    return held


def _found_cases(draft: Draft, root: Path) -> list[RawCase]:
    try:
        return find_raw_cases(root, draft.config())
    except DataError:  # the survey will report it
        return []


def _other_surfaces(draft: Draft, root: Path, first: Path) -> list[Path]:
    return [path for case in _found_cases(draft, root) for path in case.matches.get("surface", [])[:1] if path != first]


def _name_cases_that_lack_files(draft: Draft, root: Path) -> None:
    """`guess_meshes` has named those that lack a part, unless all cases share their folders."""
    cases = _found_cases(draft, root)
    for role in ("geometry", *(PARTS if draft.config().raw.folders is None else ())):
        pattern, lacking = draft.values.get(f"raw.{role}"), [case.name for case in cases if not case.matches.get(role)]
        if pattern and lacking:
            draft.ask(f"raw.{role}", pattern, f"it matches no file of {listing(lacking, 20)}.")
