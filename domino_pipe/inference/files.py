"""`predict`: from STLs and meshes to VTP, VTU and a table of forces."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.cases.case import PARTS, Case, natural_key
from domino_pipe.cases.fields import extra_columns
from domino_pipe.config.coercion import plain
from domino_pipe.config.loading import load_config
from domino_pipe.config.schema import as_tuple
from domino_pipe.errors import ConfigError, DataError, listing, log, warn
from domino_pipe.inference import export
from domino_pipe.inference.folder import PredictionFolder
from domino_pipe.inference.intervals import interval_columns
from domino_pipe.inference.queries import grid_axes, grid_centers
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.trained import CHUNK_ROWS, TrainedModel
from domino_pipe.inference.volume_files import save_on_cells
from domino_pipe.ingest.formats.openfoam import is_openfoam_case
from domino_pipe.ingest.formats.registry import read_source
from domino_pipe.ingest.layout import matching
from domino_pipe.ingest.parts import read_triangles, surface_of, volume_of
from domino_pipe.ingest.patches import matches_patch
from domino_pipe.ingest.source import Request, Source

_SHAPE_SUFFIXES = (".stl", ".obj", ".ply")
_AS_TRAINED = ("geometry_scale", "mesh_scale", "half_model", "patches")


class FilePredictor:
    """`only` names one part to predict. `geometry` is the body's shape, for files that hold a mesh.

    `raw` holds the keys of that section in which the new files differ from the training files.
    """

    def __init__(
        self,
        trained: TrainedModel,
        only: str | None = None,
        geometry: Path | None = None,
        chunk_size: int = CHUNK_ROWS,
        raw: dict[str, Any] | None = None,
    ) -> None:
        self._model, self._box = ShapeModel(trained, chunk_size), trained.normalization.volume_box
        self._only, self._geometry, self._wanted = only, geometry, self._model.checked_parts(only)
        # New files come from the same CAD and solver as the training files did.
        recipe = trained.training_set["recipe"]
        as_trained = {key: recipe[key] for key in _AS_TRAINED if key in recipe}
        own = raw or {}
        if fixed := [f"raw.{key}" for key in own if key not in _AS_TRAINED]:
            raise ConfigError(
                f"{listing(fixed)}: a run fixes that. Of `raw`, only these can change: {listing(_AS_TRAINED)}."
            )
        self._raw = load_config({"raw": plain(trained.config.raw) | as_trained | own}).raw
        self._own_patches = as_tuple(self._raw.patches) if "patches" in own else ()
        self._label = f"step {trained.state['step']} ({trained.identity[:8]})"
        trained.say_if_no_intervals()

    def predict(self, files: Sequence[Path], out: Path, conditions: dict[str, Any]) -> list[dict[str, Any]]:
        """Returns the rows of `forces.csv`. A bad file stops no other: one DataError at the end lists them."""
        if self._raw.geometry_scale != 1:
            log.info(f"Shapes are scaled by {self._raw.geometry_scale:g}, as in training.")
        files = [file for path in files for file in _files_for(path)]
        names = _result_names(files)
        shapes = [path for path in files if path.suffix.lower() in _SHAPE_SUFFIXES]
        if self._geometry and len(shapes) == len(files):
            warn(f"--geometry: no effect, since {listing(files)} is a shape itself. It is meant for a solver's mesh.")
        folder = PredictionFolder(out, self._label)
        folder.check(names, [*files, self._geometry] if self._geometry else files)
        rows, failures = [], []
        for path, name in zip(files, names, strict=True):
            try:
                meshes, forces = self._predict_file(path, shapes, conditions)
                row = None if forces is None else {"case": name} | forces
                folder.save(name, meshes, row)
                rows += [row] if row else []
            except DataError as error:
                failures.append(str(error))
            except OSError as error:
                failures.append(f"{error.filename or path}: cannot be read ({error.strerror}). Check the path.")
        if failures:
            raise DataError("\n".join(failures))
        return rows

    def _predict_file(self, path: Path, shapes: list[Path], conditions: Any) -> tuple[dict[str, Any], Any]:
        """The file's meshes with their fields, by part, and its forces if it has a surface."""
        source = Source() if path in shapes else self._read_mesh(path)
        held = [part for part in PARTS if source.blocks_of(part)]
        wanted = tuple(part for part in held if part in self._wanted) or self._model.checked_parts(held or self._only)
        if held and self._only is not None and self._only not in held:
            raise DataError(f"{path}: it holds no {self._only} cells. Leave out --only, or give the STL.")
        shape, surface = self._geometry if held else path, None
        if "surface" in held:
            surface = surface_of(source, self._raw, str(path), with_fields=False)
        elif shape is None:
            shape = self._shape_for(path, shapes)
        triangles = None if shape is None else read_triangles(shape, self._raw)
        solids = triangles.patch_names if triangles else ()
        is_chosen = source.names_patches or any(matches_patch(name, self._own_patches) for name in solids)
        if self._own_patches and not is_chosen:
            warn(f"raw.patches: no effect, since {path} names no such patch. All of it is taken as the body.")
        body = self._model.shape_of(triangles, conditions, str(path), surface, self._raw.half_model)
        case, meshes = body.case, {}
        forces: dict[str, Any] | None = None
        if "surface" in wanted:
            result = self._model.surface(body)
            arrays = result.fields if result.novelty is None else {"novelty": result.novelty} | result.fields
            meshes["surface"] = partial(
                export.save_mesh, export.with_arrays(export.polygon_mesh(result.polygons), arrays)
            )
            forces = result.forces | _condition_columns(case) | {"warnings": " ".join(case.info.warnings)}
            forces |= interval_columns(result.intervals)
            forces["similar"] = " ".join(name for name, _ in body.likeness.similar)
        if "volume" in wanted:
            meshes["volume"] = (
                partial(self._save_on_mesh, case, source) if "volume" in held else partial(self._save_on_grid, case)
            )
        return meshes, forces

    def _read_mesh(self, path: Path) -> Source:
        path.stat()  # so that an absent file is reported as absent, not as corrupt
        request = Request(dict.fromkeys(PARTS, ()), patches=as_tuple(self._raw.patches), keeps_meshes=True)
        return read_source(path, request)

    def _shape_for(self, volume: Path, shapes: list[Path]) -> Path:
        """The one shape on the command line, or else the one beside the volume."""
        found = shapes
        if len(found) != 1:
            found = matching(volume.parent, self._raw.geometry, volume.resolve().parent.name)
        if len(found) != 1:
            raise DataError(
                f"{volume}: a volume mesh needs the body's shape, and {len(found)} lie beside it. "
                "Name one with --geometry."
            )
        log.info(f"{volume}: using the shape {found[0]}.")
        return found[0]

    def _save_on_grid(self, case: Case, path: Path) -> None:
        fields = self._model.volume(case, grid_centers(self._box))
        export.save_mesh(export.fluid_grid(grid_axes(self._box), fields, _has_value(fields)), path)

    def _save_on_mesh(self, case: Case, source: Source, path: Path) -> None:
        centers = volume_of(source, self._raw, case.origin, with_fields=False).arrays["volume_mesh_centers"]

        def pieces() -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
            missing = 0
            for points, fields in self._model.volume_in_pieces(case, centers):
                missing += int((~_has_value(fields)).sum())
                yield points, fields
            if missing:
                warn(
                    f"{case.origin}: {missing} of {len(centers)} cells lie beyond the model's volume box or inside "
                    "the body, and hold NaN."
                )

        save_on_cells(path, source.blocks_of("volume"), self._raw.mesh_scale, pieces())


def _files_for(path: Path) -> list[Path]:
    """A folder stands for the shapes in it, unless it is an OpenFOAM case."""
    if not path.is_dir() or is_openfoam_case(path):
        return [path]
    shapes = [file for file in path.glob("[!.]*") if file.suffix.lower() in _SHAPE_SUFFIXES]
    if not shapes:
        raise DataError(f"{path}: it holds no shapes ({listing(_SHAPE_SUFFIXES)}). Name the files to predict on.")
    return sorted(shapes, key=lambda file: natural_key(file.name))


def _result_names(files: Sequence[Path]) -> list[str]:
    """Each file's stem, after its folder's name if another file has that stem too."""
    stems = Counter(path.stem for path in files)
    names = [path.stem if stems[path.stem] == 1 else f"{path.resolve().parent.name}_{path.stem}" for path in files]
    twice = [path for path, name in zip(files, names, strict=True) if names.count(name) > 1]
    if twice:
        raise DataError(
            f"{listing(twice)}: their results would have one name. Rename one, or predict them into separate folders."
        )
    return names


def _condition_columns(case: Case) -> dict[str, float]:
    columns: dict[str, float] = {}
    for name, values in case.info.conditions.items():
        columns.update(zip(extra_columns(name, len(values)), values, strict=True))
    return columns


def _has_value(fields: dict[str, np.ndarray]) -> np.ndarray:
    """A mask (N,) of the points that lie within the box and outside the body."""
    values = next(iter(fields.values()))
    return np.isfinite(values).reshape(len(values), -1).all(axis=1)
