"""Real rows in the place of padding, for a model whose points see each other. Nothing here waits for the device."""

import torch

from domino_pipe.data.batch import Sample
from domino_pipe.data.keys import POINT_KEYS


def without_padding(batch: Sample, kind: str) -> Sample:
    """The batch's keys of one kind of `POINT_KEYS`, with each case's real rows repeated in turn over its padding.

    A case with no real row borrows those of the batch's fullest. The mask stays as it was.
    """
    mask = batch.get(f"{kind}_mask")
    if mask is None:
        return {}
    counts = mask.sum(1)
    cases = torch.where(counts > 0, torch.arange(len(mask), device=mask.device), counts.argmax())
    is_real, counts = mask[cases], counts[cases, None].clamp_min(1)  # (B, N), (B, 1)
    places = torch.arange(mask.shape[1], device=mask.device)
    real_first = (~is_real).to(torch.uint8).argsort(dim=1, stable=True)
    rows = torch.where(is_real, places, real_first.gather(1, places % counts))
    present = {key: values for key in POINT_KEYS[kind] if (values := batch.get(key)) is not None}
    return {key: values[cases[:, None], rows] for key, values in present.items() if key != f"{kind}_mask"}
