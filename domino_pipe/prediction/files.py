"""`predict`: from STLs and meshes to VTP, VTU and a table of forces."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from domino_pipe.config.coercion import plain
from domino_pipe.errors import ConfigError, DataError, listing, log, printable, warn
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.geometry.repair import longest_side
from domino_pipe.inference.conditions import Conditions, combinations, condition_columns, name_ending
from domino_pipe.inference.export import fields as export
from domino_pipe.inference.export.volumes import save_on_cells
from domino_pipe.inference.export.vtu_writer import Facts
from domino_pipe.inference.forces import Forces, patch_ids_of
from domino_pipe.inference.gradient import USUAL_SMOOTHING, check_differentiable, gradient_of
from domino_pipe.inference.references import check_area_is_known
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.shape_model import ShapeModel, SurfacePrediction
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.inference.uncertainty.intervals import interval_columns
from domino_pipe.ingest.discovery.layout import segments_of
from domino_pipe.ingest.parts import volume_of
from domino_pipe.ingest.source import Source
from domino_pipe.prediction.batch_jobs import run_jobs
from domino_pipe.prediction.folder import POLAR_SIGNATURE, PredictionFolder, Saver
from domino_pipe.prediction.inputs import Input, InputReader, files_for, is_shape, result_names, short_enough
from domino_pipe.prediction.polars import Polar, polars_in
from domino_pipe.prediction.queries import grid_axes, grid_centers
from domino_pipe.prediction.results import Inputs, Names, Result, Row
from domino_pipe.runtime.distributed.manager import failing_together, gather_from_ranks, join_ranks
from domino_pipe.runtime.files import check_replaceable
from domino_pipe.store.description import digest
from domino_pipe.version import VERSION

# Takes a result's name, the model, the shape, its surface, any sensitivities (S,) by coefficient, and a page's path.
Reporter = Callable[[str, ShapeModel, Shape, SurfacePrediction, dict[str, np.ndarray], Path], None]
PolarReporter = Callable[[TrainedModel, Sequence[Polar], Path], None]  # likewise: the sweeps, and a page's path
_IN_THE_MESH = ("cd", "cl", "reference_area", "reference_length")


@dataclass(frozen=True)
class PredictOptions:
    """What to make of each file, as the flags of `predict` say."""

    only: str | None = None
    forces_only: bool = False
    gradient: str | None = None
    smoothing: float | None = None
    reporter: Reporter | None = None
    polar_reporter: PolarReporter | None = None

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


class Job(NamedTuple):
    path: Path
    names: list[Names]
    conditions: Conditions
    inputs: Inputs

    @property
    def name(self) -> str:
        return self.names[0].usual

    def cells(self) -> dict[str, Any]:
        return {
            "file": self.path.name,
            "folder": str(self.path.absolute().parent.resolve()),
            "inputs": str(self.inputs),
        }


class Prepared(NamedTuple):
    found: Input
    parts: Sequence[str]  # to predict
    shape: Shape


class FilePredictor:
    def __init__(
        self, trained: TrainedModel, reader: InputReader, options: PredictOptions, chunk_size: int | None = None
    ) -> None:
        self._trained, self._reader, self._options = trained, reader, options
        self._model = ShapeModel(trained, chunk_size, reader.settings)
        self._model.checked_parts(options.only, also=["surface"] * options.needs_surface)
        self._wanted = self._model.checked_parts("surface" if options.forces_only else options.only)
        if "surface" in self._wanted:
            check_area_is_known(trained, reader.settings.references)
        if options.gradient:
            check_differentiable(trained, options.gradient)

    def predict(self, paths: Sequence[Path], out: Path, given: dict[str, Any]) -> list[dict[str, str]]:
        """Returns their rows of `forces.csv`. A bad file stops no other: one DataError at the end lists them."""
        keeps_table, failures, geometry = join_ranks().rank == 0, [], self._reader.geometry
        with failing_together():
            files, runs = files_for(paths), combinations(given, self._trained.normalization, self._trained.inflow)
            stems, shapes = result_names(files, list(runs)), list(filter(is_shape, files))
            if geometry and len(shapes) == len(files):
                warn(f"--geometry: no effect, since {listing(files)} is a shape. It is meant for a solver's mesh.")
            names = [short_enough(stem + ending) for stem in stems for ending in runs]
            folder = PredictionFolder(out, self._trained.label)
            folder.recover()
            folder.check(names, [*files, geometry] if geometry else files)
            jobs = [job for pair in zip(files, stems, strict=True) for job in self._jobs(*pair, runs)]
        # Another job may be changing the table, so the first rank's reading of it serves all.
        left = gather_from_ranks([at for at, job in enumerate(jobs) if keeps_table and not self._is_done(folder, job)])
        jobs = [jobs[at] for at in left[0]]
        if done := len(names) - len(jobs):
            log.info(f"{out}: {done} of {len(names)} results were already done, and are skipped.")
        with contextlib.closing(folder), failing_together(), contextlib.ExitStack() as stack:
            stack.callback(folder.publish)
            for outcome in run_jobs(
                "predict",
                [job.path for job in jobs],
                lambda at, earlier: self._prepared(jobs[at], earlier, shapes),
                lambda at, prepared: self._result(folder, at, jobs[at], prepared),
                self._trained.device,
            ):
                job = jobs[outcome.place]
                failures += [outcome.failure] if outcome.failure else []
                if keeps_table and outcome.failure:
                    folder.enter_failure(Result(job.names, job.cells(), {}))
                elif keeps_table:
                    folder.enter(Result(job.names, *outcome.result))
        with failing_together():
            if keeps_table and any("alpha" in conditions.with_angles for conditions in runs.values()):
                folder.draw_polars(self._draw_polars)
        for name, taken in folder.names.items():
            if taken != name:
                log.info(f"{out}: '{name}' is of other conditions or of another file, so the new one is '{taken}'.")
        if failures:
            raise DataError("\n".join(dict.fromkeys(failures)))
        return folder.rows_of(names)

    def _draw_polars(self, rows: Iterable[Row], path: Path) -> None:
        if self._options.polar_reporter and (polars := polars_in(rows, self._trained)):
            check_replaceable(path, POLAR_SIGNATURE)
            self._options.polar_reporter(self._trained, polars, path)

    def _jobs(self, path: Path, stem: str, runs: dict[str, Conditions]) -> Iterator[Job]:
        options, reader, content = self._options, self._reader, "unreadable"
        with contextlib.suppress(OSError):  # the file's own turn will report it
            sources = [path, reader.geometry] if reader.geometry and not is_shape(path) else [path]
            content = digest(list(map(_mark, sources)))[:12]
        settings = digest([VERSION, self._trained.fingerprint, plain(reader.raw)])[:8]
        derivative = f"{options.gradient}-{options.smoothing or 0}" if options.gradient else ""
        home = path.absolute().parent.resolve()
        stems = [printable(own) for own in (stem, f"{home.name}_{stem}", f"{home.name}_{digest(str(home))[:6]}_{stem}")]
        for ending, conditions in runs.items():
            inputs = Inputs(content, settings, digest([conditions, reader.settings.references])[:8], derivative)
            endings = ending, name_ending(conditions.values)
            yield Job(
                path, [Names(own, *(short_enough(own + end) for end in endings)) for own in stems], conditions, inputs
            )

    def _is_done(self, folder: PredictionFolder, job: Job) -> bool:
        """A solver's mesh is always redone, and so is all for a model whose code may have changed."""
        if not is_shape(job.path) or self._trained.config.model.factory is not None:
            return False
        options = self._options
        kinds = [] if options.forces_only else [*self._wanted, *["gradient"] * bool(options.gradient)]
        for name in (name for names in job.names for name in (names.usual, names.full)):
            if row := folder.finished(name, job.inputs, kinds + ["report"] * bool(options.reporter)):
                folder.names[job.name] = name
                if row.get("warnings"):
                    warn(f"{job.path}: {row['warnings']}")
                return True
        return False

    def _prepared(self, job: Job, earlier: Prepared | None, shapes: list[Path]) -> Prepared:
        """`earlier` is the same file under other conditions."""
        found = earlier.found if earlier else self._reader.read(job.path, shapes)
        parts, former = self._parts_for(job.path, found), earlier.shape if earlier else None
        origin, with_forces = str(job.path), "surface" in parts
        shape = self._model.shape_of(found.triangles, job.conditions, origin, found.surface, former, with_forces)
        return Prepared(found, parts, shape)

    def _result(
        self, folder: PredictionFolder, number: int, job: Job, prepared: Prepared
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """Its cells of the table, and where its files wait."""
        found, wanted, shape = prepared
        savers, cells = self._on_the_surface(job.name, shape) if "surface" in wanted else ({}, {})
        if "volume" in wanted and "volume" in found.parts:
            savers["volume"] = partial(self._save_on_mesh, shape, found.source)
        elif "volume" in wanted:
            savers["volume"] = partial(self._save_on_grid, shape)
        cells |= job.cells()
        return cells, folder.save(number, savers, cells)

    def _parts_for(self, path: Path, found: Input) -> Sequence[str]:
        held, options = found.parts, self._options
        if held and options.gradient:
            raise DataError(f"{path}: --gradient takes a bare shape, and this is a solver's mesh. Give the STL.")
        needed = "surface" if options.needs_surface else options.only
        if held and needed is not None and needed not in held:
            raise DataError(
                f"{path}: it holds no {needed} cells. Leave out the flag that asks for them, or give the STL."
            )
        return [part for part in held or self._wanted if part in self._wanted] or self._model.checked_parts(held)

    def _on_the_surface(self, name: str, shape: Shape) -> tuple[dict[str, Saver], dict[str, Any]]:
        """What saves each of its files, and its cells of the table."""
        model, options, sensitivities = self._model, self._options, {}
        savers: dict[str, Saver] = {}
        if options.forces_only:
            return savers, _table_cells(shape, model.forces(shape))
        surface = model.surface(shape)
        assert surface.cells.polygons is not None
        arrays = {} if surface.novelty is None else {"novelty": surface.novelty}
        arrays["Cp"] = model.cp(surface)
        arrays["patch_id"] = patch_ids_of(shape.case, surface.cells).astype(np.int32)
        arrays |= model.physical(shape, "surface", surface.fields)
        if of := options.gradient:
            gradient = gradient_of(self._trained, shape, of, model.chunk_size)
            width = options.smoothing or USUAL_SMOOTHING * longest_side(shape.case.info.geometry)
            sensitivities[of] = gradient.sensitivity(
                surface.cells.centers.numpy(), surface.cells.normals.numpy(), width
            )
            arrays[f"{of}_sensitivity"] = sensitivities[of]
            triangles, by_vertex = (
                Polygons.of_faces(*shape.body.whole.mesh()),
                {f"{of}_gradient": gradient.by_vertex},
            )
            savers["gradient"] = partial(export.save_polygons, triangles, by_vertex, section="PointData")
        savers["surface"] = partial(
            export.save_polygons, surface.cells.polygons, arrays, facts=self._facts(shape, surface.forces)
        )
        if options.reporter:
            savers["report"] = partial(options.reporter, name, model, shape, surface, sensitivities)
        return savers, _table_cells(shape, surface.forces)

    def _facts(self, shape: Shape, forces: Forces) -> Facts:
        """What a reader of the surface's file must know to understand it."""
        numbers = {name: [value] for name in _IN_THE_MESH if (value := forces.values[name]) is not None}
        return {
            **shape.conditions.with_angles,
            **numbers,
            "patch_names": forces.patches,
            "model": [self._trained.label],
        }

    def _save_on_grid(self, shape: Shape, path: Path) -> None:
        fields = self._model.volume(shape, grid_centers(self._trained.normalization))
        export.save_grid(path, grid_axes(self._trained.normalization), fields, _has_value(fields))

    def _save_on_mesh(self, shape: Shape, source: Source, path: Path) -> None:
        volume = volume_of(source, self._reader.raw, shape.case.origin, shape.case.span_axis, with_fields=False)
        centers = volume.arrays["volume_mesh_centers"]

        def blocks() -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
            missing = 0
            for points, fields in self._model.volume_in_blocks(shape, centers):
                missing += int((~_has_value(fields)).sum())
                yield points, fields
            if missing:
                warn(
                    f"{shape.case.origin}: {missing} of {len(centers)} cells lie beyond the model's volume box or "
                    "inside the body, and hold NaN."
                )

        save_on_cells(path, source.blocks_of("volume"), self._reader.raw.mesh_scale, blocks())


def _table_cells(shape: Shape, forces: Forces) -> dict[str, Any]:
    cells = forces.values | condition_columns(shape.conditions.with_angles)
    cells |= {"warnings": " ".join(shape.case.info.warnings)} | interval_columns(forces.intervals)
    cells |= {"similar": " ".join(name for name, _ in shape.ood.similar)}
    cells |= {"force_units": shape.force_units, "notes": " ".join(shape.notes())}
    cells["strangeness"] = shape.ood.strangeness if shape.ood.similar else None
    return cells | {f"cd_patch_{name}": share for name, share in forces.by_patch(shape, "cd").items()}


def _mark(path: Path) -> Any:
    """What changes when a file does. A solver's mesh may be too large to read for that alone."""
    if is_shape(path):
        return xxhash.xxh3_128_hexdigest(path.read_bytes())
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, segments_of(path))]


def _has_value(fields: dict[str, np.ndarray]) -> np.ndarray:
    """A mask (N,) of the points that lie within the box and outside the body."""
    values = next(iter(fields.values()))
    return np.isfinite(values).reshape(len(values), -1).all(axis=1)
