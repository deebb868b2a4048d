"""What a search for cases passed over, so that nothing that looks like a case is left out in silence."""

import itertools
import re
from pathlib import Path

from domino_pipe.cases.case import PARTS
from domino_pipe.config.schema import RawConfig, as_tuple
from domino_pipe.ingest.discovery.patterns import PACKED, FileFinder, joined_name, joined_suffix
from domino_pipe.ingest.formats.registry import may_hold


def name_form(name: str) -> str:
    """What `run_1` and `run_20` have in common."""
    return re.sub(r"[0-9]+", "#", name)


def why_left_out(path: Path, finder: FileFinder, case_names: set[str], case_forms: set[str]) -> str | None:
    """The cause and remedy, if this entry, in which no pattern matched, looks like a case."""
    entries = finder.entries(path)
    if path in finder.unreadable:
        return f"cannot be read ({finder.unreadable[path]})"
    if path.is_symlink() and not path.exists():
        return "a link that leads nowhere. Mend or remove it"
    if not path.is_dir():
        unpacked = PACKED.sub("", path.name)
        is_packed_case = unpacked != path.name and unpacked not in case_names and name_form(unpacked) in case_forms
        return "an archive. Unpack it" if is_packed_case else None
    if any(map(PACKED.search, entries)):
        return "it holds compressed files, and none that the patterns match. Unpack them, or end a pattern in .gz"
    if "system" in entries and "constant" in entries:
        return "an OpenFOAM case with no constant/polyMesh. Mesh it; regions are not supported, so export those"
    if _holds_meshes(path, finder):
        return "no pattern matches its meshes. Check raw.geometry, raw.surface and raw.volume"
    if any(_holds_meshes(path / entry, finder) for entry in entries[:50]):
        return "its meshes lie in folders further down. Put those in raw.folders or in the file patterns"
    if name_form(path.name) in case_forms:
        return "it is named like a case, but holds no file that the patterns match"
    return None


def _holds_meshes(folder: Path, finder: FileFinder) -> bool:
    return any(may_hold(folder / entry, "geometry", *PARTS) for entry in finder.entries(folder))


def packed_matches(folder: Path, patterns: tuple[str, ...], name: str, finder: FileFinder) -> list[Path]:
    """Compressed files that the patterns would match once unpacked."""
    found = finder.first(folder, [f"{pattern}.*" for pattern in patterns], name)
    return [path for path in found if PACKED.search(path.name)]


def passed_over(folder: Path, patterns: tuple[str, ...], name: str, finder: FileFinder) -> list[Path]:
    """Files that later patterns of a list name, unless those are plain fallbacks for the first that matched."""
    chosen: list[Path] = []
    others = []
    for pattern in patterns:
        found = finder.find(folder, pattern, name)
        if not chosen:
            chosen = found
        elif "*" not in pattern and "?" not in pattern:
            others += [path for path in found if path not in chosen]
        elif chosen[0] not in found:
            others += [path for path in found if joined_suffix(path) == joined_suffix(chosen[0])]
    return others


def keys_for_a_file_per_case(root: Path, raw: RawConfig) -> dict[str, str | None]:
    """The `raw` keys that read `root`, if each kind of file lies in one folder for all cases. Else nothing."""
    finder = FileFinder()
    folders = [root, *finder.find(root, "*")]
    keys: dict[str, str | None] = {"folders": None}
    names: dict[str, set[str]] = {}
    for role in ("geometry", "surface", "volume"):
        keys[role] = None
        for suffix in dict.fromkeys(Path(pattern).suffix for pattern in as_tuple(getattr(raw, role))):
            homes = [folder for folder in folders if suffix and finder.find(folder, f"*{suffix}")]
            if len(homes) > 1:
                return {}
            if not homes or any(str(pattern).endswith(suffix) for pattern in keys.values()):
                continue
            files = finder.find(homes[0], f"*{suffix}")
            pattern, names[role] = _shared_pattern({joined_name(path.name) for path in files})
            keys[role] = (homes[0].relative_to(root) / pattern).as_posix()
            break
    if not names.keys() - {"geometry"}:
        return {}
    common = set.intersection(*names.values())
    is_series = len(common) > 1 and (len(names) > 1 or all(name.isdigit() for name in common))
    return keys if is_series else {}


def _shared_pattern(files: set[str]) -> tuple[str, set[str]]:
    """`a_1_b.stl` and `a_2_b.stl` give `a_{case}_b.stl`, and the names 1 and 2."""
    words = [re.findall(r"[0-9]+|[^\W\d_]+|.", name) for name in files]
    before = "".join(_common_start(words))
    after = "".join(reversed(_common_start([name[::-1] for name in words])))
    return f"{before}{{case}}{after}", {name[len(before) : len(name) - len(after)] for name in files}


def _common_start(lists: list[list[str]]) -> list[str]:
    agreed = itertools.takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False))
    return [words[0] for words in agreed]
