"""A user's script that makes its own process group, and then uses our loader and `wrap`."""

import sys

import torch

import domino_pipe as dp
from tests.helpers import small_config
from tests.own_model import Pointwise

if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    data = dp.DoMINODataset(sys.argv[1], small_config())
    model, seen = dp.DistributedManager().wrap(Pointwise(4, 5)), torch.zeros(50)
    for batch in dp.Loader(data, batch_size=2, shuffle=False):
        outputs = model({key: value for key, value in batch.items() if not key.endswith("fields")})
        sum(output.sum() for output in outputs if output is not None).backward()
        seen[batch["global_params_values"][:, 0, 0].long()] += batch["geometry_mask"].any(1)
    torch.distributed.all_reduce(seen)
    print(f"speeds seen: {torch.arange(50).repeat_interleave(seen.long()).tolist()}")  # one write: ranks interleave
    torch.distributed.destroy_process_group()
