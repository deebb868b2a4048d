"""`predict`: from STLs and meshes to VTP, VTU and a table of forces."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyvista as pv

from domino_pipe.cases.case import Case
from domino_pipe.errors import DataError, listing, log, warn
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.repair import Triangles
from domino_pipe.inference import export
from domino_pipe.inference.queries import grid_axes, grid_centers
from domino_pipe.inference.shape_model import ShapeModel
from domino_pipe.inference.trained import CHUNK_ROWS, TrainedModel
from domino_pipe.ingest import halves, parts
from domino_pipe.ingest.formats import cells
from domino_pipe.ingest.formats.vtk_files import MeshFile, read_mesh_file
from domino_pipe.ingest.layout import matching

_SHAPE_SUFFIXES = (".stl", ".obj", ".ply")
_AS_TRAINED = ("geometry_scale", "mesh_scale", "half_model", "patches")


class _Input(NamedTuple):
    """What one file asks for."""

    triangles: Triangles
    wanted: tuple[str, ...]
    polygons: Polygons | None = None  # None: predict on pieces of the triangles
    volume: MeshFile | None = None  # None: predict on a grid


class FilePredictor:
    """`only` names one part to predict. `geometry` is the body's shape, for files that hold a mesh."""

    def __init__(
        self,
        trained: TrainedModel,
        only: str | None = None,
        geometry: Path | None = None,
        chunk_size: int = CHUNK_ROWS,
    ) -> None:
        self._model, self._box = ShapeModel(trained, chunk_size), trained.normalization.volume_box
        self._only, self._geometry, self._wanted = only, geometry, self._model.checked_parts(only)
        # New files come from the same CAD and solver as the training files did.
        recipe = trained.training_set["recipe"]
        self._raw = dataclasses.replace(
            trained.config.raw, **{key: recipe[key] for key in _AS_TRAINED if key in recipe}
        )
        self._mirror_axis = None if self._raw.half_model is None else "xyz".index(self._raw.half_model)

    def predict(self, files: Sequence[Path], out: Path, conditions: dict[str, Any]) -> list[dict[str, Any]]:
        """Returns the rows of `forces.csv`. A bad file stops no other: one DataError at the end lists them."""
        if self._raw.geometry_scale != 1:
            log.info(f"Shapes are scaled by {self._raw.geometry_scale:g}, as in training.")
        stems = [path.stem for path in files]
        names = [
            f"{path.resolve().parent.name}_{path.stem}" if stems.count(path.stem) > 1 else path.stem for path in files
        ]
        if twice := [str(path) for path, name in zip(files, names, strict=True) if names.count(name) > 1]:
            raise DataError(
                f"{listing(twice)}: their results would have one name. Rename one, "
                "or predict them into separate folders."
            )
        shapes = [path for path in files if path.suffix.lower() in _SHAPE_SUFFIXES]
        rows, failures = [], []
        for path, name in zip(files, names, strict=True):
            try:
                rows += self._write(self._read(path, shapes), conditions, str(path), out / name)
            except DataError as error:
                failures.append(str(error))
            except OSError as error:
                failures.append(f"{error.filename or path}: cannot be read ({error.strerror}). Check the path.")
        if rows:
            export.write_csv(out / "forces.csv", rows)
        if failures:
            raise DataError("\n".join(failures))
        return rows

    def _read(self, path: Path, shapes: list[Path]) -> _Input:
        if path in shapes:
            return _Input(parts.read_triangles(path, self._raw), self._wanted)
        path.stat()  # so that an absent file is reported as absent, not as corrupt
        file = read_mesh_file(path, ())
        dimensions = {cells.dimension(block.mesh) for block in file.blocks}
        held = ["surface"] * (2 in dimensions) + ["volume"] * bool(dimensions & {0, 3})
        wanted = tuple(part for part in held if part in self._wanted) or self._model.checked_parts(held)
        if self._only is not None and self._only not in held:
            raise DataError(f"{path}: it holds no {self._only} cells. Leave out --only, or give the STL.")
        if "surface" not in held:
            shape = self._geometry or self._shape_for(path, shapes)
            return _Input(parts.read_triangles(shape, self._raw), wanted, volume=file)
        surface = parts.read_surface(file, self._raw, str(path), with_fields=False)
        if self._mirror_axis is not None:
            surface = halves.whole_surface(surface, self._mirror_axis)
        triangles = parts.read_triangles(self._geometry, self._raw) if self._geometry else surface.triangles()
        return _Input(triangles, wanted, surface.polygons, file if "volume" in held else None)

    def _write(self, given: _Input, conditions: dict[str, Any], origin: str, stem: Path) -> list[dict[str, Any]]:
        triangles, wanted, polygons, volume_file = given
        if self._mirror_axis is not None:
            triangles = halves.whole_triangles(triangles, self._mirror_axis)
        case, rows = self._model.case_of(triangles, conditions, origin), []
        if "surface" in wanted:
            result = self._model.surface(case, polygons)
            export.save_mesh(
                export.polygon_mesh(result.polygons), result.fields, stem.with_name(f"{stem.name}_surface.vtp")
            )
            used = {
                name if len(values) == 1 else f"{name}_{i}": value
                for name, values in case.info.conditions.items()
                for i, value in enumerate(values)
            }
            rows.append({"case": stem.name} | result.forces | used | {"warnings": " ".join(case.info.warnings)})
        if "volume" in wanted:
            mesh = self._flow_on_grid(case) if volume_file is None else self._flow_on_mesh(case, volume_file)
            export.save_mesh(mesh, {}, stem.with_name(f"{stem.name}_volume.vtu"))
        return rows

    def _shape_for(self, volume: Path, shapes: list[Path]) -> Path:
        """The one shape on the command line, or else the one beside the volume."""
        found = (
            shapes if len(shapes) == 1 else matching(volume.parent, self._raw.geometry, volume.resolve().parent.name)
        )
        if len(found) != 1:
            raise DataError(
                f"{volume}: a volume mesh needs the body's shape, and {len(found)} lie beside it. "
                "Name one with --geometry."
            )
        log.info(f"{volume}: using the shape {found[0]}.")
        return found[0]

    def _flow_on_grid(self, case: Case) -> Any:
        grid = pv.RectilinearGrid(*(axis.astype(np.float32) for axis in grid_axes(self._box)))
        fields = self._model.volume(case, grid_centers(self._box))
        for name, values in fields.items():
            grid.cell_data[name] = values
        in_fluid = np.isfinite(values).reshape(len(values), -1).all(axis=1)
        return grid.extract_cells(np.flatnonzero(in_fluid), pass_cell_ids=False, pass_point_ids=False)

    def _flow_on_mesh(self, case: Case, file: MeshFile) -> Any:
        blocks = parts.volume_blocks(file, case.origin)
        mesh = blocks[0] if len(blocks) == 1 else pv.merge(blocks, merge_points=False)
        mesh.clear_data()
        mesh.points = np.asarray(mesh.points) * self._raw.mesh_scale
        has_cells = cells.dimension(mesh) == 3
        points = cells.cell_means(mesh, np.asarray(mesh.points), case.origin) if has_cells else np.asarray(mesh.points)
        for name, values in self._model.volume(case, np.ascontiguousarray(points, np.float32)).items():
            (mesh.cell_data if has_cells else mesh.point_data)[name] = values
        if missing := int(np.isnan(values).reshape(len(values), -1).any(axis=1).sum()):
            warn(
                f"{case.origin}: {missing} of {len(values)} cells lie beyond the model's volume box or inside the "
                "body, and hold NaN."
            )
        return mesh
