"""Finds each case's files in a folder of raw data."""

import contextlib
import glob
import os
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from domino_pipe.cases.case import natural_key
from domino_pipe.config.schema import Config, RawConfig, as_tuple
from domino_pipe.errors import DataError, listing, log, warn
from domino_pipe.ingest.discovery import left_out
from domino_pipe.ingest.discovery.patterns import (
    PLACEHOLDER,
    SEGMENT,
    FileFinder,
    at_latest_time,
    joined_name,
    last_number,
)
from domino_pipe.ingest.formats.openfoam import is_openfoam_case

ROLES = ("geometry", "surface", "shear_file", "volume")
_KEYS_OF_A_ROLE = {
    "geometry": ("geometry_scale",),
    "surface": ("extra_surface_fields", "normals"),
    "shear_file": (),
    "volume": ("extra_volume_fields", "volume_share"),
}
NOT_CASES = {"slices", "images", "splits", "__MACOSX", "__pycache__"}
_COMPRESSED = "compressed, so no pattern matches. Unpack each, or end the pattern in .gz"


@dataclass
class RawCase:
    """A case's files.

    Attributes:
        name: The case's name.
        folder: Its own folder, or the top one if it has none.
        matches: Whatever each role's pattern found; `files` then insists on one. Also its "tables" and "forces".
        shared_tables: Those of its tables that serve other cases too.
        all_names: The names of all the cases that were found with it, in lower case.
        namesake: One of those whose name ends in the same number, so that the number names neither.
        joins_geometry: Whether its geometry is all the files that were found for it, by patterns joined with `+`.
    """

    name: str
    folder: Path
    matches: dict[str, list[Path]] = field(default_factory=dict)
    shared_tables: list[Path] = field(default_factory=list)
    all_names: frozenset[str] = field(default=frozenset(), repr=False)
    namesake: str | None = None
    joins_geometry: bool = False

    def files(self, role: str) -> list[Path]:
        """The role's one file, or its segments in order; empty if the case has none."""
        found = self.matches.get(role, [])
        if role == "geometry" and self.joins_geometry:
            return found
        if self.is_ambiguous(role):
            others = " Or join them, as in `body.stl+wheel*.stl`, or set it to null." if role == "geometry" else ""
            if len({path.parent for path in found}) > 1:
                others += " If each of those folders is a case, match them with raw.folders."
            raise DataError(
                f"{self.folder}: raw.{role} is ambiguous for '{self.name}': "
                f"it matches {listing(os.path.relpath(path, self.folder) for path in found)}. "
                f"Narrow the pattern.{others}"
            )
        return _whole_or_segments(found)

    @contextlib.contextmanager
    def faults_named(self) -> Iterator[None]:
        """Turns the system's errors while the case's files are read into a DataError."""
        try:
            yield
        except OSError as error:
            raise DataError(
                f"{error.filename or self.folder}: cannot be read ({error.strerror}). "
                "Check that it exists and is readable."
            ) from None
        except MemoryError:
            raise DataError(
                f"{self.folder}: memory ran out while reading it. Lower raw.workers, or set raw.volume=null."
            ) from None

    def is_ambiguous(self, role: str) -> bool:
        return len({(path.parent, joined_name(path.name)) for path in self.matches.get(role, [])}) > 1

    def all_files(self) -> list[Path]:
        return sorted({path for paths in self.matches.values() for path in paths if path.is_file()})


def find_raw_cases(root: Path, config: Config) -> list[RawCase]:
    """The cases under `root`, in natural order of their names. It warns of whatever it leaves out.

    Raises:
        DataError: There is no case, two have one name, or the config does not fit the folder's layout.
    """
    if not root.is_dir():
        raise DataError(f"{root}: there is no such folder. Give the folder that holds the raw cases.")
    search = _Search(root, config)
    cases = search.by_file_name() if config.raw.folders is None else search.by_folder()
    if not cases:
        patterns = listing(
            f"raw.{role}={'|'.join(as_tuple(getattr(config.raw, role)))}" for role in ("geometry", "surface", "volume")
        )
        raise DataError(
            f"{root}: no cases were found by {patterns}. {''.join(f'{line} ' for line in search.remarks())}"
            f"Run `domino-pipe inspect {root}` for a starter config."
        )
    name, count = Counter(case.name for case in cases).most_common(1)[0]
    if count > 1:
        raise DataError(f"{root}: several folders are named '{name}'. Rename them, or narrow raw.folders.")
    cases.sort(key=lambda case: natural_key(case.name))
    _mark_namesakes(cases)
    for case in cases:
        search.add_tables(case)
    for line in search.remarks():
        warn(f"{root}: {line}")
    _note_idle_settings(cases, config, search.matched_tables)
    return cases


class _Search:
    """One look through a raw folder. It gathers the names of what it passes over, by cause."""

    def __init__(self, root: Path, config: Config) -> None:
        self._root, self._config, self._raw = root, config, config.raw
        self._finder = FileFinder()
        self.matched_tables: set[str] = set()
        self._passed_over: dict[str, list[str]] = defaultdict(list)

    def remarks(self) -> list[str]:
        """One line for each cause."""
        for path, cause in self._finder.unreadable.items():
            self._pass_over(f"cannot be read ({cause})", path)
        return [f"left out {listing(dict.fromkeys(names))}: {cause}." for cause, names in self._passed_over.items()]

    def _pass_over(self, cause: str, *paths: Path) -> None:
        for path in paths:
            self._passed_over[cause].append(os.path.relpath(path, self._root))

    def by_folder(self) -> list[RawCase]:
        """A case is a folder in which a pattern matches. With no such folder, it may be the root itself."""
        entries = [] if is_openfoam_case(self._root) else self._finder.first(self._root, self._raw.folders)
        found = {entry: self._case_in(entry) for entry in entries if entry.name not in NOT_CASES}
        cases = list(filter(None, found.values())) or list(filter(None, [self._case_in(self._root)]))
        if len(cases) <= len(ROLES):
            self._check_for_a_file_per_case(cases)
        if not cases or cases[0].folder != self._root:
            names = {case.folder.name for case in cases}
            forms = set(map(left_out.name_form, names))
            for entry in (entry for entry, case in found.items() if case is None):
                if cause := left_out.why_left_out(entry, self._finder, names, forms):
                    self._pass_over(cause, entry)
        return cases

    def _case_in(self, folder: Path) -> RawCase | None:
        if not self._finder.entries(folder):
            return None
        name = (folder.resolve() if folder == self._root else folder).name.removeprefix(self._raw.name_prefix)
        patterns = {role: as_tuple(getattr(self._raw, role)) for role in ROLES}
        found = {role: self._finder.first(folder, patterns[role], name) for role in ROLES}
        joined = [] if found["geometry"] else self._joined_geometry(folder, name)
        found["geometry"] = joined or found["geometry"]
        try:
            is_openfoam = is_openfoam_case(folder)
        except OSError as error:
            self._finder.unreadable[folder] = error.strerror or str(error)
            return None
        for role in ("surface", "volume"):
            if patterns[role] and found[role] in ([], [folder]):  # the pattern "." asks for the solver's own files
                found[role] = [folder] if is_openfoam else []
        if not any(found.values()):
            return None
        for role in ROLES:
            if not found[role]:
                self._pass_over(_COMPRESSED, *left_out.packed_matches(folder, patterns[role], name, self._finder))
            shadowed = left_out.passed_over(folder, patterns[role], name, self._finder)
            self._pass_over(f"of the list in raw.{role}, only the first pattern that matches is read", *shadowed)
        matches = {role: at_latest_time(paths, folder) for role, paths in found.items()}
        matches["geometry"] = joined or matches["geometry"]
        return RawCase(name, folder, matches, joins_geometry=bool(joined))

    def _joined_geometry(self, folder: Path, name: str) -> list[Path]:
        """All that the terms of `a+b` match. A term that matches nothing stays, to be reported as a missing file."""
        for pattern in as_tuple(self._raw.geometry):
            terms = [term.strip() for term in pattern.split("+") if term.strip()] if "+" in pattern else []
            found = {term: self._finder.find(folder, term, name) for term in terms}
            if any(found.values()):
                return list(dict.fromkeys(path for term in terms for path in found[term] or [folder / term]))
        return []

    def _check_for_a_file_per_case(self, cases: list[RawCase]) -> None:
        """A folder for each kind of file looks like a few ambiguous cases, or like a single one."""
        keys = left_out.keys_for_a_file_per_case(self._root, self._raw)
        if not keys:
            return
        words = " ".join(shlex.quote(f"raw.{key}={value or 'null'}") for key, value in keys.items())
        message = f"{self._root}: it seems to hold a file for each case, not a folder. To read them all, set `{words}`."
        solved = [case for case in cases if case.matches["surface"] or case.matches["volume"]]
        if all(any(map(case.is_ambiguous, ROLES)) for case in solved):
            raise DataError(f"{message} If it is one case, the patterns are ambiguous: narrow them.")
        warn(message)

    def by_file_name(self) -> list[RawCase]:
        """For data with one folder tree per quantity: `{case}` in a file's name says whose it is."""
        cases: dict[str, RawCase] = {}
        for role in ROLES:
            for pattern in as_tuple(getattr(self._raw, role)):
                before, *rest = PLACEHOLDER.split(Path(pattern).name)
                if len(rest) != 1 or not rest[0] or "*" in before + rest[0]:
                    raise DataError(
                        f"raw.{role}: with raw.folders null, '{pattern}' must end in a name like {{case}}.vtk. "
                        "Correct it, or set it to null."
                    )
                for path in self._finder.find(self._root, pattern):
                    name = joined_name(path.name)[len(before) : -len(rest[0])].removeprefix(self._raw.name_prefix)
                    case = cases.setdefault(name, RawCase(name, self._root))
                    case.matches.setdefault(role, []).append(path)
                packed = left_out.packed_matches(self._root, (pattern,), "*", self._finder)
                self._pass_over(_COMPRESSED, *(path for path in packed if not path.with_suffix("").exists()))
        # Such trees often hold more shapes than solutions.
        unsolved = [name for name, case in cases.items() if not case.matches.keys() & {"surface", "volume"}]
        if unsolved:
            log.info(f"{self._root}: left out {listing(unsolved)}, which have neither a surface nor a volume.")
        return [case for case in cases.values() if case.matches.keys() & {"surface", "volume"}]

    def add_tables(self, case: RawCase) -> None:
        """Each pattern is tried in the case's own folder, then in the top one."""
        for role, patterns in (("tables", self._raw.tables), ("forces", self._config.forces.table)):
            case.matches[role] = []
            for pattern in as_tuple(patterns):
                own = [] if self._raw.folders is None else self._finder.find(case.folder, pattern, case.name)
                found = at_latest_time(own, case.folder) if ".." not in pattern else own
                found = found or self._in_top_folder(pattern, case)
                case.matches[role] += found
                self.matched_tables.update([pattern] if found else [])
                if not _names_one_case(pattern, case):
                    case.shared_tables += [path for path in found if not (own and _lies_in(path, case.folder))]

    def _in_top_folder(self, pattern: str, case: RawCase) -> list[Path]:
        names = dict.fromkeys([case.name, self._raw.name_prefix + case.name])
        return next(filter(None, (self._finder.find(self._root, pattern, name) for name in names)), [])


def _lies_in(path: Path, folder: Path) -> bool:
    """A link in the folder to a table elsewhere counts as the folder's own."""
    return ".." not in path.parts[len(folder.parts) :] and path.is_relative_to(folder)


def _names_one_case(pattern: str, case: RawCase) -> bool:
    has_one_number = left_out.name_form(case.name).count("#") == 1 and last_number(case.name) is not None
    return "{case}" in pattern or ("{n}" in pattern and has_one_number and case.namesake is None)


def _mark_namesakes(cases: list[RawCase]) -> None:
    """Gives each case the names of the others, so that a table's row for one is not taken for another's."""
    all_names = frozenset(case.name.casefold() for case in cases)
    first_with_number: dict[int, RawCase] = {}
    for case in cases:
        case.all_names = all_names
        number = last_number(case.name)
        first = case if number is None else first_with_number.setdefault(int(number), case)
        if first is not case:
            first.namesake, case.namesake = case.name, first.name


def _note_idle_settings(cases: list[RawCase], config: Config, matched_tables: set[str]) -> None:
    """Logs the settings that have no effect. It is no warning, since a preset names files that a download may lack."""
    raw, defaults = config.raw, RawConfig()
    for role, keys in _KEYS_OF_A_ROLE.items():
        if any(case.matches.get(role) for case in cases):
            continue
        if getattr(raw, role) and getattr(raw, role) != getattr(defaults, role):
            log.warning(f"raw.{role} ({listing(as_tuple(getattr(raw, role)))}) matches no file of any case.")
        for key in keys:
            if getattr(raw, key) != getattr(defaults, key):
                log.warning(f"raw.{key} has no effect on these cases: none has a {role} file.")
    for key, patterns in (("raw.tables", raw.tables), ("forces.table", config.forces.table)):
        idle = [pattern for pattern in as_tuple(patterns) if pattern not in matched_tables]
        if idle:
            log.warning(f"{key} ({listing(idle)}) matches no file of any case.")
    if raw.shear_file and not raw.wall_shear:
        log.warning("raw.shear_file has no effect: raw.wall_shear is null.")
    if raw.case_column is not None and not raw.tables and not config.forces.table:
        log.warning("raw.case_column has no effect: neither raw.tables nor forces.table is set.")
    columns = [column for condition in raw.full_conditions().values() for column in condition.columns()]
    columns += [size for size in (config.forces.area, config.forces.length) if isinstance(size, str)]
    if raw.tables and not columns:
        log.warning("raw.tables has no effect: no condition, area or length names a column.")


def segments_of(path: Path) -> list[Path]:
    """The file itself, or if it lies in segments, those in order."""
    found = [own for own in path.parent.glob(f"{glob.escape(path.name)}*") if joined_name(own.name) == path.name]
    return _whole_or_segments(sorted(found, key=lambda own: natural_key(own.name))) or [path]


def _whole_or_segments(found: list[Path]) -> list[Path]:
    segments = [path for path in found if SEGMENT.fullmatch(path.name)]
    wholes = [path for path in found if path not in segments]
    is_failed_download = bool(segments and wholes) and wholes[0].is_file() and wholes[0].stat().st_size == 0
    if not segments or (wholes and not is_failed_download):
        return wholes
    numbers = [int(path.suffixes[-2][1:]) for path in segments]
    if numbers != list(range(len(numbers))):
        missing = min(set(range(len(numbers) + 1)) - set(numbers))
        whole = segments[0].with_name(joined_name(segments[0].name))
        raise DataError(f"{whole}.{missing:02}.part: this segment is missing. Download it.")
    return segments
