"""From a sample's scaled fields back to the solver's units, and to forces."""

from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.forces import Reference, Stresses, integrate
from domino_pipe.cases.units import by_source_name, unit_terms
from domino_pipe.config.schema import DataConfig, ForcesConfig
from domino_pipe.data.batch import Sample
from domino_pipe.data.cache.diagnostics import cached_diagnostics
from domino_pipe.data.cache.folder import Cache
from domino_pipe.data.cases.units import require_known_units
from domino_pipe.data.keys import MOTION_KEY
from domino_pipe.data.normalization import Normalization, beside
from domino_pipe.errors import ConfigError, DataError, listing
from domino_pipe.ingest.checks.declared import is_curated
from domino_pipe.ingest.checks.physics import has_thinned_surface
from domino_pipe.kernels.arrays import to_host

_FORCE_KEYS = ("surface_mesh_centers", "surface_normals", "surface_areas", "surface_weights")


def physical_fields(case: Case, normalization: Normalization, part: str, values: Any) -> dict[str, Any]:
    require_known_units([case])
    _check_columns(normalization, part, values)
    fields = normalization.fields(part)
    factor, offset = beside(values, unit_terms(fields, case.info).astype(np.float32))
    return by_source_name(fields, normalization.unscale(f"{part}_fields", values) * factor + offset, case.info)


def reference_for(case: Case, cache: Cache, fallback: ForcesConfig) -> Reference:
    require_known_units([case])
    if is_curated(case) and has_thinned_surface(case, fallback, cached_diagnostics(case, cache)):
        raise DataError(
            f"{case.origin}: its surface cells are only some of the body's, so they do not add up to its forces. "
            "Use a file with the whole surface."
        )
    return Reference.of(case, fallback)


def estimated_forces(
    case: Case, reference: Reference, normalization: Normalization, config: DataConfig, sample: Sample, values: Any
) -> dict[str, float]:
    """The one force integral, in which each cell's area counts as often as its weight says."""
    if absent := [key for key in _FORCE_KEYS if sample.get(key) is None]:
        raise ConfigError(f"sample: forces need {listing(absent)}. Add that to keys=, for a case that has a surface.")
    if config.normals == "as_stored" and case.info.normal_sign != 1:
        raise ConfigError(f"data.normals: those that {case.origin} stores do not point outward. Set it to outward.")
    _check_columns(normalization, "surface", values)
    centers, normals, areas, weights = (to_host(sample[key]) for key in _FORCE_KEYS)
    fields = to_host(values)
    if fields.size != weights.size * fields.shape[-1]:
        raise ConfigError(f"values: their shape is {fields.shape}, but the sample has {weights.shape} rows.")
    if weights.size != weights.shape[-1]:
        raise ConfigError(f"sample: it is a batch of {len(weights)}. Give one sample at a time.")
    is_real = weights.reshape(-1) > 0
    centers, normals, fields = (own.reshape(len(is_real), own.shape[-1])[is_real] for own in (centers, normals, fields))
    centers = normalization.unscale("surface_mesh_centers", centers)
    stresses = Stresses.of(normalization.fields("surface"), normalization.unscale("surface_fields", fields))
    if sample.get(MOTION_KEY) is not None:  # the reference's axes are those of the case as it was solved
        turn, shift = np.hsplit(to_host(sample[MOTION_KEY]).reshape(3, 4), [3])
        centers, normals = (centers - shift.T) @ turn, normals @ turn
        stresses = stresses._replace(shear=stresses.shear @ turn)
    loads = integrate(centers, normals, (areas * weights).reshape(-1)[is_real], stresses)[0]
    return reference.coefficients(loads) | reference.forces(loads)


def _check_columns(normalization: Normalization, part: str, values: Any) -> None:
    if part not in normalization.parts:
        raise ConfigError(f"part: the dataset has no fields of a {part!r}. Give {listing(normalization.parts)}.")
    columns, shape = normalization.columns[f"{part}_fields"], tuple(getattr(values, "shape", ()))
    if shape[-1:] != (len(columns),):
        raise ConfigError(f"values: their shape is {shape}. Give (..., {len(columns)}), for {listing(columns, 20)}.")
