"""The keys of a sample, their padding, and how samples become a batch."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch

from domino_pipe.cases.case import PARTS
from domino_pipe.config.schema import DataConfig
from domino_pipe.errors import ConfigError, DataError, suggest
from domino_pipe.kernels.columns import ColumnPlan, Output
from domino_pipe.runtime.buffers import empty

Sample = dict[str, torch.Tensor | None]

# Padding is harmless to a model that ignores the mask: areas have a logarithm, neighbours stand apart from their
# cell, normals have unit length, and geometry lies beyond any ball query. A vector's value is for its last axis.
GEOMETRY_PADDING = -100.0
_UP = (0.0, 0.0, 1.0)
POINT_KEYS: dict[str, dict[str, float | tuple[float, float, float]]] = {
    "surface": {
        "surface_mesh_centers": 0.0,
        "surface_normals": _UP,
        "surface_areas": 1.0,
        "pos_surface_center_of_mass": 0.0,
        "surface_mesh_neighbors": 1.0,
        "surface_neighbors_normals": _UP,
        "surface_neighbors_areas": 1.0,
        "surface_fields": 0.0,
        "surface_mask": False,
    },
    "volume": {
        "volume_mesh_centers": 0.0,
        "sdf_nodes": 1.0,
        "pos_volume_closest": _UP,
        "pos_volume_center_of_mass": 0.0,
        "volume_fields": 0.0,
        "volume_mask": False,
    },
    "geometry": {"geometry_coordinates": GEOMETRY_PADDING, "geometry_mask": False},
}
PADDING = {key: value for keys in POINT_KEYS.values() for key, value in keys.items()}
_VOLUME_BOX_KEYS = ("volume_min_max", "grid", "sdf_grid")
_CASE_KEYS = ("global_params_values", "global_params_reference", "body_min_max", "surface_min_max")
FLOW_KEY, PACKED_FLOW_KEYS = "ideal_flow", ("packed_flow", "flow_levels")
FLOW_KEYS = (FLOW_KEY, *PACKED_FLOW_KEYS)
_GRID_KEYS = ("surf_grid", "sdf_surf_grid", "sdf_body_grid", *FLOW_KEYS)
ALL_KEYS = (*PADDING, *_CASE_KEYS, *_GRID_KEYS, *_VOLUME_BOX_KEYS, "case_index")
DEFAULT_BODY_GRID = (73, 37, 37)


def chosen_keys(config: DataConfig, wanted: Iterable[str] | None) -> tuple[str, ...]:
    """The keys of a sample: those that are wanted with their masks and `case_index`, or all that the config gives."""
    if wanted is None:
        left_out = [*FLOW_KEYS] if config.body_grid else [*FLOW_KEYS, "sdf_body_grid"]
        left_out += [] if "volume" in config.parts else _VOLUME_BOX_KEYS
        return tuple(key for key in ALL_KEYS if key not in left_out)
    names = {wanted} if isinstance(wanted, str) else set(wanted)
    for name in names.difference(ALL_KEYS):
        raise ConfigError(f"keys: '{name}' is no key of a batch. {suggest(name, ALL_KEYS)}")
    masks = {f"{kind}_mask" for kind, keys in POINT_KEYS.items() if names & keys.keys()}
    return tuple(key for key in ALL_KEYS if key in names | masks | {"case_index"})


def parts_of(keys: Collection[str]) -> tuple[str, ...]:
    """The parts of which any per-point key is among `keys`."""
    return tuple(part for part in PARTS if POINT_KEYS[part].keys() & keys)


def column_plan(outputs: Sequence[Output], keys: Collection[str]) -> ColumnPlan:
    """For those of a table's outputs that `keys` names, or its first if they name only the mask."""
    wanted = [output for output in outputs if output.name in keys] or outputs[:1]
    return ColumnPlan([output._replace(padding=PADDING[output.name]) for output in wanted])


def collate(samples: Sequence[Sample]) -> Sample:
    """Joins samples into a batch. Pass it as `collate_fn` to torch's DataLoader.

    Args:
        samples: Samples of one config.

    Returns:
        Their tensors with a leading batch axis. Short or absent parts are padded, with false masks. A key is None if
        it is None in every sample. Other values, such as strings and NumPy arrays, are batched as torch batches them.

    Raises:
        DataError: There are no samples, or a key that cannot be padded is missing from one or differs in shape.
    """
    if not samples:
        raise DataError("collate: there are no samples. Pass at least one.")
    return _batched("sample", list(samples))


def samples_in(batch: Sample, count: int) -> list[Sample]:
    """Views of its samples."""
    rows = {key: [None] * count if values is None else values.unbind() for key, values in batch.items()}
    return [{key: own[place] for key, own in rows.items()} for place in range(count)]


def collate_in(batch: Sample, views: Sequence[Sample], samples: Sequence[Sample]) -> Sample:
    """`collate(samples)`, with no copy of a key for which each sample still has its view from `samples_in(batch)`."""
    _refuse_real_rows_without_values(samples)
    result: Sample = {}
    for key in dict.fromkeys(key for sample in samples for key in sample):
        values, whole = [sample.get(key) for sample in samples], batch.get(key)
        pairs = zip(values, views, strict=True)
        is_in_place = whole is not None and all(own is view[key] and _is_row_of(own, whole) for own, view in pairs)
        result[key] = whole if is_in_place else _batched(key, values)
    return result


def _is_row_of(view: Any, whole: torch.Tensor) -> bool:
    """A transform may have reshaped the view in place, or given it other memory."""
    has_its_memory = view.untyped_storage().data_ptr() == whole.untyped_storage().data_ptr()
    return has_its_memory and view.shape == whole.shape[1:] and view.is_contiguous()


def _batched(key: str, values: list[Any]) -> Any:
    present = [value for value in values if value is not None]
    if not present:
        return None
    is_whole = len(present) == len(values)
    if not is_whole and key not in PADDING:
        raise DataError(f"collate: '{key}' is missing from some samples, and cannot be padded. Give it to all or none.")
    if all(isinstance(value, torch.Tensor) for value in present):
        return _stacked(key, values)
    if all(isinstance(value, Mapping) for value in values):
        _refuse_real_rows_without_values(values)
        names = dict.fromkeys(name for sample in values for name in sample)
        return {name: _batched(name, [sample.get(name) for sample in values]) for name in names}
    try:
        if key in PADDING:
            return _stacked(key, [None if value is None else torch.as_tensor(value) for value in values])
        return torch.utils.data.default_collate(values)
    except DataError:
        raise
    except (TypeError, ValueError, RuntimeError, KeyError) as error:
        raise DataError(
            f"collate: the values of '{key}' cannot be batched ({error}). Use tensors, NumPy arrays, numbers or "
            "strings, of one shape in all samples."
        ) from None


def _refuse_real_rows_without_values(samples: Sequence[Sample]) -> None:
    """Padding under a true mask would pass for data."""
    for kind, keys in POINT_KEYS.items():
        holders = [sample for sample in samples if sample.get(f"{kind}_mask") is not None]
        for key in keys if len(holders) > 1 else ():
            if len({sample.get(key) is None for sample in holders}) > 1:
                raise DataError(
                    f"collate: '{key}' is missing from some of the samples that have a {kind}. Give it to all of them, "
                    "or leave those cases out with cases=."
                )


def _stacked(key: str, tensors: list[torch.Tensor | None]) -> torch.Tensor:
    present = [tensor for tensor in tensors if tensor is not None]
    if len(tensors) == 1:
        return present[0][None]
    shapes = {tensor.shape for tensor in present}
    if len(present) == len(tensors) and len(shapes) == 1:
        return torch.stack(present, out=_recycled(present))
    if key not in PADDING or len({shape[1:] for shape in shapes}) > 1:
        raise DataError(
            f"collate: '{key}' differs between samples in shape, and cannot be padded. Give it one shape in all."
        )
    padding, longest = PADDING[key], max(present, key=len)
    result = longest.new_full((len(tensors), *longest.shape), 0 if isinstance(padding, tuple) else padding)
    if isinstance(padding, tuple):
        result[..., 2].fill_(padding[2])
    for place, tensor in enumerate(tensors):
        if tensor is not None:
            result[place, : len(tensor)] = tensor
    return result


def _recycled(tensors: list[torch.Tensor]) -> torch.Tensor | None:
    """Memory in which to stack plain float32 tensors of one shape. None leaves any others to torch."""
    if all(own.is_cpu and own.dtype == torch.float32 and not own.requires_grad for own in tensors):
        return torch.from_numpy(empty((len(tensors), *tensors[0].shape)))
    return None


def with_false_masks(batch: Sample) -> Sample:
    """A padding batch, for a rank that has no case in a step but must still take part in it."""
    masks = {key: mask for key, mask in batch.items() if str(key).endswith("_mask") and isinstance(mask, torch.Tensor)}
    return batch | {key: torch.zeros_like(mask) for key, mask in masks.items()}


def one_padding_row(part: str, neighbors: int, device: torch.device) -> Sample:
    """A part's input keys for a single masked row."""
    shapes = {"surface_areas": (), "sdf_nodes": (1,), "surface_neighbors_areas": (neighbors - 1,), f"{part}_mask": ()}
    shapes |= dict.fromkeys(("surface_mesh_neighbors", "surface_neighbors_normals"), (neighbors - 1, 3))
    return {
        key: torch.tensor(value, device=device).expand(1, *shapes.get(key, (3,))).clone()
        for key, value in POINT_KEYS[part].items()
        if not key.endswith("_fields")
    }
