"""How samples become a batch."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from domino_pipe.data.keys import EDGE_KEYS, PADDING, POINT_KEYS
from domino_pipe.errors import DataError
from domino_pipe.runtime.buffers import empty

Sample = dict[str, torch.Tensor | None]
_WEIGHTS = ("surface_weights", "volume_weights")


def collate(samples: Sequence[Sample]) -> Sample:
    """Joins samples into a batch. Pass it as `collate_fn` to torch's DataLoader.

    Args:
        samples: Samples of one config.

    Returns:
        Their tensors with a leading batch axis. Short or absent parts are padded, with false masks. So is a key of your
        own that has one row for each of a part's points, with zeros. A key is None if it is None in every sample.
        Other values, such as strings and NumPy arrays, are batched as torch batches them.

    Raises:
        DataError: There are no samples, or a key that cannot be padded is missing from one or differs in shape.
    """
    if not samples:
        raise DataError("collate: there are no samples. Pass at least one.")
    if not all(isinstance(sample, Mapping) for sample in samples):
        return _batched("sample", list(samples))
    _refuse_real_rows_without_values(samples)
    return {key: _key_of(samples, key) for key in dict.fromkeys(key for sample in samples for key in sample)}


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
        result[key] = whole if is_in_place else _key_of(samples, key)
    return result


def _is_row_of(view: Any, whole: torch.Tensor) -> bool:
    """A transform may have reshaped the view in place, or given it other memory."""
    has_its_memory = view.untyped_storage().data_ptr() == whole.untyped_storage().data_ptr()
    return has_its_memory and view.shape == whole.shape[1:] and view.is_contiguous()


def _key_of(samples: Sequence[Sample], key: str) -> Any:
    values = [sample.get(key) for sample in samples]
    if key in EDGE_KEYS:
        masks = [sample.get(f"{EDGE_KEYS[key]}_mask") for sample in samples]
        last_row = max((len(mask) for mask in masks if mask is not None), default=1) - 1
        if len({getattr(edges, "shape", None) for edges in values}) == 1:
            return _batched(key, values)
        pairs = _batched(key, [None if edges is None else edges.T for edges in values], last_row)
        return pairs.mT.contiguous()
    return _batched(key, values, PADDING[key] if key in PADDING else 0 if _is_per_point(samples, values) else None)


def _is_per_point(samples: Sequence[Sample], values: list[Any]) -> bool:
    """Whether in every sample the value is as long as one of the masks, or absent along with that."""

    def lengths(arrays: Iterable[Any]) -> list[Any]:
        return [None if own is None else tuple(getattr(own, "shape", ()))[:1] for own in arrays]

    own = lengths(values)
    masks = (*(f"{kind}_mask" for kind in POINT_KEYS), "surface_edge_mask", "volume_edge_mask")
    return len(set(own)) > 1 and any(own == lengths(sample.get(mask) for sample in samples) for mask in masks)


def _batched(key: str, values: list[Any], padding: Any = None) -> Any:
    """Without `padding`, the values must have one shape."""
    present = [value for value in values if value is not None]
    if not present:
        return None
    if len(present) < len(values) and padding is None:
        raise DataError(f"collate: '{key}' is missing from some samples, and cannot be padded. Give it to all or none.")
    if all(isinstance(value, torch.Tensor) for value in present):
        return _stacked(key, values, padding)
    if all(isinstance(value, Mapping) for value in values):
        return collate(values)
    try:
        if padding is not None:
            return _stacked(key, [None if value is None else torch.as_tensor(value) for value in values], padding)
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


def _stacked(key: str, tensors: list[torch.Tensor | None], padding: Any) -> torch.Tensor:
    present = [tensor for tensor in tensors if tensor is not None]
    if len(tensors) == 1:
        return present[0][None]
    shapes = {tensor.shape for tensor in present}
    if len(present) == len(tensors) and len(shapes) == 1:
        return torch.stack(present, out=_recycled(present))
    if padding is None or len({shape[1:] for shape in shapes}) > 1:
        raise DataError(
            f"collate: '{key}' differs between samples in shape, and cannot be padded. Give it one shape in all."
        )
    longest = max(present, key=len)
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
    """A padding batch or sample, for a rank that has no case in a step but must still take part in it."""
    tensors = {key: values for key, values in batch.items() if isinstance(values, torch.Tensor)}
    masks = {key: own for key, own in tensors.items() if str(key).endswith("_mask") or key in _WEIGHTS}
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
