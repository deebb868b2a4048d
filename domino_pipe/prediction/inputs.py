"""The files that `predict` and `compare` take: which they are, what their results are called, and what they hold."""

import glob
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.cases.case import PARTS, natural_key
from domino_pipe.config.schema import RawConfig, as_tuple
from domino_pipe.errors import DataError, listing, log, printable, warn
from domino_pipe.geometry.repair import Triangles
from domino_pipe.inference.settings import ShapeSettings
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.ingest.discovery.layout import segments_of
from domino_pipe.ingest.discovery.patterns import GZIPPED, FileFinder, joined_name
from domino_pipe.ingest.formats.registry import folder_format, may_hold, read_segments, suffixes_for
from domino_pipe.ingest.parts import Part, read_triangles, surface_of
from domino_pipe.ingest.patches import NOT_THE_BODY, body_triangles, matches_patch, matching_blocks, short_name
from domino_pipe.ingest.source import Request, Source
from domino_pipe.store.description import digest

_MOST_NAME_BYTES = 240  # a file's name may have 255, and a result's gets an ending


class Input(NamedTuple):
    source: Source  # empty for a bare shape
    triangles: Triangles | None
    surface: Part | None

    def bare_shape(self) -> Triangles | None:
        """Without the solver's cells, so that no mesh shows in a change of the shape."""
        return self.triangles or (self.surface.triangles() if self.surface else None)

    @property
    def parts(self) -> list[str]:
        """Those of which it has a solver's cells."""
        return [part for part in PARTS if self.source.blocks_of(part)]


class InputReader:
    """`sections` holds the keys of `raw` and `forces` that this call sets.

    `geometry` is the body's shape, for files that hold a mesh.
    """

    def __init__(self, trained: TrainedModel, sections: dict[str, Any] | None, geometry: Path | None = None) -> None:
        self.settings, self.geometry = ShapeSettings.of(trained, sections), geometry
        self.raw, self._trained = self.settings.raw, trained
        self._has_own_patches = "raw.patches" in self.settings.given
        if self.raw.geometry_scale != 1:
            reason = (
                "" if "raw.geometry_scale" in self.settings.given else ", as in training, unless they state their unit"
            )
            log.info(f"Shapes are scaled by {self.raw.geometry_scale:g}{reason}.")

    def read(self, path: Path, shapes: Sequence[Path] = ()) -> Input:
        """`shapes` are those on the command line, of which a lone one may belong to a volume mesh."""
        source, raw = (Source(), self.raw) if is_shape(path) else self._mesh(path)
        found = Input(source, None, None)
        shape = self.geometry if found.parts else path
        if "surface" in found.parts:
            found = found._replace(surface=surface_of(source, raw, str(path), with_fields=False))
        elif shape is None:
            shape = self._shape_for(path, shapes)
        triangles = None if shape is None else self._triangles(shape)
        patterns, solids = as_tuple(self.raw.patches), triangles.patch_names if triangles else ()
        is_chosen = source.names_patches or any(matches_patch(name, patterns) for name in solids)
        if self._has_own_patches and patterns and not is_chosen:
            if len(solids) > 1:
                raise DataError(f"{shape}: raw.patches matches none of its solids. Choose from: {listing(solids, 40)}.")
            warn(f"raw.patches: no effect, since {path} names no such patch. All of it is taken as the body.")
        return found._replace(triangles=triangles)

    def _triangles(self, path: Path) -> Triangles:
        def read(raw: RawConfig) -> Triangles:
            return read_triangles(path, raw, self._trained.axes, "raw.geometry_scale" in self.settings.given)

        whole, patterns = read(self.raw), as_tuple(self.raw.patches)
        if self._has_own_patches or not patterns:
            return whole
        if unseen := [name for name in whole.left_out if not self._was_left_out(name)]:
            whole = read(replace(self.raw, patches=(*patterns, *map(glob.escape, unseen))))
        if whole.patch_ids is None or len(whole.patch_names) == 1:
            return whole
        faces, names = whole.faces, enumerate(whole.patch_names)
        kept = [name for at, name in names if self._counts(path, name, whole.vertices[faces[whole.patch_ids == at]])]
        return body_triangles(whole, list(map(glob.escape, kept)))

    def _mesh(self, path: Path) -> tuple[Source, RawConfig]:
        """With the settings that choose its body."""
        segments = segments_of(path)
        segments[0].stat()  # so that an absent file is reported as absent, not as corrupt
        is_planar = self._trained.normalization.span_axis is not None

        def read(patterns: Sequence[str]) -> Source:
            request = Request(dict.fromkeys(PARTS, ()), patches=patterns, keeps_meshes=True, is_planar=is_planar)
            return read_segments(segments, request)

        patterns = as_tuple(self.raw.patches)
        source = read(patterns)
        if self._has_own_patches or not patterns or not source.names_patches:
            return source, self.raw
        walls = [block for block in source.blocks_of("surface") if block.patch.type in ("wall", None)]
        chosen = {block.name for block in matching_blocks(walls, patterns)}
        unseen = [own.name for own in walls if own.name not in chosen and not self._was_left_out(own.name)]
        if not unseen:
            return source, self.raw
        source = read([*patterns, *map(glob.escape, unseen)])
        for block in source.blocks_of("surface"):
            if block.name in unseen and block.polygons is not None:
                points = block.polygons.points * self.raw.mesh_scale
                chosen |= {block.name} if self._counts(path, block.name, points) else set()
        return source, replace(self.raw, patches=tuple(map(glob.escape, sorted(chosen))) or patterns)

    def _counts(self, path: Path, name: str, points: np.ndarray) -> bool:
        """Whether a patch is part of the body. One that training never saw is, unless it is the tunnel's."""
        if matches_patch(name, as_tuple(self.raw.patches)):
            return True
        low, high = np.array(self._trained.normalization.surface_box)
        points, is_named_so = points.reshape(-1, 3), NOT_THE_BODY.match(short_name(name))
        is_huge = points.size and (np.ptp(points, axis=0) > 1.5 * (high - low)).sum() > 1
        reaches_out = ((points < low - 0.1 * (high - low)) | (points > high + 0.1 * (high - low))).any()
        if is_huge or (is_named_so and reaches_out) or self._was_left_out(name):
            log.info(
                f"{path}: '{name}' is left out, as the tunnel's patches were in training. raw.patches changes that."
            )
            return False
        log.info(f"{path}: '{name}' is new since training, and counts as part of the body. raw.patches changes that.")
        return True

    def _was_left_out(self, name: str) -> bool:
        """Runs on older stores have no record, and go by a patch's size alone."""
        return short_name(name).lower() in map(str.lower, self._trained.training_set["left_out_patches"] or ())

    def _shape_for(self, volume: Path, shapes: Sequence[Path]) -> Path:
        """The one shape on the command line, or else the one beside the volume."""
        found = shapes
        if len(found) != 1:
            found = FileFinder().first(volume.parent, self.raw.geometry, volume.resolve().parent.name)
        if len(found) != 1:
            raise DataError(
                f"{volume}: a volume mesh needs the body's shape, and {len(found)} lie beside it. "
                "Give the STL itself, or for `predict`, name it with --geometry."
            )
        log.info(f"{volume}: using the shape {found[0]}.")
        return found[0]


def is_shape(path: Path) -> bool:
    return may_hold(path, "geometry")


def files_for(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the shapes in it, unless it is a solver's own. A file's segments stand for that file."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path.with_name(joined_name(path.name)))
        elif folder_format(path):
            files.append(path)
        elif shapes := list(filter(is_shape, path.glob("[!.]*"))):
            files += sorted(shapes, key=lambda file: natural_key(file.name))
        else:
            suffixes = listing(suffixes_for("geometry"))
            raise DataError(f"{path}: it holds no shapes ({suffixes}). Name the files to predict on.")
    return list(dict.fromkeys(files))


def result_names(files: Sequence[Path], endings: Sequence[str] = ("",)) -> list[str]:
    """Each file's stem, after its folder's name if another file has that stem too. Each will get every ending."""
    stems = {path: Path(GZIPPED.sub("", path.name)).stem for path in files}
    uses = Counter(stems[path] for path in files)
    names = [stems[path] if uses[stems[path]] == 1 else f"{path.resolve().parent.name}_{stems[path]}" for path in files]
    names = list(map(printable, names))
    counts = Counter(name + ending for name in names for ending in endings)
    twice = [path for path, name in zip(files, names, strict=True) if any(counts[name + own] > 1 for own in endings)]
    if twice:
        raise DataError(
            f"{listing(twice)}: their results would have one name. Rename one, or predict them into separate folders."
        )
    return names


def short_enough(name: str) -> str:
    """A result's name that leaves room for the endings of its files."""
    if len(name.encode()) <= _MOST_NAME_BYTES:
        return name
    return f"{name.encode()[: _MOST_NAME_BYTES - 9].decode(errors='ignore')}~{digest(name)[:8]}"
