"""From a user's triangles to the body that a model sees. What cannot be right is refused on the way."""

import contextlib

import numpy as np

from domino_pipe.cases.case import Case, CaseInfo
from domino_pipe.cases.skin import skin_geometry, with_skin
from domino_pipe.config.findings import refuse_unless_accepted
from domino_pipe.config.schema import RawConfig
from domino_pipe.errors import DataError, log
from domino_pipe.geometry.halves import Mirrored
from domino_pipe.geometry.outlines import is_outline
from domino_pipe.geometry.placing import Placing
from domino_pipe.geometry.repair import Triangles
from domino_pipe.geometry.sewing import sewn
from domino_pipe.inference.conditions import Conditions
from domino_pipe.inference.context_points import sorted_geometry
from domino_pipe.inference.shape import Body, bare
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.inference.uncertainty.fitting import Fitter
from domino_pipe.inference.uncertainty.range_warnings import check_gaps, check_place, check_size
from domino_pipe.ingest.chain import Chain
from domino_pipe.ingest.parts import Part

_WIDEST_SEAM, _USUAL_CELLS = 0.12, 100  # of a cell; and along the surface box, for a model without a grid
_NEARLY_ALL = 0.995  # of a solver's surface is wetted, however narrow its gaps are


class Bodies:
    def __init__(self, trained: TrainedModel, raw: RawConfig) -> None:
        self._trained, self._raw, self._fitter = trained, raw, Fitter(trained, raw.half_model)

    def checked(self, triangles: Triangles | None, origin: str, surface: Part | None, conditions: Conditions) -> Body:
        """Of a shape, of a solver's surface, or of both."""
        normalization, raw, whole = self._trained.normalization, self._raw, self._new_case(origin, conditions)
        closed = triangles and self._sewn(triangles, origin)
        try:
            mirror = Chain(whole, raw.half_model, accepted=raw.accept).add_body(closed, origin, surface)
        except DataError:  # a shape in another place may seem to be a half that misses its plane
            self.refuse_if_misplaced(triangles, origin, conditions)
            raise
        normalization.check_dimensions(whole)
        if self._fitter.is_suspect(whole):
            self.refuse_if_misplaced(triangles, origin, conditions)
        check_size(whole, normalization, raw.geometry_scale if triangles else raw.mesh_scale)
        body = self.wetted(whole, mirror)._replace(sewn=None if closed is triangles else closed)
        check_place(body.wetted, normalization, raw.accept)
        if surface is None:
            check_gaps(body.wetted, self._trained.training_set["slot_share"], raw.accept)
        if triangles is None and body.wetted.info.geometry["area"] < _NEARLY_ALL * whole.info.geometry["area"]:
            log.info(f"{origin}: some of its cells lie inside the body, so it is taken as a shape, and not as a mesh.")
            return body._replace(wetted=bare(body.wetted))
        return body

    def wetted(self, whole: Case, mirror: Mirrored | None = None) -> Body:
        cell, skin, wetted = self._trained.shapes.cell, None, whole
        if whole.info.geometry.get("skin_for_cell") != cell:  # a stored case may be its skin already
            arrays, measures, skin = skin_geometry(whole, cell)
            wetted = with_skin(whole, arrays, measures, cell)
        if self._trained.network.couples_points and whole.span_axis is None:  # an outline has one order already
            wetted.arrays |= sorted_geometry(wetted)
        return Body(mirror, whole, skin, wetted)

    def refuse_if_misplaced(self, triangles: Triangles | None, origin: str, conditions: Conditions) -> None:
        """If other units, other axes or another origin would make it like the training shapes."""
        if triangles is None or "misplaced_shape" in self._raw.accept:
            return
        given, fit = self._new_case(origin, conditions), None
        with contextlib.suppress(DataError):  # which the caller reports
            Chain(given).add_body(triangles, origin)
            self._trained.normalization.check_dimensions(given)
            fit = self._fitter.fit(given)
        if fit is None:
            return
        settings = (triangles.placing or Placing()).then(fit.placing).settings(self._trained.axes)
        remedy = "give" if triangles.placing else "scale, turn and shift the vertices as a file would be by"
        text = f"{origin}: {', and '.join(fit.faults)}. To fit it to the training shapes, {remedy} {settings}."
        refuse_unless_accepted("misplaced_shape", (), text)

    def _sewn(self, triangles: Triangles, origin: str) -> Triangles:
        if is_outline(triangles.faces):
            return triangles
        longest = np.ptp(self._trained.normalization.surface_box, axis=0).max()
        return sewn(triangles, _WIDEST_SEAM * (self._trained.shapes.cell or longest / _USUAL_CELLS), origin)

    def _new_case(self, origin: str, conditions: Conditions) -> Case:
        known = self._trained.training_set
        info = CaseInfo(conditions.values, source_units=known["source_units"], force_reference=known["force_reference"])
        return Case("shape", origin, {}, info, is_solved=False)
