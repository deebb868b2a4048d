"""Keeps a model from memorising its few shapes: mirrored cases, and noise on what measures the shape."""

import numpy as np
import torch

from domino_pipe.data.batch import Sample
from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.data.normalization import Normalization
from domino_pipe.errors import ConfigError
from domino_pipe.kernels.sampling import random_key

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
        for key, column in (("surface_fields", f"tau_{axis_name}"), ("volume_fields", "uvw"[axis])):
            if column in normalization.columns.get(key, ()):
                place, (shift, scale) = normalization.columns[key].index(column), normalization.terms(key)
                self._flips.append((key, place, float(-2 * shift[place] * scale[place])))
        sizes = [len(values) for values in normalization.references.values()]
        self._condition_rows = [sum(sizes[:place]) + axis for place, size in enumerate(sizes) if size == 3]

    def __call__(self, sample: Sample) -> Sample:
        """Edits the sample in place."""
        for key, place, offset in self._flips:
            if (values := sample.get(key)) is not None and values.numel():
                column = values.select(-1, place).neg_()
                if offset:
                    column.add_(offset)
        for key in ("sdf_surf_grid", "sdf_grid", "sdf_body_grid"):
            if (grid := sample.get(key)) is not None:
                sample[key] = grid.flip(self._axis)
        bounds, conditions = sample["body_min_max"], sample["global_params_values"]
        assert bounds is not None and conditions is not None
        bounds[:, self._axis] = bounds[:, self._axis].flip(0)
        for row in self._condition_rows:
            conditions[row].neg_()
        return sample


class AugmentedDataset(DoMINODataset):
    """Its choices follow from the seed, the epoch and the case's name, and so are the same on any number of ranks."""

    mirror: Mirror | None = None
    noise: dict[str, tuple[float, tuple[int, ...]]] | None = None  # by key: its standard deviation and shape

    def sample(self, index: int, epoch: int = 0) -> Sample:
        sample, key = super().sample(index, epoch), random_key(self.config.seed, epoch, self.names[index], "augment")
        generator = np.random.default_rng(key)
        for name, (deviation, shape) in (self.noise or {}).items():
            values = torch.from_numpy(deviation * generator.standard_normal(shape, np.float32))
            sample[name] = (
                values if self.device.type == "cpu" else values.pin_memory().to(self.device, non_blocking=True)
            )
        return self.mirror(sample) if self.mirror is not None and key & 1 else sample
