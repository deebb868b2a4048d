"""`collate` keeps every key, batches what torch batches, and refuses the rest in words."""

import numpy as np
import pytest
import torch

import domino_pipe as dp

PLAIN = {
    "string": lambda number: f"family {number}",
    "array": lambda number: np.full((2, 3), number, np.float32),
    "NumPy scalar": np.float32,
    "integer": int,
    "float": float,
    "flag": bool,
    "list": lambda number: [number, "text"],
    "tuple of tensors": lambda number: (torch.tensor(number), torch.zeros(2)),
    "dict": lambda number: {"name": str(number), "values": np.arange(3) * number},
}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("value", PLAIN.values(), ids=PLAIN)
def test_plain_values_are_batched_as_torch_batches_them(value, count):
    samples = [{"own": value(number), "case_index": torch.tensor(number)} for number in range(count)]
    assert repr(dp.collate(samples)) == repr(torch.utils.data.default_collate(samples))


@pytest.mark.parametrize(
    "values",
    [
        [object(), object()],
        [np.array(["a"]), np.array(["b"])],
        [np.zeros(2), np.zeros(3)],
        [torch.zeros(2), torch.zeros(3)],
        [[1], [1, 2]],
        [torch.zeros(2), "text"],
        ["text", None],
    ],
)
def test_what_cannot_be_batched_is_refused_by_its_key(values):
    with pytest.raises(dp.DataError, match="'own'"):
        dp.collate([{"own": value} for value in values])


@pytest.mark.parametrize("wrapped", [dict, lambda sample: {"nested": sample}])
@pytest.mark.parametrize("order", [1, -1])
def test_a_key_that_some_samples_lack_is_refused_whichever_comes_first(order, wrapped):
    samples = [{"a": torch.ones(1)}, {"a": torch.ones(1), "own": torch.ones(1)}]
    with pytest.raises(dp.DataError, match="'own' is missing"):
        dp.collate([wrapped(sample) for sample in samples[::order]])


@pytest.mark.parametrize("kind", [torch.tensor, np.array])
def test_a_part_that_the_first_sample_lacks_is_padded(kind):
    batch = dp.collate([{}, {"surface_areas": kind([2.0, 3.0]), "surface_mask": kind([True, True])}])
    assert batch["surface_areas"].tolist() == [[1, 1], [2, 3]]
    assert batch["surface_mask"].tolist() == [[False, False], [True, True]]


def test_values_are_never_made_up_under_a_true_mask():
    mask = {"surface_mask": torch.tensor([True])}
    with pytest.raises(dp.DataError, match="'surface_fields' is missing"):
        dp.collate([mask | {"surface_fields": None}, mask | {"surface_fields": torch.ones(1, 4)}])
