"""`predict`: from STLs and meshes to VTP, VTU and a table of forces."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from domino_pipe import __version__
from domino_pipe.cases.case import Case
from domino_pipe.config.coercion import plain
from domino_pipe.distributed.manager import failing_together, join_ranks
from domino_pipe.errors import ConfigError, DataError, listing, log, warn
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.repair import longest_side
from domino_pipe.inference import export
from domino_pipe.inference.conditions import Conditions, combinations, condition_columns
from domino_pipe.inference.folder import PredictionFolder, Saver
from domino_pipe.inference.forces import Forces
from domino_pipe.inference.gradient import USUAL_SMOOTHING, check_differentiable
from domino_pipe.inference.inputs import Input, InputReader, files_for, is_shape, result_names
from domino_pipe.inference.intervals import interval_columns
from domino_pipe.inference.queries import grid_axes, grid_centers
from domino_pipe.inference.shape_model import Shape, ShapeModel, SurfacePrediction
from domino_pipe.inference.sweeps import swept
from domino_pipe.inference.trained import CHUNK_ROWS, TrainedModel
from domino_pipe.inference.volume_files import save_on_cells
from domino_pipe.ingest.parts import volume_of
from domino_pipe.ingest.source import Source
from domino_pipe.store.description import digest

# Takes a result's name, the model, the shape, its surface, any sensitivities (S,) by coefficient, and a page's path.
Reporter = Callable[[str, TrainedModel, Shape, SurfacePrediction, dict[str, np.ndarray], Path], None]


@dataclass(frozen=True)
class Wishes:
    """What to make of each file, as the flags of `predict` say."""

    only: str | None = None
    forces_only: bool = False
    gradient: str | None = None
    smoothing: float | None = None
    reporter: Reporter | None = None

    def __post_init__(self) -> None:
        if self.forces_only and (self.gradient or self.reporter):
            raise ConfigError("--forces-only: it writes no page and no gradient. Use --only surface in its place.")
        if self.only == "volume" and self.needs_surface:
            raise ConfigError("--only volume: forces, a page and a gradient need the surface. Leave it out.")
        if self.smoothing and not self.gradient:
            warn("--smoothing: no effect without --gradient.")

    @property
    def needs_surface(self) -> bool:
        return bool(self.forces_only or self.gradient or self.reporter)


class FilePredictor:
    def __init__(
        self, trained: TrainedModel, reader: InputReader, wishes: Wishes, chunk_size: int = CHUNK_ROWS
    ) -> None:
        self._trained, self._reader, self._wishes = trained, reader, wishes
        self._model, self._box = ShapeModel(trained, chunk_size), trained.normalization.volume_box
        self._model.checked_parts(wishes.only, also=["surface"] * wishes.needs_surface)
        self._wanted = self._model.checked_parts("surface" if wishes.forces_only else wishes.only)
        if wishes.gradient:
            check_differentiable(trained, wishes.gradient)

    def predict(self, paths: Sequence[Path], out: Path, given: dict[str, Any]) -> list[dict[str, str]]:
        """Returns their rows of `forces.csv`. A bad file stops no other: one DataError at the end lists them."""
        keeps_table, failures = join_ranks().rank == 0, []
        with failing_together():
            files, runs = files_for(paths), combinations(given, self._trained.normalization)
            stems, shapes, geometry = (
                result_names(files, list(runs)),
                list(filter(is_shape, files)),
                self._reader.geometry,
            )
            names = [stem + ending for stem in stems for ending in runs]
            if geometry and len(shapes) == len(files):
                warn(
                    f"--geometry: no effect, since {listing(files)} is a shape itself. It is meant for a solver's mesh."
                )
            folder = PredictionFolder(out, self._trained.label)
            folder.check(names, [*files, geometry] if geometry else files)
            jobs = [(path, self._left_to_do(folder, path, stem, runs)) for path, stem in zip(files, stems, strict=True)]
            jobs = [job for job in jobs if job[1]]
            if keeps_table:
                folder.begin(name for _, own in jobs for name in own)
        if done := len(names) - sum(len(own) for _, own in jobs):
            log.info(f"{out}: {done} of {len(names)} results were already done, and are skipped.")
        with failing_together(), contextlib.ExitStack() as stack:
            if keeps_table:
                stack.callback(folder.write)
            work = partial(self._predict_job, folder, jobs, shapes)
            for outcome in swept("predict", [path for path, _ in jobs], work, self._trained.device):
                failures += [outcome.failure] if outcome.failure else []
                for name, cells in (outcome.result or {}).items() if keeps_table else ():
                    folder.enter(name, cells)
        if failures:
            raise DataError("\n".join(failures))
        return folder.rows_of(names)

    def _left_to_do(
        self, folder: PredictionFolder, path: Path, stem: str, runs: dict[str, Conditions]
    ) -> dict[str, tuple[Conditions, str]]:
        """By name: a result's conditions, and a digest of all that it depends on. A solver's mesh is always redone."""
        wishes, content, left = self._wishes, None, {}
        with contextlib.suppress(OSError):  # the shape's own turn will report it
            content = xxhash.xxh3_128_hexdigest(path.read_bytes()) if is_shape(path) else None
        settings = [__version__, self._trained.fingerprint, plain(self._reader.raw), wishes.gradient, wishes.smoothing]
        kinds = [] if wishes.forces_only else [*self._wanted, *["gradient"] * bool(wishes.gradient)]
        for ending, conditions in runs.items():
            inputs = f"x{digest([content, conditions, settings])[:16]}" if content else ""  # no spreadsheet's number
            row = folder.finished(stem + ending, inputs, kinds + ["report"] * bool(wishes.reporter))
            if row is None:
                left[stem + ending] = conditions, inputs
            elif row.get("warnings") and join_ranks().rank == 0:
                warn(f"{path}: {row['warnings']}")
        return left

    def _predict_job(self, folder: PredictionFolder, jobs: list[Any], shapes: list[Path], place: int) -> dict[str, Any]:
        """Saves one file's results, and gives each one's cells of the table, or None."""
        (path, runs), shape, rows = jobs[place], None, {}
        found = self._reader.read(path, shapes)
        wanted = self._parts_for(path, found)
        for name, (conditions, inputs) in runs.items():
            half_model = self._reader.raw.half_model
            shape = self._model.shape_of(found.triangles, conditions, str(path), found.surface, half_model, shape)
            savers, forces = self._on_the_surface(name, shape) if "surface" in wanted else ({}, None)
            if "volume" in wanted and "volume" in found.parts:
                savers["volume"] = partial(self._save_on_mesh, shape.case, found.source)
            elif "volume" in wanted:
                savers["volume"] = partial(self._save_on_grid, shape.case)
            folder.save(name, savers)
            rows[name] = None if forces is None else cells_of(shape, forces) | {"file": path.name, "inputs": inputs}
        return rows

    def _parts_for(self, path: Path, found: Input) -> Sequence[str]:
        held, wishes = found.parts, self._wishes
        if held and wishes.gradient:
            raise DataError(f"{path}: --gradient takes a bare shape, and this is a solver's mesh. Give the STL.")
        needed = "surface" if wishes.needs_surface else wishes.only
        if held and needed is not None and needed not in held:
            raise DataError(
                f"{path}: it holds no {needed} cells. Leave out the flag that asks for them, or give the STL."
            )
        return [part for part in held or self._wanted if part in self._wanted] or self._model.checked_parts(held)

    def _on_the_surface(self, name: str, shape: Shape) -> tuple[dict[str, Saver], Forces]:
        wishes, savers, sensitivities = self._wishes, {}, {}
        if wishes.forces_only:
            return {}, self._model.forces(shape)
        surface = self._model.surface(shape)
        arrays = ({} if surface.novelty is None else {"novelty": surface.novelty}) | surface.fields
        if of := wishes.gradient:
            gradient, triangles = self._model.gradient(shape, of), Polygons.of_faces(*shape.case.triangles())
            width = wishes.smoothing or USUAL_SMOOTHING * longest_side(shape.case.info.geometry)
            sensitivities[of] = gradient.sensitivity(surface.centers, surface.normals, width)
            arrays[f"{of}_sensitivity"] = sensitivities[of]
            by_vertex = {f"{of}_gradient": gradient.by_vertex}
            savers["gradient"] = partial(
                export.save_polygons, polygons=triangles, arrays=by_vertex, section="PointData"
            )
        savers["surface"] = partial(export.save_polygons, polygons=surface.polygons, arrays=arrays)
        if wishes.reporter:
            savers["report"] = partial(wishes.reporter, name, self._trained, shape, surface, sensitivities)
        return dict(savers), surface.forces

    def _save_on_grid(self, case: Case, path: Path) -> None:
        fields = self._model.volume(case, grid_centers(self._box))
        export.save_grid(path, grid_axes(self._box), fields, _has_value(fields))

    def _save_on_mesh(self, case: Case, source: Source, path: Path) -> None:
        centers = volume_of(source, self._reader.raw, case.origin, with_fields=False).arrays["volume_mesh_centers"]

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

        save_on_cells(path, source.blocks_of("volume"), self._reader.raw.mesh_scale, pieces())


def cells_of(shape: Shape, forces: Forces) -> dict[str, Any]:
    """For a table."""
    info = shape.case.info
    cells = forces.values | condition_columns(info.conditions) | {"warnings": " ".join(info.warnings)}
    return (
        cells | interval_columns(forces.intervals) | {"similar": " ".join(name for name, _ in shape.likeness.similar)}
    )


def _has_value(fields: dict[str, np.ndarray]) -> np.ndarray:
    """A mask (N,) of the points that lie within the box and outside the body."""
    values = next(iter(fields.values()))
    return np.isfinite(values).reshape(len(values), -1).all(axis=1)
