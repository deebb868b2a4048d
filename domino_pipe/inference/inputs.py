"""The files that `predict` and `compare` take: which they are, what their results are called, and what they hold."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from domino_pipe.cases.case import PARTS, natural_key
from domino_pipe.config.coercion import plain
from domino_pipe.config.loading import load_config
from domino_pipe.config.schema import as_tuple
from domino_pipe.errors import ConfigError, DataError, listing, log, warn
from domino_pipe.geometry.repair import Triangles
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.ingest.formats.openfoam import is_openfoam_case
from domino_pipe.ingest.formats.pmsh_folders import is_mesh_folder
from domino_pipe.ingest.formats.registry import read_segments
from domino_pipe.ingest.layout import matching, segments_of
from domino_pipe.ingest.parts import Part, read_triangles, surface_of
from domino_pipe.ingest.patches import matches_patch
from domino_pipe.ingest.patterns import joined_name
from domino_pipe.ingest.source import Request, Source
from domino_pipe.runtime.scratch import private_folder

_SHAPE_SUFFIXES = (".stl", ".obj", ".ply")
_AS_TRAINED = ("geometry_scale", "mesh_scale", "half_model", "patches")


class Input(NamedTuple):
    source: Source  # empty for a bare shape
    triangles: Triangles | None
    surface: Part | None

    @property
    def parts(self) -> list[str]:
        """Those of which it has a solver's cells."""
        return [part for part in PARTS if self.source.blocks_of(part)]


class InputReader:
    """`own` holds the keys of `raw` in which the new files differ from the training files.

    `geometry` is the body's shape, for files that hold a mesh.
    """

    def __init__(self, trained: TrainedModel, own: dict[str, Any] | None, geometry: Path | None = None) -> None:
        # New files come from the same CAD and solver as the training files did.
        recipe, own = trained.training_set["recipe"], own or {}
        as_trained = {key: recipe[key] for key in _AS_TRAINED if key in recipe}
        if fixed := [f"raw.{key}" for key in own if key not in _AS_TRAINED]:
            raise ConfigError(
                f"{listing(fixed)}: a run fixes that. Of `raw`, only these can change: {listing(_AS_TRAINED)}."
            )
        self.raw, self.geometry = load_config({"raw": plain(trained.config.raw) | as_trained | own}).raw, geometry
        self._own_patches = as_tuple(self.raw.patches) if "patches" in own else ()
        if self.raw.geometry_scale != 1:
            log.info(f"Shapes are scaled by {self.raw.geometry_scale:g}, as in training.")

    def read(self, path: Path, shapes: Sequence[Path] = ()) -> Input:
        """`shapes` are those on the command line, of which a lone one may belong to a volume mesh."""
        found = Input(Source() if is_shape(path) else self._mesh(path), None, None)
        shape = self.geometry if found.parts else path
        if "surface" in found.parts:
            found = found._replace(surface=surface_of(found.source, self.raw, str(path), with_fields=False))
        elif shape is None:
            shape = self._shape_for(path, shapes)
        triangles = None if shape is None else read_triangles(shape, self.raw)
        solids = triangles.patch_names if triangles else ()
        is_chosen = found.source.names_patches or any(matches_patch(name, self._own_patches) for name in solids)
        if self._own_patches and not is_chosen:
            warn(f"raw.patches: no effect, since {path} names no such patch. All of it is taken as the body.")
        return found._replace(triangles=triangles)

    def _mesh(self, path: Path) -> Source:
        segments = segments_of(path)
        segments[0].stat()  # so that an absent file is reported as absent, not as corrupt
        request = Request(dict.fromkeys(PARTS, ()), patches=as_tuple(self.raw.patches), keeps_meshes=True)
        return read_segments(segments, request, Path(private_folder("joined"), path.name))

    def _shape_for(self, volume: Path, shapes: Sequence[Path]) -> Path:
        """The one shape on the command line, or else the one beside the volume."""
        found = shapes
        if len(found) != 1:
            found = matching(volume.parent, self.raw.geometry, volume.resolve().parent.name)
        if len(found) != 1:
            raise DataError(
                f"{volume}: a volume mesh needs the body's shape, and {len(found)} lie beside it. "
                "Give the STL itself, or for `predict`, name it with --geometry."
            )
        log.info(f"{volume}: using the shape {found[0]}.")
        return found[0]


def is_shape(path: Path) -> bool:
    return path.suffix.lower() in _SHAPE_SUFFIXES


def files_for(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for the shapes in it, unless it is a solver's own. A file's segments stand for that file."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path.with_name(joined_name(path.name)))
        elif is_openfoam_case(path) or is_mesh_folder(path):
            files.append(path)
        elif shapes := list(filter(is_shape, path.glob("[!.]*"))):
            files += sorted(shapes, key=lambda file: natural_key(file.name))
        else:
            raise DataError(f"{path}: it holds no shapes ({listing(_SHAPE_SUFFIXES)}). Name the files to predict on.")
    return list(dict.fromkeys(files))


def result_names(files: Sequence[Path], endings: Sequence[str] = ("",)) -> list[str]:
    """Each file's stem, after its folder's name if another file has that stem too. Each will get every ending."""
    stems = Counter(path.stem for path in files)
    names = [path.stem if stems[path.stem] == 1 else f"{path.resolve().parent.name}_{path.stem}" for path in files]
    counts = Counter(name + ending for name in names for ending in endings)
    twice = [path for path, name in zip(files, names, strict=True) if any(counts[name + own] > 1 for own in endings)]
    if twice:
        raise DataError(
            f"{listing(twice)}: their results would have one name. Rename one, or predict them into separate folders."
        )
    return names
