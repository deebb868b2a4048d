"""Chooses the body's patches by `raw.patches`. An export often holds the floor and the tunnel's walls too."""

import fnmatch
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from domino_pipe.cases.case import CaseInfo
from domino_pipe.errors import DataError, listing
from domino_pipe.geometry.repair import Triangles
from domino_pipe.ingest.source import Block, Source

NOT_THE_BODY = re.compile(r"inlet|outlet|ground|floor|road|symm|tunnel|far.?field|slice|plane|cut|iso|stream", re.I)


def short_name(name: str) -> str:
    """Without the names of the blocks that hold it."""
    return name.rpartition("/")[2]


def matches_patch(name: str, patterns: Sequence[str]) -> bool:
    texts = name.lower(), short_name(name).lower()
    return any(fnmatch.fnmatch(text, pattern.lower()) for pattern in patterns for text in texts)


def matching_blocks(blocks: Sequence[Block], patterns: Sequence[str]) -> list[Block]:
    """A pattern that matches no patch may be the whole name of a group."""
    groups = {text.lower() for text in patterns if not any(matches_patch(block.name, [text]) for block in blocks)}
    return [
        block
        for block in blocks
        if matches_patch(block.name, patterns) or groups.intersection(map(str.lower, block.patch.groups))
    ]


def body_blocks(source: Source, patterns: Sequence[str], origin: str) -> list[Block]:
    blocks = source.blocks_of("surface")
    if not blocks:
        raise DataError(f"{origin}: {_why_no_surface(source.dimensions)}")
    if not source.names_patches or (not patterns and len(blocks) == 1):
        return blocks
    walls = [block for block in blocks if block.patch.type == "wall"]
    if not patterns and len(walls) == 1:
        return walls
    chosen = matching_blocks(blocks, patterns)
    unmatched = [pattern for pattern in patterns if not matching_blocks(blocks, [pattern])]
    strays = _not_of_the_body(chosen) if walls else []
    if strays:
        kinds = listing(f"{short_name(block.name)} ({block.patch.type})" for block in strays)
        cause = f"raw.patches takes in {kinds}, which the file says is no wall"
    elif not chosen or any("*" not in pattern for pattern in unmatched):
        cause = f"no patch matches {listing(unmatched)}" if unmatched else "it has several patches"
    else:
        return chosen
    names = [short_name(block.name) for block in walls or blocks]
    groups = [group for block in walls for group in block.patch.groups]
    choices = listing(dict.fromkeys(names + groups), 60)
    raise DataError(f"{origin}: {cause}. Name the body's in raw.patches, from: {choices}.")


def _why_no_surface(dimensions: set[int]) -> str:
    if dimensions >= {2, 3}:
        return "it mixes dimensions: solid cells and polygons lie in one grid. Export the wall as a file of its own."
    return "it holds no surface polygons or lines. Point raw.surface at the wall's export, or set it to null."


def _not_of_the_body(chosen: Sequence[Block]) -> list[Block]:
    """Those that are no walls, but for openings within the walls' bounds, such as an exhaust."""
    others = [block for block in chosen if block.patch.type not in ("wall", None)]
    return _beyond(others, [block for block in chosen if block.patch.type == "wall"])


def _beyond(blocks: Sequence[Block], body: Sequence[Block]) -> list[Block]:
    """The blocks that reach beyond the body's bounds by over 5% of a side; all of them if there is no body."""
    if not blocks or not body:
        return list(blocks)
    points = np.concatenate([block.polygons.points for block in body if block.polygons is not None])
    low, high = points.min(axis=0), points.max(axis=0)
    middle, reach = (low + high) / 2, 0.55 * (high - low) + 1e-6 * (high - low).max()
    return [
        block
        for block in blocks
        if block.polygons is not None and (np.abs(block.polygons.points - middle) > reach).any()
    ]


def body_triangles(triangles: Triangles, patterns: Sequence[str]) -> Triangles:
    """The solids of an STL that match; all of them if none does."""
    chosen = np.array([matches_patch(name, patterns) for name in triangles.patch_names])
    if triangles.patch_ids is None or not chosen.any():
        return triangles
    keep = chosen[triangles.patch_ids]
    new_ids = np.cumsum(chosen) - 1
    names = tuple(triangles.patch_names[place] for place in np.flatnonzero(chosen))
    left_out = tuple(name for name in triangles.patch_names if name not in names)
    faces, patch_ids = triangles.faces[keep], new_ids[triangles.patch_ids[keep]]
    return triangles._replace(faces=faces, patch_ids=patch_ids, patch_names=names, left_out=left_out)


def check_patches_took_effect(
    patterns: Sequence[str], patches: Sequence[Block], info: CaseInfo, surface: Sequence[Path], geometry: Sequence[Path]
) -> None:
    """Notes the patterns that chose nothing, given the surface's named `patches`.

    A surface without patches is the body if it is named so, if it was found to fit a geometry, or if it is one
    component. Otherwise it may well hold the tunnel too, and is refused.
    """
    names = [*(info.geometry_patches if geometry else ()), *(path.name.partition(".")[0] for path in surface)]
    offered = [*patches, *(Block("surface", name=name) for name in names)]
    idle = [pattern for pattern in patterns if not matching_blocks(offered, [pattern])]
    if len(idle) == len(patterns) and not geometry and info.geometry["connected_parts"] > 1:
        raise DataError(
            f"{surface[0]}: it has no patches for raw.patches to choose among, and holds "
            f"{info.geometry['connected_parts']} components. Export the body alone, "
            "or if it is alone, set raw.patches=null."
        )
    if idle:
        info.provenance["idle_patches"] = idle


def tunnel_notes(blocks: Sequence[Block], patterns: Sequence[str]) -> list[str]:
    """Notes the patches that only a wildcard takes in, are named like a tunnel's, and reach beyond the rest.

    A car's own floor or inlet lies within its other patches' bounds.
    """
    chosen = [block for block in matching_blocks(blocks, patterns) if block.polygons is not None]
    named = [text for text in patterns if "*" not in text or NOT_THE_BODY.match(text)]
    suspects = [
        block for block in chosen if NOT_THE_BODY.match(short_name(block.name)) and not matching_blocks([block], named)
    ]
    rest = [block for block in chosen if all(block is not suspect for suspect in suspects)]
    strays = [block.name for block in _beyond(suspects, rest)]
    if not strays:
        return []
    return [
        f"raw.patches takes in {listing(strays)}, named like part of a tunnel, and its forces count as the body's. "
        "Name the body's patches one by one."
    ]
