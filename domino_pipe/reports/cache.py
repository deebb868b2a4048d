"""What `cache --size` prints."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from domino_pipe.data.cache.upkeep import Item
from domino_pipe.errors import listing
from domino_pipe.reports.terminal import table_text

_KINDS = {
    "walls": "wall distances of volume cells",
    "surface": "surface cells, sorted by area",
    "stencils": "surface cells with their neighbours",
    "neighbors": "search trees of surface cells",
    "tree": "search trees of triangles",
    "grid": "distance grids",
    "skin": "wetted skins",
    "flow": "potential flow",
    "rows": "shuffled copies of curated files",
    "fetched": "fetched from the object store",
    "unfinished": "left by killed jobs",
}
_LARGEST = 5


def size_text(items: Sequence[Item]) -> str:
    size = sum(item.size for item in items)
    unit, scale = next((pair for pair in (("GB", 1e9), ("MB", 1e6)) if size >= pair[1]), ("kB", 1e3))
    return f"{size / scale:.1f} {unit}"


def cache_text(folders: Sequence[Path], items: Sequence[Item], owners: Mapping[Path, str]) -> str:
    by_kind: dict[str, list[Item]] = {}
    by_case: Counter[str] = Counter()
    for item in sorted(items, key=lambda item: -item.size):
        by_kind.setdefault(_KINDS.get(item.kind, "indices and checks"), []).append(item)
        by_case.update({owners[item.path]: item.size} if item.path in owners else {})
    groups = sorted(by_kind.items(), key=lambda pair: -sum(item.size for item in pair[1]))
    rows = [[kind, f"{len(own):,}", size_text(own)] for kind, own in [*groups, ("all", items)]]
    lines = [listing(folders), table_text(("content", "files", "size"), rows)]
    if by_case:
        shares = {
            name: [item for item in items if owners.get(item.path) == name] for name, _ in by_case.most_common(_LARGEST)
        }
        lines.append(f"Largest cases: {listing(f'{name} ({size_text(own)})' for name, own in shares.items())}")
    orphans = [item for item in items if item.path not in owners]
    lines.append(f"Needed by no case of the store, and freed by --prune: {size_text(orphans)}")
    return "\n".join(lines)
