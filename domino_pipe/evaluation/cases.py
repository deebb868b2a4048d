"""Scores one case on all its cells: the errors of its fields, its coefficients, and if asked, the fields themselves."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference, integrate, stresses
from domino_pipe.cases.units import in_source_terms
from domino_pipe.data.batch import Sample
from domino_pipe.data.derived.view import CaseView
from domino_pipe.data.sampling.sampler import Sampler
from domino_pipe.errors import DataError
from domino_pipe.evaluation.scores import RelativeErrors, field_scores, finite
from domino_pipe.geometry.polygons import Polygons
from domino_pipe.inference import export
from domino_pipe.inference.familiarity import UNKNOWN
from domino_pipe.inference.intervals import interval_columns, intervals
from domino_pipe.inference.shape_model import Shape, ShapeModel, SurfacePrediction
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.kernels.arrays import to_host
from domino_pipe.kernels.search import nearest
from domino_pipe.store.chunks import Span

Chunks = Iterator[tuple[Span, np.ndarray, Sample]]
_CELLS_MATCHED_AT_ONCE = 1 << 20


class CaseScorer:
    """`volume_points` limits each volume to a fair sample of its cells.

    `from_geometry`: predictions are those that `predict` makes of the case's bare triangles.
    """

    def __init__(self, trained: TrainedModel, chunk_size: int, volume_points: int | None, from_geometry: bool) -> None:
        self._trained, self._chunk_size, self._volume_points = trained, chunk_size, volume_points
        self._model, self._from_geometry = ShapeModel(trained, chunk_size), from_geometry
        self.fields = [field for part in trained.parts for field in trained.normalization.fields(part)]

    def score(self, sampler: Sampler, view: CaseView, exports: dict[str, Path]) -> dict[str, Any]:
        """`exports` names a file for each part whose fields are to be written."""
        trained, case = self._trained, view.case
        result: dict[str, Any] = dict.fromkeys((*field_scores(self.fields), "cd", "cl", "cd_true", "cl_true"))
        result["trivial"] = dict(trained.training_set["mean_coefficients"])
        shape = self._model.of_solved(view) if self._from_geometry or trained.familiarity else Shape(case, UNKNOWN)
        bare = None
        if self._from_geometry and "surface" in trained.parts:
            bare = self._model.surface(shape, with_novelty=False)
        for part in view.parts:
            keeps = part == "surface" or part in exports
            errors, trivial, kept = self._errors(view, part, self._chunks(sampler, view, part, shape, bare), keeps)
            result |= errors
            result["trivial"] |= trivial
            if keeps:
                rows, predicted = (np.concatenate(pieces) for pieces in zip(*kept, strict=True))
                result |= self._coefficients(case, predicted[np.argsort(rows)], bare) if part == "surface" else {}
            if part in exports:
                self._export(case, part, rows, predicted, exports[part])
        residuals = None if result["cd"] is None else trained.state["residuals"]
        result |= interval_columns(intervals(result, residuals, shape.likeness.strangeness))
        return result | {"strangeness": shape.likeness.strangeness if trained.familiarity else None}

    def _chunks(
        self, sampler: Sampler, view: CaseView, part: str, shape: Shape, bare: SurfacePrediction | None
    ) -> Chunks:
        """The predictions at the solver's cells. On a bare shape's surface, each cell takes its nearest piece's."""
        trained = self._trained
        if part == "volume":
            company = trained.company(shape.case, is_mesh=False) if self._from_geometry else None
            yield from trained.fields(sampler, view, part, self._chunk_size, self._volume_points, company)
        elif bare is None:
            yield from trained.fields(sampler, view, part, self._chunk_size)
        else:
            for span, chunk in sampler.chunks(view, part, _CELLS_MATCHED_AT_ONCE):
                centers = trained.normalization.unscale("surface_mesh_centers", to_host(chunk["surface_mesh_centers"]))
                yield span, bare.nondimensional[nearest(bare.centers, centers, k=1)[0][:, 0]], chunk

    def _errors(self, view: CaseView, part: str, chunks: Chunks, keeps: bool) -> tuple[Any, Any, list[Any]]:
        """The model's, the trivial predictor's, and if it `keeps` them, each chunk's store rows and predictions."""
        table, normalization = view.table(part), self._trained.normalization
        mean = np.array(normalization.statistics[f"{part}_fields"]["mean"])
        errors, trivial = RelativeErrors(normalization.fields(part)), RelativeErrors(normalization.fields(part))
        kept = []
        for span, predicted, chunk in chunks:
            if not np.isfinite(predicted).all():
                raise DataError(
                    f"{view.case.origin}: the model's {part} prediction is not finite. Check the case with `inspect`, "
                    "or train again."
                )
            if f"{part}_fields" in view.case.arrays:
                true = table.true_fields(span)
                areas = to_host(chunk["surface_areas"]) if part == "surface" else None
                errors.add(predicted, true, areas)
                trivial.add(mean, true, areas)
            if keeps:
                kept.append((table.store_rows(span), predicted))
        return errors.result(), trivial.result(), kept

    def _coefficients(self, case: Case, predicted: np.ndarray, bare: SurfacePrediction | None) -> dict[str, Any]:
        arrays, patches = case.arrays, case.info.surface_patches
        cells = arrays["surface_mesh_centers"][:], case.outward_normals(), arrays["surface_areas"][:]
        patch_ids = arrays["surface_part_ids"][:] if "surface_part_ids" in arrays else None
        reference = Reference.of(case, self._trained.config.forces)
        fields = self._trained.normalization.fields("surface")
        has_shear = any(field.scale == "shear" for field in fields)
        found: dict[str, Any] = {}
        by_patch: dict[str, dict[str, float | None]] = {}
        sources = {"": predicted} | ({"_true": arrays["surface_fields"][:]} if "surface_fields" in arrays else {})
        for suffix, values in sources.items():
            loads = integrate(*cells, stresses(fields, values), patch_ids, len(patches))
            names: Sequence[str] = patches
            if bare is not None and not suffix:  # its patches are the geometry's, which a solver may have renamed
                loads, names = bare.loads, case.info.geometry_patches
            found |= {name + suffix: finite(value) for name, value in reference.coefficients(loads.sum(0)).items()}
            found[f"cd_friction{suffix}"] = reference.friction_drag(loads.sum(0)) if has_shear else None
            for name, own in zip(names, loads, strict=False):
                by_patch.setdefault(name, {"cd": None})[f"cd{suffix}"] = reference.coefficients(own)["cd"]
        solver = {f"{name}_solver": value for name, value in case.info.solver_coefficients.items()}
        return found | solver | {"reference_area": reference.area, "drag_by_part": by_patch}

    def _export(self, case: Case, part: str, rows: np.ndarray, predicted: np.ndarray, path: Path) -> None:
        """In the source's row order: on its polygons, or on points where the case keeps no cells."""
        source_rows = case.arrays[f"{part}_source_rows"][:][rows]
        order = np.argsort(source_rows)
        rows, fields = rows[order], self._trained.normalization.fields(part)
        named = in_source_terms(fields, predicted[order], case.info)
        arrays = {"source_row": source_rows[order]} | {f"{name}_predicted": values for name, values in named.items()}
        if f"{part}_fields" in case.arrays:
            for name, true in in_source_terms(fields, case.arrays[f"{part}_fields"][:][rows], case.info).items():
                arrays |= {f"{name}_true": true, f"{name}_error": named[name] - true}
        if f"{part}_polygon_points" in case.arrays:
            polygons = Polygons(*(case.arrays[f"surface_polygon_{name}"][:] for name in Polygons._fields))
            is_kept = np.isin(np.arange(len(polygons.offsets) - 1), source_rows)
            mesh = export.polygon_mesh(polygons.subset(is_kept))
        else:
            mesh = export.point_cloud(case.arrays[f"{part}_mesh_centers"][:][rows], as_grid=part == "volume")
        export.save_mesh(export.with_arrays(mesh, arrays), path)
