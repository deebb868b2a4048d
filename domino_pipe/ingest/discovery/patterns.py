"""File patterns: they ignore letter case and hidden files, and may hold `{case}` and `{n}`."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from domino_pipe.cases.case import natural_key
from domino_pipe.config.schema import as_tuple

SEGMENT = re.compile(r"(.*)\.([0-9]+)\.part", re.IGNORECASE)
PLACEHOLDER = re.compile(r"\{case\}|\{n\}")
PACKED = re.compile(r"(\.tar)?\.(gz|bz2|xz|zst|zip|tgz|7z|tar)$", re.IGNORECASE)
GZIPPED = re.compile(r"(?<!\.tar)\.gz$", re.IGNORECASE)
_TIME = re.compile(r"()([0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]+)?)()")
_NUMBERED_EXPORT = re.compile(r"(.*_)([0-9]+)(\.[a-z]+|)")
_SU2_STEP = re.compile(r"((?:surface_)?flow_)([0-9]{5,})(\.\w+)")
_FORCE_HISTORY = re.compile(r"(coefficient|forceCoeffs|forces?|moment)\.dat")


def joined_name(name: str) -> str:
    segment = SEGMENT.fullmatch(name)
    return segment[1] if segment else name


def joined_suffix(path: Path) -> str:
    return Path(joined_name(path.name)).suffix.lower()


def format_suffix(path: Path) -> str:
    """The file's suffix once its segments are joined, or once it is unpacked."""
    return Path(GZIPPED.sub("", joined_name(path.name))).suffix.lower()


def last_number(name: str) -> str | None:
    found = re.search(r"[0-9]+$", name)
    return found[0] if found else None


class FileFinder:
    """Matches patterns, and lists each folder once: many cases look in the same folders.

    Attributes:
        unreadable: The folders that could not be listed, with the cause.
    """

    def __init__(self) -> None:
        self.unreadable: dict[Path, str] = {}
        self._entries: dict[Path, list[str]] = {}
        self._candidates: dict[tuple[Path, str], dict[int | None, list[str]]] = {}

    def entries(self, folder: Path) -> list[str]:
        """The names in a folder, less the hidden ones. Anything but a readable folder has none."""
        if folder not in self._entries:
            self._entries[folder] = []
            try:
                self._entries[folder] = [name for name in os.listdir(folder) if name[0] != "."]  # noqa: PTH208
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError as error:
                self.unreadable[folder] = error.strerror or str(error)
        return self._entries[folder]

    def find(self, folder: Path, pattern: str, name: str = "*") -> list[Path]:
        """What one pattern finds, in natural order. `{case}` stands for `name`, and `{n}` for the number ending it."""
        found = [folder]
        for step in Path(pattern).parts:
            if step in ("/", ".."):
                found = [parent / step for parent in found]
            else:
                found = [parent / entry for parent in found for entry in self._step(parent, step, name)]
        return sorted(found, key=lambda path: natural_key(str(path)))

    def first(self, folder: Path, patterns: str | Sequence[str] | None, name: str = "*") -> list[Path]:
        """What the first pattern that matches anything finds."""
        matches = (self.find(folder, pattern, name) for pattern in as_tuple(patterns))
        return next(filter(None, matches), [])

    def _step(self, folder: Path, step: str, name: str) -> list[str]:
        candidates, number = self._by_number(folder, step), last_number(name)
        if not PLACEHOLDER.search(step):
            return candidates.get(None, [])
        filled = step.replace("{case}", name.replace("[", "[[]")).replace("{n}", number or "*").lower()
        entries = candidates.get(int(number) if number else None, [])  # so that run_1* does not find run_10
        if not re.search(r"[*?\[]", filled):  # compiling a pattern for each case would cost more than all the rest
            return [entry for entry in entries if joined_name(entry).lower() == filled]
        return [entry for entry in entries if fnmatch.fnmatchcase(joined_name(entry).lower(), filled)]

    def _by_number(self, folder: Path, step: str) -> dict[int | None, list[str]]:
        """The entries that fit a step for any case: all under None, and each under the numbers in its name."""
        if (folder, step) not in self._candidates:
            general = PLACEHOLDER.sub("*", step).lower()
            index: dict[int | None, list[str]] = defaultdict(list)
            for entry in self.entries(folder):
                whole = joined_name(entry).lower()
                if fnmatch.fnmatchcase(whole, general):
                    for number in {None, *map(int, re.findall(r"[0-9]+", whole))}:
                        index[number].append(entry)
            self._candidates[folder, step] = index
        return self._candidates[folder, step]


def solver_times(path: Path, folder: Path) -> dict[int, re.Match[str]]:
    """The steps of a path in a case's folder that a solver named after a time, by their place in `path.parts`.

    Each match has three groups: the text before the time, the time, and the text after it. Elsewhere a number may as
    well be a speed or a variant, so only these layouts have times:

    - `postProcessing/NAME/TIME/`, and `TIME/coefficient.dat` anywhere, as OpenFOAM's function objects write them;
    - `VTK/NAME_STEP` and `VTK/PATCH/PATCH_STEP.vtk`, as `foamToVTK` does;
    - `flow_STEP.vtu` and `surface_flow_STEP.vtu`, as SU2 does.
    """
    steps, times = (*path.parent.parts, joined_name(path.name)), {}
    first = len(folder.parts) if path.is_relative_to(folder) else 0
    for place in range(first, len(steps)):
        step, above, below = steps[place], (folder.name, *steps[first:place]), "/".join(steps[place + 1 :])
        if "postProcessing" in above[:-1] or _FORCE_HISTORY.fullmatch(below):
            time = _TIME.fullmatch(step)
        elif above[-1] == "VTK" or (above[-2:-1] == ("VTK",) and step.startswith(f"{above[-1]}_")):
            time = _NUMBERED_EXPORT.fullmatch(step)
        else:
            time = _SU2_STEP.fullmatch(step)
        if time:
            times[place] = time
    return times


def at_latest_time(paths: list[Path], folder: Path) -> list[Path]:
    """Of paths in a case's folder that differ only in a solver's time, the latest. Otherwise all of them."""
    if len(paths) < 2 or len({len(path.parts) for path in paths}) != 1:
        return paths
    steps = zip(*((*path.parent.parts, joined_name(path.name)) for path in paths), strict=True)
    varying = [place for place, names in enumerate(steps) if len(set(names)) > 1]
    if len(varying) != 1:
        return paths
    times = [time for path in paths if (time := solver_times(path, folder).get(varying[0]))]
    if len(times) < len(paths) or len({(time[1], time[3]) for time in times}) > 1:
        return paths
    latest = max(float(time[2]) for time in times)
    return [path for path, time in zip(paths, times, strict=True) if float(time[2]) == latest]
