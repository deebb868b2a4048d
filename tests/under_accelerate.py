"""A loop under Accelerate, with our loader and with torch's; and then the manual's DTensor, in the same ranks."""

import runpy
import sys
from pathlib import Path

import torch
from accelerate import Accelerator

import domino_pipe as dp
from tests.helpers import small_config

store, folder = map(Path, sys.argv[1:])
accelerator, seen = Accelerator(cpu=True), {}
for kind in ("ours", "torchs"):
    data = dp.DoMINODataset(store, small_config(), keys=["geometry_coordinates", "volume_fields"])
    loader = dp.Loader(data, 2) if kind == "ours" else torch.utils.data.DataLoader(data, 1, collate_fn=dp.collate)
    net = torch.nn.Linear(3, 1)
    model, optimizer, loader = accelerator.prepare(net, torch.optim.SGD(net.parameters(), 0.1), loader)
    seen[kind] = []
    for _ in range(2):
        for batch in loader:
            points = batch["geometry_coordinates"]
            accelerator.backward((model(points)[..., 0] * batch["geometry_mask"]).square().mean())
            optimizer.step()
            optimizer.zero_grad()
            seen[kind] += [own.sum().item() for own in points[batch["geometry_mask"].any(1)]]
    weights = accelerator.gather(net.weight.detach())
    assert torch.equal(weights[0], weights[1])
torch.save(seen, folder / f"{accelerator.process_index}.pt")

names = runpy.run_path(str(folder / "dtensor.py"))
assert names["points"].to_local().shape[1] * 2 == names["points"].shape[1]
whole = next(iter(dp.Loader(names["data"], rank=0, world_size=1)))
assert torch.equal(names["points"].full_tensor(), whole["volume_mesh_centers"])
