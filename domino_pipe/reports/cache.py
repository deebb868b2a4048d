"""What `cache --size` prints."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from domino_pipe.data.cache.upkeep import Item
from domino_pipe.errors import listing
from domino_pipe.reports.terminal import table_text

_KINDS = {
    "walls": "wall distances of volume cells",
    "surface": "surface cells",
    "stencils": "surface cells with their neighbours",
    "finished": "finished rows, for large samples",
    "derived": "derived keys",
    "joined": "rows with further keys",
    "importance": "rows by importance",
    "graph": "graphs",
    "regions": "rows of graphs' regions",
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
    by_kind = _largest_first(items, lambda item: _KINDS.get(item.kind, "indices and checks"))
    rows = [[kind, f"{len(own):,}", size_text(own)] for kind, own in [*by_kind.items(), ("all", items)]]
    lines = [listing(folders), table_text(("content", "files", "size"), rows)]
    by_case = _largest_first(items, lambda item: owners.get(item.path, ""))
    orphans = by_case.pop("", [])
    if largest := [f"{name} ({size_text(by_case[name])})" for name in list(by_case)[:_LARGEST]]:
        lines.append(f"Largest cases: {listing(largest)}")
    lines.append(f"Needed by no case of the store, and freed by --prune: {size_text(orphans)}")
    return "\n".join(lines)


def _largest_first(items: Sequence[Item], label_of: Callable[[Item], str]) -> dict[str, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[label_of(item)].append(item)
    return dict(sorted(groups.items(), key=lambda pair: -sum(item.size for item in pair[1])))
