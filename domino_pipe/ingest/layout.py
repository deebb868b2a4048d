"""Finds each case's files in a folder of raw data."""

import fnmatch
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from domino_pipe.cases.case import natural_key
from domino_pipe.config.schema import Config, as_tuple
from domino_pipe.errors import DataError, listing
from domino_pipe.ingest.formats.openfoam import is_openfoam_case

ROLES = ("geometry", "surface", "shear_file", "volume")
NOT_CASES = {"slices", "images", "splits", "__MACOSX", "__pycache__"}
_PIECE = re.compile(r"(.*)\.([0-9]+)\.part", re.IGNORECASE)


@dataclass
class RawCase:
    """`matches` holds whatever each role's pattern found; `files` then insists on one."""

    name: str
    folder: Path
    matches: dict[str, list[Path]] = field(default_factory=dict)
    shared_tables: list[Path] = field(default_factory=list)

    def files(self, role: str) -> list[Path]:
        """The role's one file, or its byte pieces in order; empty if the case has none."""
        found = self.matches.get(role, [])
        wholes = [path for path in found if not _PIECE.fullmatch(path.name)]
        names = {joined_name(path.name) for path in found}
        if len(names) > 1 or len(wholes) > 1:
            raise DataError(
                f"{self.folder}: raw.{role} is ambiguous for '{self.name}': "
                f"it matches {listing(path.name for path in found)}. "
                "Narrow the pattern, or remove all but one."
            )
        if wholes or not found:
            return wholes
        numbers = [int(path.suffixes[-2][1:]) for path in found]
        if numbers != list(range(len(numbers))):
            missing = min(set(range(max(numbers) + 2)) - set(numbers))
            raise DataError(f"{found[0].with_name(names.pop())}.{missing:02}.part: this part is missing. Download it.")
        return found

    def all_files(self) -> list[Path]:
        return sorted({path for paths in self.matches.values() for path in paths if path.is_file()})


def joined_name(name: str) -> str:
    piece = _PIECE.fullmatch(name)
    return piece[1] if piece else name


def joined_suffix(path: Path) -> str:
    return Path(joined_name(path.name)).suffix.lower()


def matching(folder: Path, patterns: Any, name: str = "*") -> list[Path]:
    """What the first fruitful pattern finds, ignoring letter case and hidden files.

    `{case}` stands for the case's name, and `{n}` for the number that ends it.
    """
    number = re.search(r"[0-9]+$", name)
    for pattern in as_tuple(patterns):
        filled = pattern.replace("{case}", name.replace("[", "[[]")).replace("{n}", number[0] if number else "*")
        found = [folder]
        for step in Path(filled).parts:
            if step in ("/", ".."):
                found = [parent / step for parent in found]
                continue
            found = [
                parent / entry
                for parent in found
                if parent.is_dir()
                for entry in os.listdir(parent)  # noqa: PTH208
                if not entry.startswith(".") and fnmatch.fnmatchcase(joined_name(entry).lower(), step.lower())
            ]
        if found:
            return sorted(found, key=lambda path: natural_key(str(path)))
    return []


def find_raw_cases(root: Path, config: Config) -> list[RawCase]:
    """In natural order of their names."""
    if not root.is_dir():
        raise DataError(f"{root}: there is no such folder. Give the folder that holds the raw cases.")
    cases = _cases_by_file_name(root, config) if config.raw.folders is None else _cases_by_folder(root, config)
    if not cases:
        patterns = listing(
            f"raw.{role}={'|'.join(as_tuple(getattr(config.raw, role)))}" for role in ("geometry", "surface", "volume")
        )
        raise DataError(
            f"{root}: no cases were found by {patterns}. Run `domino-pipe inspect {root}` for a starter config."
        )
    names = [case.name for case in cases]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise DataError(f"{root}: several folders are named '{twice}'. Rename them, or narrow raw.folders.")
    return sorted(cases, key=lambda case: natural_key(case.name))


def _cases_by_folder(root: Path, config: Config) -> list[RawCase]:
    def case_in(folder: Path) -> RawCase | None:
        name = (folder.resolve() if folder == root else folder).name.removeprefix(config.raw.name_prefix)
        matches = {role: matching(folder, getattr(config.raw, role), name) for role in ROLES}
        if is_openfoam_case(folder):
            matches |= {
                role: [folder] for role in ("surface", "volume") if getattr(config.raw, role) and not matches[role]
            }
        if not any(matches.values()):
            return None
        shared = []
        for role, patterns in (("tables", config.raw.tables), ("forces", config.forces.table)):
            matches[role] = []
            for pattern in as_tuple(patterns):
                own = matching(folder, pattern, name)
                matches[role] += own or matching(root, pattern, name)
                shared += [
                    path for path in matches[role] if path not in own or path.parent.resolve() != folder.resolve()
                ]
        return RawCase(
            name, folder, matches, [path for path in shared if folder.resolve() not in path.resolve().parents]
        )

    folders = [] if is_openfoam_case(root) else matching(root, config.raw.folders)
    cases = [case_in(folder) for folder in folders if folder.is_dir() and folder.name not in NOT_CASES]
    return [case for case in (cases if any(cases) else [case_in(root)]) if case is not None]


def _cases_by_file_name(root: Path, config: Config) -> list[RawCase]:
    """For data with one folder tree per quantity: `{case}` in a file's name says whose it is."""
    cases: dict[str, RawCase] = {}
    tables = {
        role: [path for pattern in as_tuple(patterns) for path in matching(root, pattern)]
        for role, patterns in (("tables", config.raw.tables), ("forces", config.forces.table))
    }
    for role in ROLES:
        for pattern in as_tuple(getattr(config.raw, role)):
            before, _, after = Path(pattern).name.partition("{case}")
            if not after or "*" in before + after:
                raise DataError(
                    f"raw.{role}: with raw.folders null, '{pattern}' must end in a name like {{case}}.vtk. Correct it."
                )
            for path in matching(root, pattern):
                name = joined_name(path.name)[len(before) : -len(after)].removeprefix(config.raw.name_prefix)
                case = cases.setdefault(name, RawCase(name, root, dict(tables), tables["tables"] + tables["forces"]))
                case.matches.setdefault(role, []).append(path)
    # A geometry alone is no case here: such trees often hold more shapes than solutions.
    return [case for case in cases.values() if "surface" in case.matches or "volume" in case.matches]
