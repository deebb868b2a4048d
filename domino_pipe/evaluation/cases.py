"""Scores one case on all its cells: the errors of its fields, its coefficients, and if asked, the fields themselves."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference, Stresses, integrate
from domino_pipe.data.batch import Sample
from domino_pipe.data.cache.view import CaseView
from domino_pipe.data.sampling.sampler import Sampler
from domino_pipe.errors import DataError
from domino_pipe.evaluation.exporting import EXPORTED_ARRAYS, export_fields
from domino_pipe.evaluation.scores import RelativeErrors, field_scores, finite
from domino_pipe.evaluation.source_order import InSourceOrder
from domino_pipe.evaluation.submission import Submission
from domino_pipe.inference.evaluator import Evaluator, Inputs
from domino_pipe.inference.far_field import far_field
from domino_pipe.inference.shape import Shape
from domino_pipe.inference.shape_model import ShapeModel, SurfacePrediction
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.inference.uncertainty.intervals import error_scales, interval_columns, intervals
from domino_pipe.ingest.lazy_rows import blocks_of
from domino_pipe.kernels.arrays import to_host
from domino_pipe.kernels.cpu.gather import rows_inside
from domino_pipe.kernels.cpu.jit import frozen
from domino_pipe.kernels.search import nearest
from domino_pipe.store.chunks import Span

Chunks = Iterator[tuple[Span, np.ndarray, Sample]]
Keeper = Callable[[np.ndarray, np.ndarray], None]  # takes rows of the case's arrays (N,), and their predictions
_CELLS_MATCHED_AT_ONCE = 1 << 20


class Outputs(NamedTuple):
    """Where a case's fields are written."""

    scratch: Path
    exports: dict[str, Path]  # for every part, or for none
    submission: Submission | None


class CaseScorer:
    """`volume_points` limits each volume to a fair sample of its cells.

    `from_geometry`: predictions are those that `predict` makes of the case's bare triangles.
    """

    def __init__(
        self, trained: TrainedModel, chunk_size: int | None, volume_points: int | None, from_geometry: bool
    ) -> None:
        self._trained, self._volume_points = trained, volume_points
        self._model, self._from_geometry = ShapeModel(trained, chunk_size), from_geometry
        self.fields = [field for part in trained.parts for field in trained.normalization.fields(part)]

    def score(self, sampler: Sampler, view: CaseView, outputs: Outputs | None = None) -> dict[str, Any]:
        trained, case = self._trained, view.case
        result: dict[str, Any] = dict.fromkeys((*field_scores(self.fields), "cd", "cl", "cd_true", "cl_true"))
        result["trivial"] = dict(trained.training_set["mean_coefficients"])
        needs_shape = self._from_geometry or trained.ood or trained.uncached_keys or (outputs and outputs.submission)
        shape = self._model.of_solved(view) if needs_shape else None
        inputs = {key: shape.inputs[key] for key in trained.uncached_keys} if shape else {}
        bare = None
        if shape and self._from_geometry and "surface" in trained.parts:
            bare = self._model.surface(shape, with_novelty=False)
        for part in view.parts:
            with self._written(shape, case, part, outputs) as written:
                chunks = self._chunks(sampler, view, part, inputs, bare)
                if part == "volume":
                    errors, trivial = self._errors(view, part, chunks, written)
                else:
                    predicted = np.empty((case.rows(part), self._trained.width(part)), np.float32)
                    errors, trivial = self._errors(view, part, chunks, predicted.__setitem__)
                    result |= self._coefficients(case, predicted, bare)
                    if written is not None:
                        written(np.arange(len(predicted)), predicted)
            result |= errors
            result["trivial"] |= trivial
        residuals = None if result["cd"] is None else trained.state["residuals"]
        strangeness = shape.ood.strangeness if shape and trained.ood else None
        scales = {}
        if residuals:  # on the area that the predicted coefficients are on
            area = bare.forces.values["reference_area"] if bare else result["reference_area"]
            scales = error_scales((shape or view).case, Reference.of(case, trained.config.forces, area=area))
        bounds = interval_columns(intervals(result, residuals, strangeness or 0, scales))
        return result | bounds | {"strangeness": strangeness}

    def _chunks(
        self, sampler: Sampler, view: CaseView, part: str, inputs: Inputs, bare: SurfacePrediction | None
    ) -> Chunks:
        """The predictions at the solver's cells. From a bare shape's surface, each cell takes its nearest tile's."""
        if part == "volume" or bare is None:
            evaluator = Evaluator(self._trained, sampler, view, part, self._model.chunk_size, inputs)
            yield from evaluator.chunks(self._volume_points if part == "volume" else None, self._from_geometry)
            return
        for span, chunk in sampler.chunks(view, part, _CELLS_MATCHED_AT_ONCE):
            centers = self._trained.normalization.unscale("surface_mesh_centers", chunk["surface_mesh_centers"])
            yield span, bare.fields[nearest(bare.cells.centers, to_host(centers), k=1)[0][:, 0]], chunk

    def _errors(self, view: CaseView, part: str, chunks: Chunks, keep: Keeper | None) -> tuple[Any, Any]:
        """The model's, and the trivial predictor's."""
        table, normalization = view.table(part), self._trained.normalization
        mean = np.array(normalization.statistics[f"{part}_fields"]["mean"])
        errors, trivial = RelativeErrors(normalization.fields(part)), RelativeErrors(normalization.fields(part))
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
            if keep is not None:
                keep(table.store_rows(span), predicted)
        return errors.result(), trivial.result()

    def _coefficients(self, case: Case, predicted: np.ndarray, bare: SurfacePrediction | None) -> dict[str, Any]:
        arrays, patches = case.arrays, case.info.surface_patches
        if "surface_fields" in arrays and not case.info.loads:  # a thinned surface
            return {}
        cells = arrays["surface_mesh_centers"][:], case.outward_normals(), arrays["surface_areas"][:]
        patch_ids = arrays["surface_part_ids"][:] if "surface_part_ids" in arrays else None
        reference = Reference.of(case, self._trained.config.forces)
        fields = self._trained.normalization.fields("surface")
        has_shear = any(field.name == "wall_shear" for field in fields)
        found: dict[str, Any] = {}
        by_patch: dict[str, dict[str, float | None]] = {}
        sources = {"": predicted} | ({"_true": arrays["surface_fields"][:]} if "surface_fields" in arrays else {})
        for suffix, values in sources.items():
            loads = integrate(*cells, Stresses.of(fields, values), patch_ids, len(patches))
            names: Sequence[str] = patches
            used = reference
            if bare is not None and not suffix:  # its patches are the geometry's, which a solver may have renamed
                loads, names = bare.forces.loads, bare.forces.patches
                used = reference._replace(area=bare.forces.values["reference_area"])
            found |= {name + suffix: finite(value) for name, value in used.coefficients(loads.sum(0)).items()}
            found[f"cd_friction{suffix}"] = used.friction_drag(loads.sum(0)) if has_shear else None
            for name, own in zip(names, loads, strict=False):
                by_patch.setdefault(name, {"cd": None})[f"cd{suffix}"] = used.coefficients(own)["cd"]
        solver = {f"{name}_solver": value for name, value in case.info.solver_coefficients.items()}
        return found | solver | {"reference_area": reference.area, "drag_by_part": by_patch}

    @contextlib.contextmanager
    def _written(self, shape: Shape | None, case: Case, part: str, outputs: Outputs | None) -> Iterator[Keeper | None]:
        """What the block gives to the keeper is then exported, or submitted, or both."""
        if outputs is None:
            yield None
            return
        fields, arrays = self._trained.normalization.fields(part), EXPORTED_ARRAYS if outputs.exports else ()
        with InSourceOrder(case, part, self._trained.width(part), arrays, outputs.scratch) as rows:
            yield rows.add
            if outputs.exports:
                export_fields(case, fields, rows, outputs.exports[part])
            if outputs.submission is not None:
                if shape and part == "volume":
                    self._add_far_field(shape, case, rows)
                outputs.submission.save(case, fields, rows)

    def _add_far_field(self, shape: Shape, case: Case, rows: InSourceOrder) -> None:
        normalization, first = self._trained.normalization, 0
        for centers in blocks_of(case.arrays["volume_mesh_centers"]):
            inside = rows_inside(frozen(centers), np.array(normalization.volume_box, np.float32))
            outside = np.delete(np.arange(len(centers)), inside)
            if len(outside):
                values = far_field(self._model, shape, normalization, centers[outside])
                rows.add(first + outside, values, is_scored=False)
            first += len(centers)
