"""A user's script that makes its own process group, and then uses our loader and `wrap`.

It works in the folder that it is given, which holds `cases/`, and leaves each rank's findings there.
"""

import itertools
import os
import sys

import torch
import torch.distributed as dist

import domino_pipe as dp
from tests.helpers import small_config
from tests.manual import python_blocks
from tests.own_model import Pointwise


def manuals_loops():
    """What the networks of transformer.md and of batches.md have learnt, as their outputs at fixed points."""
    transformer, batches = {}, {}
    for page, names in (("docs/transformer.md", transformer), ("docs/batches.md", batches)):
        torch.manual_seed(0)
        exec(python_blocks(page)[-1], names)
    points = torch.linspace(-1, 1, 30).reshape(1, 10, 3)
    probe = {"surface_mesh_centers": points, "surface_normals": points, "surface_mask": torch.ones(1, 10, dtype=bool)}
    with torch.no_grad():
        found = {"transformer": transformer["model"](probe), "batches": batches["net"](points)}
    return found | {"losses": torch.stack([transformer["loss"], batches["loss"]]), "val_loss": batches.get("val_loss")}


def cases_seen(data):
    model, seen = dp.DistributedManager().wrap(Pointwise(4, 5)), []
    for batch in dp.Loader(data, batch_size=2, shuffle=False):
        outputs = model({key: value for key, value in batch.items() if not key.endswith("fields")})
        sum(output.sum() for output in outputs if output is not None).backward()
        seen += batch["case_index"][batch["geometry_mask"].any(1)].tolist()
    return seen


def outcome_after(data, batches_on_rank_0, has_collectives, sets_epoch):
    """The cases of a pass that follows so many batches on rank 0 alone, or the pass's error."""
    loader, outcome = dp.Loader(data, 2), []
    dist.barrier()
    if dist.get_rank() == 0:
        list(itertools.islice(loader, batches_on_rank_0))
    if sets_epoch:
        loader.set_epoch(5)
    batches = iter(loader)
    for _ in range(len(loader) + 1):
        try:
            if isinstance(outcome, list) and (batch := next(batches, None)):
                outcome += batch["case_index"][batch["case_mask"]].tolist()
        except dp.ConfigError as error:
            outcome = str(error)
        if has_collectives:
            dist.all_reduce(torch.zeros(1))
    return outcome


DRIFTS = list(itertools.product((1, 2, 99), (False, True), (False, True)))

if __name__ == "__main__":
    os.chdir(sys.argv[1])
    dist.init_process_group("gloo")
    data = dp.DoMINODataset("cases", small_config(surface_box=None, volume_box=None))
    findings = {"seen": cases_seen(data), "loops": manuals_loops()}
    findings["drifts"] = {drift: outcome_after(data, *drift) for drift in DRIFTS}
    torch.save(findings, f"rank_{dist.get_rank()}.pt")
    dist.barrier()
    dist.destroy_process_group()
