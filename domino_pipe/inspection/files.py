"""Chooses the files that a starter config names, and drafts patterns that are tried on every case."""

import contextlib
import itertools
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from domino_pipe.cases.case import PARTS, natural_key
from domino_pipe.config.schema import RawConfig, as_tuple
from domino_pipe.errors import DataError, listing
from domino_pipe.ingest.discovery.layout import NOT_CASES, segments_of
from domino_pipe.ingest.discovery.left_out import name_form
from domino_pipe.ingest.discovery.patterns import (
    FileFinder,
    at_latest_time,
    format_suffix,
    joined_name,
    last_number,
    solver_times,
)
from domino_pipe.ingest.formats.openfoam import is_openfoam_case, latest_solution
from domino_pipe.ingest.formats.registry import OPENFOAM, READERS, folder_format, may_hold, read_contents, suffixes_for
from domino_pipe.ingest.patches import NOT_THE_BODY
from domino_pipe.ingest.source import Contents
from domino_pipe.inspection.draft import Draft
from domino_pipe.inspection.field_names import find_field

_OUTPUT_FOLDERS = ("VTK", "postProcessing", "EnSight")  # of one OpenFOAM case
_BEST = 3  # the merit of a file that ends the search for its part
_MOST_FOLDERS, _MOST_FILES = 8, 12  # that are looked into for the parts


class Held(NamedTuple):
    """The file that holds a part, in the first case that has one."""

    path: Path
    contents: Contents
    folder: Path  # the case's


class Cases:
    """The folders of the cases, and what a pattern finds in each."""

    def __init__(self, folders: list[Path]) -> None:
        self.folders, self._finder = folders, FileFinder()

    @classmethod
    def under(cls, root: Path, pattern: str) -> "Cases":
        entries = [] if is_openfoam_case(root) else FileFinder().find(root, pattern)
        folders = [entry for entry in entries if entry.name not in NOT_CASES and _may_be_solved(entry)]
        are_outputs = folders and all(folder.name in _OUTPUT_FOLDERS for folder in folders)
        if are_outputs or (len(folders) < 2 and (is_openfoam_case(root) or _solutions(root, depth=1))):
            return cls([root])
        if not folders:
            names = [os.path.relpath(path, root) for path in itertools.islice(_walk(root, 4), 1000)]
            raise DataError(
                f"{root}: it holds no cases: no folder with an OpenFOAM solution, or with files of the types "
                f"{listing(suffixes_for(*PARTS), 40)}. It has: {listing(names) or 'no files'}. Give the folder of runs."
            )
        return cls(folders)

    def spread_from(self, first: Path) -> list[Path]:
        """The folders in which to look for a file: this one, the earliest, and a few more up to the last."""
        later = self.folders[:: len(self.folders) // _MOST_FOLDERS + 1]
        return list(dict.fromkeys([first, *self.folders[:_MOST_FOLDERS], *later, self.folders[-1]]))

    def matches(self, pattern: str, folder: Path) -> list[Path]:
        """One path for each file that `prepare` would have to choose from."""
        found = at_latest_time(self._finder.find(folder, pattern, folder.resolve().name), folder)
        return list({path.with_name(joined_name(path.name)): path for path in reversed(found)}.values())

    def pattern_for(self, path: Path, folder: Path) -> str:
        """The narrowest pattern that finds this file, and one like it in as many cases as any pattern can."""
        narrowest, *wider = _patterns(path, folder)
        best, most = narrowest, -1
        for pattern in (narrowest, *wider):
            found = [self.matches(pattern, case) for case in self.folders]
            is_stray = any(NOT_THE_BODY.search(own.name) for paths in found for own in paths)
            count = sum(map(bool, found))
            if count > most and (pattern == narrowest or not (is_stray or max(map(len, found)) > 1)):
                best, most = pattern, count
            if most == len(self.folders):
                break
        return best

    def misses(self, pattern: str, takes_openfoam: bool = False) -> str:
        """A sentence on the cases in which the pattern finds no file or several, if there are any."""
        counts = {folder: len(self.matches(pattern, folder)) for folder in self.folders}
        lacking = [own.name for own in counts if not counts[own] and not (takes_openfoam and is_openfoam_case(own))]
        torn = [folder.name for folder, count in counts.items() if count > 1]
        return (f" It matches no file in {listing(lacking, 20)}." if lacking else "") + (
            f" It matches several files in {listing(torn, 20)}." if torn else ""
        )


def files_in(folder: Path, is_wanted: Callable[[Path], bool], depth: int = 4) -> list[Path]:
    """The likeliest first: near the top, and not named like a part of the tunnel or a cut through the flow."""

    def rank(path: Path) -> tuple[bool, int, int, int, str]:
        order, suffix = list(READERS), format_suffix(path)
        place = order.index(suffix) if suffix in order else len(order)
        return _is_aside(path, folder), len(path.parts), place, len(path.name), str(path)

    return sorted(filter(is_wanted, _walk(folder, depth)), key=rank)


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        steps = len(Path(parent).relative_to(folder).parts)
        wanted = [name for name in folders if name not in NOT_CASES and not name.startswith((".", "processor"))]
        meshes = [name for name in wanted if folder_format(Path(parent, name)) not in (None, OPENFOAM)]
        folders[:] = [name for name in wanted if name not in meshes] if steps + 1 < depth else []
        yield from (Path(parent, name) for name in names + meshes if name[0] != ".")


def _is_aside(path: Path, folder: Path) -> bool:
    return bool(NOT_THE_BODY.search(str(path.relative_to(folder)).replace(folder.resolve().name, "")))


def _may_be_solved(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return is_openfoam_case(folder) or any(may_hold(path, *PARTS) for path in _walk(folder, 4))
    return False


def _solutions(folder: Path, depth: int = 4) -> list[Path]:
    return files_in(folder, lambda path: may_hold(path, *PARTS), depth)


def _patterns(path: Path, folder: Path) -> list[str]:
    """For the file's path in its case, from narrow to wide. Times and folders named by a number are left open."""
    times, steps = solver_times(path, folder), []
    for place in range(len(folder.parts), len(path.parts)):
        step = joined_name(path.parts[place])
        if place in times:
            step = f"{times[place][1]}*{times[place][3]}"
        steps.append("*" if re.fullmatch(r"[0-9.]+", step) else step.replace("[", "[[]"))
    literal, case = "/".join(steps), folder.resolve().name
    named = re.sub(rf"(?<![^\W_]){re.escape(case)}(?![^\W_])", "{case}", literal)
    named = re.sub(rf"(?<![0-9]){last_number(case)}(?![0-9])", "{n}", named) if last_number(case) else named
    name = joined_name(path.name)
    suffix = name[name.lower().rfind(format_suffix(path)) :]
    stem = named.removesuffix(suffix)
    any_number = re.sub(r"\*+", "*", re.sub(r"[0-9]+|\{n\}", "*", stem)) + suffix
    any_name = f"{stem[: stem.rfind('/') + 1]}*{suffix}"
    return list(dict.fromkeys([named, literal, any_number, any_name]))


def _time_of(path: Path, folder: Path) -> float:
    """Of an output. A file that states none is the user's own export, or in an OpenFOAM case, some tool's leftover."""
    if path == folder:
        with contextlib.suppress(DataError):
            return float(latest_solution(folder).name)
        return math.inf  # it is tried first, so that the draft says why it was passed over
    times = solver_times(path, folder)
    if not times:
        return -1.0 if is_openfoam_case(folder) or "VTK" in path.relative_to(folder).parts else math.inf
    place, time = times.popitem()
    index = Path(*path.parts[:place], f"{time[1]}{time[2]}.vtm")
    # foamToVTK names its files by the step, and notes the time in that index.
    stated = number_in_header(index, rb"time='") if index.is_file() else None
    return float(time[2]) if stated is None else stated


def number_in_header(path: Path, label: bytes) -> float | None:
    """The number that follows the pattern `label` near the start of a file, if there is one."""
    with path.open("rb") as file:
        found = re.search(label + rb"([0-9]+\.?[0-9]*(e[-+]?[0-9]+)?)", file.read(1 << 12))
    return float(found[1]) if found else None


def _form(path: Path) -> tuple[Path, str]:
    """What the files of a series have in common."""
    return path.parent, name_form(joined_name(path.name))


def _candidates(folder: Path) -> list[Path]:
    """The solver's outputs of every kind, the latest first. Of files that differ only in a number, the highest."""
    series = defaultdict(list)
    for path in _solutions(folder):
        series[_form(path)].append(path)
    paths = [folder] if is_openfoam_case(folder) else []
    paths += [max(own, key=lambda path: natural_key(joined_name(path.name))) for own in series.values()]
    return sorted(paths, key=lambda path: (_is_aside(path, folder), -_time_of(path, folder)))


def contents_of(path: Path, is_planar: bool = False) -> Contents:
    return read_contents(*segments_of(path.with_name(joined_name(path.name))), is_planar=is_planar)


def guess_meshes(draft: Draft, cases: Cases) -> dict[str, Held]:
    """For each part, the latest file that holds it with a pressure, or else the first with any array."""
    held: dict[str, Held] = {}
    merits, faults, planes = dict.fromkeys(PARTS, 0.0), [], []
    for folder, path, parts in _files_to_try(draft, cases):
        wanted = [part for part in parts if merits[part] < _BEST]
        if not wanted:
            continue
        try:
            contents = contents_of(path)
        except DataError as error:
            faults.append(error)
            continue
        if "volume" in wanted and contents.is_flat and contents.dimensions == {2}:
            planes.append((path, folder))
        for part in wanted:
            merit = _merit(part, contents, path.relative_to(folder))
            if merit > merits[part]:
                merits[part], held[part] = merit, Held(path, contents, folder)
    if not held:
        raise faults[0] if faults else DataError(f"{cases.folders[0]}: its meshes hold no fields. Export the solution.")
    if planes and "volume" not in held and 1 in held["surface"].contents.dimensions:  # the flow around a 2-D wall
        path, folder = planes[0]
        held["volume"] = Held(path, contents_of(path, is_planar=True), folder)
    draft.notes += [f"Passed over: {error}" for error in faults[:3]]
    for part in PARTS:
        if part in held:
            _name_file(draft, cases, part, held[part].path, held[part].folder)
        else:
            draft.guess(f"raw.{part}", None, f"no file holds {part} cells with fields.")
    return {part: held[part] for part in PARTS if part in held}


def _files_to_try(draft: Draft, cases: Cases) -> Iterator[tuple[Path, Path, Sequence[str]]]:
    """A case's folder, a file in it, and the parts that it may serve for. The user's own patterns come first."""
    folders, open_parts = cases.folders[:_MOST_FOLDERS], list(PARTS)
    for part in PARTS:
        if draft.is_given(f"raw.{part}"):
            patterns = as_tuple(draft.values[f"raw.{part}"])
            found = [(own, path) for own in folders for text in patterns for path in cases.matches(text, own)]
            yield from ((folder, path, [part]) for folder, path in found)
            if found or not patterns:
                open_parts.remove(part)
    for folder in folders:
        yield from ((folder, path, open_parts) for path in _candidates(folder)[:_MOST_FILES])


def _merit(part: str, contents: Contents, path: Path) -> float:
    """0 if it lacks the part. OpenFOAM samples cuts through the flow as it does walls, but only walls have shear.

    Lines in a plane may be a 2-D wall, and polygons in a plane are more likely its flow than a plate.
    """
    widths = contents.arrays.get(part, {})
    if part == "surface" and contents.dimensions in ({0}, {1}, {0, 1}) and not contents.is_flat:
        return 0
    if not (find_field(widths, "pressure") or find_field(widths, "cp")):
        return int(bool(widths))
    if part == "surface" and contents.is_flat:
        return 1.8 if 1 in contents.dimensions else 1.5
    may_be_a_cut = part == "surface" and "postProcessing" in path.parts and not find_field(widths, "shear")
    return _BEST - may_be_a_cut


def _name_file(draft: Draft, cases: Cases, part: str, path: Path, folder: Path) -> None:
    key = f"raw.{part}"
    if path == folder:
        said = (
            f"OpenFOAM's own files serve, at each case's latest time: {latest_solution(folder).name} in {folder.name}."
        )
        others = [own.name for own in cases.folders if not is_openfoam_case(own)]
        if others:
            draft.ask(key, ".", f"{said} These are no OpenFOAM cases, and are left out: {listing(others, 20)}.")
        elif any(cases.matches(getattr(RawConfig, part), own) for own in cases.folders):
            draft.guess(key, ".", said)
        elif not draft.is_given(key):
            draft.notes.append(f"The {part} needs no pattern: {said}")
        return
    pattern = cases.pattern_for(path, folder)
    said = f"{path.relative_to(folder)} holds {part} cells."
    if solver_times(path, folder):
        said += f" It is the latest output of {folder.name}, and each case's latest is read."
    alike = [own for own in _solutions(folder) if _form(own) == _form(path)] + cases.matches(pattern, folder)
    rivals = {os.path.relpath(own.with_name(joined_name(own.name)), folder) for own in alike}
    caveat = cases.misses(pattern, takes_openfoam=True)
    if len(rivals) > 1 and not solver_times(path, folder):
        caveat += f" Choose among {listing(sorted(rivals, key=natural_key), 20)}: their numbers may not be times."
    (draft.ask if caveat else draft.guess)(key, pattern, said + caveat)


def shape_patterns(cases: Cases, folder: Path) -> list[str]:
    """Of the files that may be the geometry, the likeliest first."""
    if is_openfoam_case(folder):  # its mesh tools leave OBJs about, so only snappyHexMesh's own input counts
        paths = [path for name in ("triSurface", "geometry") for path in folder.glob(f"constant/{name}/*")]
        shapes = [path for path in paths if may_hold(path, "geometry")]
        return [cases.pattern_for(shapes[0], folder)] if len(shapes) == 1 else []
    for own in cases.spread_from(folder):
        if paths := files_in(own, lambda path: may_hold(path, "geometry")):
            return list(dict.fromkeys(cases.pattern_for(path, own) for path in paths[:4]))
    return []
