"""Mirrored cases, which keep a model from memorising its few shapes."""

import re
from typing import Any

import numpy as np

from domino_pipe.data.batch import Sample
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError, warn

_VECTORS = (
    "surface_mesh_centers",
    "surface_normals",
    "pos_surface_center_of_mass",
    "surface_mesh_neighbors",
    "surface_neighbors_normals",
    "volume_mesh_centers",
    "pos_volume_closest",
    "pos_volume_center_of_mass",
)
_GRIDS = ("sdf_surf_grid", "sdf_grid", "sdf_body_grid", "ideal_flow")


class Mirror:
    """Reflects a sample in the boxes' common mid-plane, as if the mirrored case had been solved."""

    def __init__(self, axis_name: str, normalization: Normalization) -> None:
        axis = self._axis = "xyz".index(axis_name)
        surface, volume = (np.array(box)[:, axis] for box in (normalization.surface_box, normalization.volume_box))
        if abs(surface.mean() - volume.mean()) > 1e-6 * np.ptp(surface):
            raise ConfigError(
                f"train.mirror: the boxes are centred at {axis_name} = {surface.mean():g} and {volume.mean():g}. Set "
                "data.surface_box and data.volume_box symmetric about the plane, or set train.mirror=null."
            )
        # key, last-axis index, offset: the image of x is offset - x
        self._flips = [(key, axis, 0.0) for key in _VECTORS]
        self._flips += [(key, axis, float(surface.sum())) for key in ("geometry_coordinates", "body_min_max")]
        for part in normalization.parts:
            shift, scale = normalization.terms(f"{part}_fields")
            for field in filter(lambda field: field.is_vector, normalization.fields(part)):
                place = field.first + axis
                self._flips.append((f"{part}_fields", place, float(-2 * shift[place] * scale[place])))
                if re.search("vortic|curl", field.name, re.IGNORECASE):
                    warn(f"'{field.name}' is mirrored as a velocity is, but a curl is not. Set train.mirror=null.")
        sizes = [len(values) for values in normalization.references.values()]
        self._condition_rows = [sum(sizes[:place]) + axis for place, size in enumerate(sizes) if size == 3]

    def __call__(self, sample: Sample) -> Sample:
        """Edits the sample in place."""
        present = {key: values for key, values in sample.items() if values is not None and values.numel()}
        for key, place, offset in self._flips:
            if key in present:
                column = present[key].select(-1, place).neg_()
                if offset:
                    column.add_(offset)
        for key in present.keys() & _GRIDS:
            sample[key] = present[key].flip(self._axis)
        if "body_min_max" in present:
            bounds = present["body_min_max"]
            bounds[:, self._axis] = bounds[:, self._axis].flip(0)
        for row in self._condition_rows if "global_params_values" in present else ():
            present["global_params_values"][row].neg_()
        return sample

    def half_the_time(self, sample: Sample, generator: np.random.Generator) -> Sample:
        """A transform. It goes by the generator's seed, and so takes none of its numbers."""
        seed: Any = generator.bit_generator.seed_seq
        return self(sample) if seed.entropy & 1 else sample
