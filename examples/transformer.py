"""A small transformer on the surface: gradient accumulation, an exact resume, and validation over all points.

    torchrun --nproc-per-node 2 examples/transformer.py cases/ --out loop/

Start it again, with any number of ranks, and it carries on from its last step.
"""

import argparse
import contextlib
from pathlib import Path

import torch

import domino_pipe as dp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store")
parser.add_argument("--out", type=Path, required=True, help="the folder of the checkpoint")
parser.add_argument("--config", default="demo")
parser.add_argument("--steps", type=int, default=60)
args = parser.parse_args()

POINTS, CASES_A_STEP, ACCUMULATED = 256, 2, 2
INPUTS = ["surface_mesh_centers", "surface_normals"]
keys = [*INPUTS, "surface_fields", "surface_areas", "surface_weights"]
settings = {"data.mode": "surface", "data.surface_points": POINTS, "data.surface_sampling": "uniform"}
train, val = dp.datasets(args.store, args.config, overrides=settings, keys=keys)
loader = dp.Loader(train, CASES_A_STEP, drop_last=True)


class Net(torch.nn.Module):
    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.embed, self.head = torch.nn.Linear(6, width), torch.nn.Linear(width, 4)
        self.attention = torch.nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0.0, batch_first=True)

    def forward(self, batch: dict) -> torch.Tensor:
        real = batch["surface_mask"]
        padding = ~real & real.any(1, keepdim=True)  # attention over no rows would give NaN
        tokens = self.embed(torch.cat([batch[key] for key in INPUTS], -1))
        return self.head(self.attention(tokens, src_key_padding_mask=padding))


torch.manual_seed(0)
ranks, net = dp.DistributedManager(), Net().to(train.device)
optimizer, checkpoint, done = torch.optim.Adam(net.parameters(), 0.01), args.out / "latest.pt", 0
if checkpoint.exists():
    saved = torch.load(checkpoint, map_location="cpu")
    net.load_state_dict(saved["net"])
    optimizer.load_state_dict(saved["optimizer"])
    loader.load_state_dict(saved["loader"])
    done = saved["step"]
model = ranks.wrap(net, find_unused_parameters=False)


def endless_batches():
    while True:
        yield from loader


def validate(step: int) -> None:
    """On every surface cell of every validation case. The forces of a case's chunks add up."""
    squares, count = 0.0, 0
    for index, name in enumerate(val.names):
        cd = solver_cd = 0.0
        for chunk in val.chunks(index, "surface", POINTS):
            with torch.no_grad():
                predicted = net(dp.collate([chunk]))[0]
            errors = (predicted - chunk["surface_fields"])[chunk["surface_mask"]]
            squares, count = squares + errors.square().sum().item(), count + errors.numel()
            cd += val.forces(index, chunk, predicted)["cd"]
            solver_cd += val.forces(index, chunk, chunk["surface_fields"])["cd"]
        if step == args.steps:
            print(f"{name}: Cd {cd:.4f}, solver {solver_cd:.4f}")
    print(f"step {step}: loss {squares / count:.4f}")


if ranks.rank == 0 and done == 0:
    validate(0)
batches = endless_batches()
for step in range(done + 1, args.steps + 1):
    for left in reversed(range(ACCUMULATED)):
        batch = next(batches)
        with model.no_sync() if left and ranks.world_size > 1 else contextlib.nullcontext():
            errors = (model(batch) - batch["surface_fields"])[batch["surface_mask"]]
            # A constant divisor, and the ranks' mean made a sum: the gradient is the same on any number of ranks.
            (errors.square().sum() * ranks.world_size / (ACCUMULATED * CASES_A_STEP * POINTS)).backward()
    optimizer.step()
    optimizer.zero_grad()
    if ranks.rank == 0 and (step % 50 == 0 or step == args.steps):
        args.out.mkdir(parents=True, exist_ok=True)
        states = {"net": net.state_dict(), "optimizer": optimizer.state_dict(), "loader": loader.state_dict()}
        torch.save(states | {"step": step}, checkpoint.with_suffix(".tmp"))
        checkpoint.with_suffix(".tmp").replace(checkpoint)
        validate(step)
