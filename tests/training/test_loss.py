"""The loss, against SciPy's pseudo-Huber function."""

import numpy as np
import pytest
import torch
from scipy.special import pseudo_huber

import domino_pipe as dp
from domino_pipe.training.folds import MEMBER_WEIGHTS
from domino_pipe.training.loss import Loss
from tests.helpers import small_config
from tests.shapes import curated_case, write_cases

DELTA = 0.3
COLUMN_WEIGHTS = np.array([1, 1 / 3, 1 / 3, 1 / 3]) / 2  # the pressure counts as much as the whole wall shear


@pytest.mark.parametrize("scaling", ["mean_std", "min_max", "none"])
def test_it_is_the_mean_over_real_rows_of_errors_in_standard_deviations(tmp_path, scaling):
    cases = {"a": curated_case(0, surface=40, volume=0), "b": curated_case(1, surface=70, volume=0)}
    config = small_config(mode="surface", scaling=scaling)
    data = dp.DoMINODataset(write_cases(tmp_path / "cases", **cases), config, keys=["surface_fields"])
    batch, normalization = dp.collate([data[0], data[1]]), data.normalization
    true, mask = normalization.unscale("surface_fields", batch["surface_fields"].numpy()), batch["surface_mask"].numpy()
    errors = np.random.default_rng(0).standard_t(2, (3, *true.shape))  # (members, B, N, C), on padding too
    predicted = torch.tensor(normalization.scale("surface_fields", np.float32(true + errors * true[mask].std(0))))
    penalties = pseudo_huber(DELTA, errors) / DELTA @ COLUMN_WEIGHTS
    expected = (penalties * mask).sum(2) / mask.sum(1)  # (members, B)

    loss = Loss(normalization, torch.device("cpu"))
    np.testing.assert_allclose(loss({"surface": predicted[0]}, batch)["surface"], expected[0], rtol=1e-4)
    np.testing.assert_allclose(loss({"surface": predicted}, batch)["surface"], expected.mean(0), rtol=1e-4)
    in_folds = batch | {MEMBER_WEIGHTS: torch.tensor([[0, 1.5, 1.5], [1.5, 1.5, 0]])}
    by_learners = [expected[1:, 0].mean(), expected[:2, 1].mean()]
    np.testing.assert_allclose(loss({"surface": predicted}, in_folds)["surface"], by_learners, rtol=1e-4)
