"""Mirrored cases and random inputs, which keep a model from memorising its few shapes."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from domino_pipe.cases.case import Case
from domino_pipe.cases.mirroring import field_signs, mirror_signs
from domino_pipe.config.schema import ForcesConfig
from domino_pipe.data.batch import Sample
from domino_pipe.data.dataset import DoMINODataset, Draw
from domino_pipe.data.keys import POSITION_KEYS
from domino_pipe.data.normalization import Normalization
from domino_pipe.data.packed_flow import cells_of
from domino_pipe.data.sampling.tasks import WHOLE, Shard
from domino_pipe.errors import ConfigError
from domino_pipe.kernels.cpu.layouts import reverse
from domino_pipe.models.contract import Network
from domino_pipe.runtime.devices import to_device
from domino_pipe.training.folds import MEMBER_WEIGHTS
from domino_pipe.training.loss import WHOLE_ROWS

_VECTORS = (
    "surface_normals",
    "pos_surface_center_of_mass",
    "surface_neighbors_normals",
    "pos_volume_closest",
    "pos_volume_center_of_mass",
    "flow_shift",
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
        self._flips += [(key, axis, float(normalization.box_of(key)[:, axis].sum())) for key in POSITION_KEYS]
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

    def __call__(self, sample: dict[str, Any]) -> dict[str, Any]:
        """Edits the sample's tensors or NumPy arrays in place."""
        present = {key: values for key, values in sample.items() if values is not None and math.prod(values.shape)}
        for key, place, offset in self._flips:
            if key in present:
                column = present[key][..., place]
                column *= -1
                if offset:
                    column += offset
        for key in present.keys() & _GRIDS:
            _reverse(present[key], self._axis)
        if "packed_flow" in present:
            lines = present["packed_flow"]
            _reverse(lines if self._axis < 2 else cells_of(lines), self._axis)
        if "body_min_max" in present:
            _reverse(present["body_min_max"][:, self._axis], 0)
        for row in self._condition_rows if "global_params_values" in present else ():
            condition = present["global_params_values"][row]
            condition *= -1
        return sample

    def half_the_time(self, sample: dict[str, Any], generator: np.random.Generator) -> dict[str, Any]:
        """A transform. It goes by the generator's seed, and so takes none of its numbers."""
        seed: Any = generator.bit_generator.seed_seq
        return self(sample) if seed.entropy & 1 else sample


class AugmentedDataset(DoMINODataset):
    """Its batches are those of training: half mirrored, with the model's random inputs and the members' weights.

    It works on whole batches, and on a CPU through NumPy, since each call of torch would take the GIL from the step.
    Only a model's own `augment` needs the samples one by one. So take batches from it, and not single samples.

    Args:
        weights: (cases, members), if the members leave out folds.
    """

    def __init__(
        self, *arguments: Any, network: Network, mirror: Mirror | None, weights: np.ndarray | None, **options: Any
    ) -> None:
        def augmented(sample: Sample, generator: np.random.Generator) -> Sample:
            return network.augment(mirror.half_the_time(sample, generator) if mirror else sample, generator)

        super().__init__(*arguments, transform=augmented if network.augments else None, **options)
        self._network, self._weights = network, weights
        self._mirror = None if network.augments else mirror

    def batch(self, draws: Sequence[Draw], shard: Shard = WHOLE) -> Sample:
        batch, indices = super().batch(draws, shard), [draw.case for draw in draws]
        purpose = "inputs" if self._network.augments else "augment"  # so that the two never draw the same numbers
        generators = [self._generator(draw, purpose) for draw in draws]
        if self._mirror:
            arrays = {key: own.numpy() if own.is_cpu else own for key, own in batch.items() if own is not None}
            for place, generator in enumerate(generators):
                self._mirror.half_the_time({key: values[place] for key, values in arrays.items()}, generator)
        drawn = list(map(self._network.random_inputs, generators))
        inputs = {key: np.array([own[key] for own in drawn]) for key in drawn[0]}
        if self._weights is not None:
            inputs[MEMBER_WEIGHTS] = self._weights[indices]
        for part in self.config.parts if shard != WHOLE else ():
            inputs[WHOLE_ROWS[part]] = np.array([self._whole_rows(index, part) for index in indices])
        return batch | {key: to_device(values, self.device) for key, values in inputs.items()}

    def _whole_rows(self, index: int, part: str) -> int:
        """The real rows of a sample, in all its shards."""
        return self.with_view(
            index, lambda _, view: view.table(part).picks(view.points(part)) if part in view.parts else 0
        )


def _reverse(values: Any, axis: int) -> None:
    if not isinstance(values, np.ndarray):
        values[...] = values.flip(axis)
    elif values.flags.c_contiguous:
        reverse(values, axis)
    else:
        values[...] = np.flip(values, axis)
