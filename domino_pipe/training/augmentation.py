"""Mirrored cases, which keep a model from memorising its few shapes."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.mirroring import field_signs, mirror_signs
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.data.batch import Sample
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError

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
_REMEDY = "Set train.mirror=null to train without mirror images."


class Mirror:
    """Reflects a sample in the boxes' common mid-plane, as if the mirrored case had been solved.

    `accepted` is `data.accept`.
    """

    def __init__(self, axis_name: str, normalization: Normalization, accepted: Collection[str] = ()) -> None:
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
            for field in normalization.fields(part):
                signs = field_signs(field, axis, accepted, "data", _REMEDY)
                places = [place for place, sign in enumerate(signs, field.first) if sign < 0]
                self._flips += [(f"{part}_fields", place, float(-2 * shift[place] * scale[place])) for place in places]
        self._condition_rows: list[int] = []
        ranges, first = normalization.condition_ranges(), 0
        for name, components in normalization.references.items():
            if np.any(ranges[first : first + len(components)]):  # zero is its own image
                signs = mirror_signs(name, len(components), axis, accepted, "data", _REMEDY)
                self._condition_rows += [row for row, sign in enumerate(signs, first) if sign < 0]
            first += len(components)

    def check_inflow(self, cases: Iterable[Case], forces: ForcesConfig) -> None:
        """Refuses a stream that crosses the plane, unless a condition tells the model which way it crosses."""
        for case in cases:
            direction = case.info.force_reference.get("drag_direction") or forces.drag_direction or (1, 0, 0)
            is_vector = len(case.info.conditions.get("inlet_velocity", ())) == 3
            if not is_vector and abs(direction[self._axis]) > 1e-6 * np.linalg.norm(direction):
                raise ConfigError(
                    f"train.mirror: the stream of {case.name} runs along {list(direction)}, so in the mirror image in "
                    f"{'xyz'[self._axis]} it would come from another side, and no condition would say so. Prepare the "
                    f"cases with inlet_velocity as a vector, or choose another axis. {_REMEDY}"
                )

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
