"""Draws more of the volume's points near the wall, and lets each pair of ranks share a sample's points.

torchrun --nproc-per-node 2 examples/near_wall.py cases/
"""

import argparse

import numpy as np
import torch

import domino_pipe as dp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store")
parser.add_argument("--config", default="demo")
parser.add_argument("--epochs", type=int, default=60)
args = parser.parse_args()


def nearness(rows, shape):
    """About 1 at the wall, and 0.05 from 20 cm on. It runs once for each case, and is cached."""
    distances, _ = dp.kernels.signed_distance(shape.vertices, shape.faces, rows["centers"])
    return 0.05 + np.exp(-np.abs(distances) / 0.04)


POINTS = 512
INPUTS = {
    "surface": ["surface_mesh_centers", "surface_normals"],
    "volume": ["volume_mesh_centers", "pos_volume_closest"],
}
train, val = dp.datasets(
    args.store,
    args.config,
    overrides={"data.surface_points": POINTS, "data.volume_points": POINTS, "data.coordinates": "physical"},
    keys=[*INPUTS["surface"], *INPUTS["volume"], "surface_fields", "volume_fields", "surface_areas", "surface_weights"],
    derived={"nearness": dp.Derived(nearness, part="volume", version=1)},
    importance={"volume": "nearness"},
    transform=dp.transforms.Rigid(mirror="y"),
)
ranks = dp.DistributedManager()
loader = dp.Loader(train, batch_size=4, point_shards=1 if ranks.world_size % 2 else 2)


class Net(torch.nn.Module):
    """Its points do not see each other, so any rank can take any of them."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.parts = torch.nn.ModuleDict()
        for part in INPUTS:
            channels = sum(len(field.columns) for field in train.normalization.fields(part))
            hidden = torch.nn.Linear(6, width), torch.nn.SiLU(), torch.nn.Linear(width, width), torch.nn.SiLU()
            self.parts[part] = torch.nn.Sequential(*hidden, torch.nn.Linear(width, channels))

    def forward(self, batch: dict) -> dict[str, torch.Tensor]:
        present = {part: keys for part, keys in INPUTS.items() if batch[f"{part}_mask"] is not None}
        return {part: self.parts[part](5 * torch.cat([batch[k] for k in keys], -1)) for part, keys in present.items()}


def errors(network: torch.nn.Module, batch: dict) -> torch.Tensor:
    """The mean square at each real point of both parts."""
    outputs = network(batch).items()
    return torch.cat([(y - batch[f"{part}_fields"]).square().mean(-1)[batch[f"{part}_mask"]] for part, y in outputs])


@torch.no_grad()
def validate(epoch: int) -> None:
    chunks = (chunk for index in range(len(val)) for part in INPUTS for chunk in val.chunks(index, part, 4096))
    print(f"epoch {epoch}: loss {torch.cat([errors(net, chunk) for chunk in chunks]).mean():.4f}")
    for index, name in enumerate(val.names) if epoch == args.epochs else ():
        cd = solver_cd = 0.0
        for chunk in val.chunks(index, "surface", 4096):
            cd += val.forces(index, chunk, net(chunk)["surface"])["cd"]
            solver_cd += val.forces(index, chunk, chunk["surface_fields"])["cd"]
        print(f"{name}: Cd {cd:.4f}, solver {solver_cd:.4f}")


torch.manual_seed(0)
net = Net().to(train.device)
model, optimizer = ranks.wrap(net), torch.optim.Adam(net.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=args.epochs * len(loader))
if ranks.rank == 0:
    validate(0)
for _ in range(args.epochs):
    for batch in loader:
        optimizer.zero_grad()
        (errors(model, batch).sum() * ranks.world_size / (loader.batch_size * POINTS)).backward()
        optimizer.step()
        schedule.step()
if ranks.rank == 0:
    validate(args.epochs)
