"""Tells the body's patches from the tunnel's, for a starter config."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from domino_pipe.errors import DataError, listing
from domino_pipe.ingest.formats import openfoam
from domino_pipe.ingest.formats.registry import read_contents, read_source
from domino_pipe.ingest.patches import NOT_THE_BODY, short_name
from domino_pipe.ingest.source import Patch, Request
from domino_pipe.inspection.draft import Draft
from domino_pipe.inspection.files import Held

Planes = dict[int, str]  # by axis, what lies in the coordinate plane across it: "symmetry" or "ground"


def guess_patches(draft: Draft, first: Held, others: Sequence[Path]) -> Planes:
    """The body's patches are walls that do not reach across the domain.

    Args:
        draft: It gets `raw.patches`.
        first: The first case's surface.
        others: The other cases' surfaces, which may have further patches.
    """
    if not first.contents.patches:
        return {}
    has_volume, bounds = "volume" in first.contents.arrays, _bounds(first.path)
    by_case, known = [first.contents.patches], set(first.contents.patches)
    left_out = _left_out(first.contents.patches, bounds, has_volume)
    for path in () if draft.is_given("raw.patches") else others:
        with contextlib.suppress(DataError):  # the survey will report it
            own = openfoam.patches(path) if openfoam.is_openfoam_case(path) else read_contents(path).patches
            own = {name: patch for name, patch in own.items() if not patch.type or "processor" not in patch.type}
            if own.keys() - known:
                found = _left_out(own, _bounds(path), has_volume)
                left_out |= {name: cause for name, cause in found.items() if name not in known}
            by_case.append(own)
            known.update(own)
    bodies = [[name for name in patches if name not in left_out] for patches in by_case]
    names = list(dict.fromkeys(name for body in bodies for name in body))
    if max(map(len, by_case)) < 2:
        return {}
    if not bodies[0]:
        draft.ask("raw.patches", list(by_case[0]), "none of these patches looks like a body. Keep the body's alone.")
        return {}
    # A pattern with a star may match nothing in a case.
    patterns = [name.replace("[", "[[]") + "*" * any(name not in body for body in bodies) for name in names]
    for group in by_case[0][names[0]].groups if len(names) > 1 else ():
        if bodies == [[name for name, patch in patches.items() if group in patch.groups] for patches in by_case]:
            patterns = [group]
    causes = listing((f"{name} ({cause})" for name, cause in left_out.items()), 30)
    draft.guess("raw.patches", patterns, "these patches are the body." + f" Not the body: {causes}." * bool(causes))
    return _planes(first.contents.patches, {name: box for name, box in bounds.items() if name in left_out})


def _bounds(path: Path) -> dict[str, np.ndarray]:
    """(2, 3) for each patch, which may be split over several blocks."""
    ends: dict[str, list[np.ndarray]] = defaultdict(list)
    for block in read_source(path, Request({"surface": ()})).blocks:
        if block.polygons is not None:
            ends[short_name(block.name)] += [block.polygons.points.min(axis=0), block.polygons.points.max(axis=0)]
    return {name: np.array([np.min(own, axis=0), np.max(own, axis=0)]) for name, own in ends.items()}


def _left_out(patches: Mapping[str, Patch], bounds: Mapping[str, np.ndarray], has_volume: bool) -> dict[str, str]:
    """With the cause for each."""
    causes = {name: "named like a part of a tunnel" for name in patches if NOT_THE_BODY.match(name)}
    causes |= {name: f"its type is {patch.type}" for name, patch in patches.items() if patch.type not in ("wall", None)}
    rest = [box for name, box in bounds.items() if name not in causes]
    if len(rest) > 1 and (causes or has_volume):
        domain = np.ptp(np.concatenate(list(bounds.values())), axis=0)
        is_span = np.all([np.ptp(box, axis=0) >= 0.999 * domain for box in rest], axis=0) & (domain == domain.min())
        wide = [name for name, box in bounds.items() if (np.ptp(box, axis=0) > 0.9 * domain)[~is_span].any()]
        causes = dict.fromkeys(wide, "it spans the domain") | causes
    return causes | {name: "it has no faces" for name in patches if name not in bounds}


def _planes(patches: Mapping[str, Patch], bounds: Mapping[str, np.ndarray]) -> Planes:
    planes = {}
    for name, box in bounds.items():
        kind = f"{name} {patches[name].type}".lower()
        for axis in np.flatnonzero(np.abs(box).max(axis=0) < 1e-6 * np.ptp(box, axis=0).max()).tolist():
            if any(word in kind for word in ("ground", "floor", "road")) or patches[name].type == "wall":
                planes[axis] = "ground"
            elif "symm" in kind:
                planes[axis] = "symmetry"
    return planes
