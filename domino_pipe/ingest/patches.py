"""Chooses the body's patches by `raw.patches`. An export often holds the floor and the tunnel's walls too."""

import fnmatch
from collections.abc import Sequence

import numpy as np

from domino_pipe.errors import DataError, listing
from domino_pipe.geometry.repair import Triangles
from domino_pipe.ingest.source import Block, Source


def short_name(name: str) -> str:
    """Without the names of the blocks that hold it."""
    return name.rpartition("/")[2]


def matches_patch(name: str, patterns: Sequence[str]) -> bool:
    texts = name.lower(), short_name(name).lower()
    return any(fnmatch.fnmatch(text, pattern.lower()) for pattern in patterns for text in texts)


def body_blocks(source: Source, patterns: Sequence[str], origin: str) -> list[Block]:
    blocks = source.blocks_of("surface")
    if not blocks:
        raise DataError(
            f"{origin}: it holds no surface polygons. Point raw.surface at the wall's export, or set it to null."
        )
    if not source.names_patches or (not patterns and len(blocks) == 1):
        return blocks
    chosen = [block for block in blocks if matches_patch(block.name, patterns)]
    unmatched = [pattern for pattern in patterns if not any(matches_patch(block.name, [pattern]) for block in chosen)]
    if not chosen or any("*" not in pattern for pattern in unmatched):
        cause = f"no patch matches {listing(unmatched)}" if unmatched else "it has several patches"
        names = listing((short_name(block.name) for block in blocks), 60)
        raise DataError(f"{origin}: {cause}. Name the body's in raw.patches, from: {names}.")
    return chosen


def body_triangles(triangles: Triangles, patterns: Sequence[str]) -> Triangles:
    """The solids of an STL that match; all of them if none does."""
    chosen = np.array([matches_patch(name, patterns) for name in triangles.patch_names])
    if triangles.patch_ids is None or not chosen.any():
        return triangles
    keep = chosen[triangles.patch_ids]
    new_ids = np.cumsum(chosen) - 1
    names = tuple(triangles.patch_names[place] for place in np.flatnonzero(chosen))
    return Triangles(triangles.vertices, triangles.faces[keep], new_ids[triangles.patch_ids[keep]], names)
