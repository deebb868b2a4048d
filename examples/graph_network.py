"""A graph network on regions of the surface. Its three rounds of messages fit the regions' halo of three hops.

torchrun --nproc-per-node 2 examples/graph_network.py cases/
"""

import argparse

import torch

import domino_pipe as dp

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store")
parser.add_argument("--config", default="demo")
parser.add_argument("--epochs", type=int, default=50)
args = parser.parse_args()

POINTS, HOPS, WIDTH = 1024, 3, 24
keys = [f"surface_{name}" for name in ("mesh_centers", "normals", "edges", "fields", "areas", "weights")]
settings = {"data.mode": "surface", "data.surface_points": POINTS, "data.graph": {"neighbors": 6, "halo": HOPS}}
train, val = dp.datasets(args.store, args.config, overrides=settings, keys=keys)
loader = dp.Loader(train, batch_size=4)


def layers(inputs: int, outputs: int = WIDTH) -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(inputs, WIDTH), torch.nn.SiLU(), torch.nn.Linear(WIDTH, outputs))


class Net(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = layers(6), layers(WIDTH, 4)
        self.messages = torch.nn.ModuleList(layers(WIDTH + 3) for _ in range(HOPS))

    def forward(self, batch: dict) -> torch.Tensor:
        """The regions of a batch become one graph."""
        centers, cases = batch["surface_mesh_centers"].flatten(0, 1), len(batch["surface_mask"])
        firsts = POINTS * torch.arange(cases, device=centers.device)[:, None, None]
        senders, receivers = (batch["surface_edges"] + firsts).mT[batch["surface_edge_mask"]].T
        offsets = 5 * (centers[senders] - centers[receivers])
        nodes = self.embed(torch.cat([centers, batch["surface_normals"].flatten(0, 1)], 1))
        for message in self.messages:
            sent = message(torch.cat([nodes.index_select(0, senders), offsets], 1))
            nodes = nodes.index_add(0, receivers, sent, alpha=1 / 6)
        return self.head(nodes).unflatten(0, (cases, POINTS))


def validate(epoch: int) -> None:
    """The cores of a case's regions cover it once, and only they have weights."""
    squares, count = 0.0, 0
    for index, name in enumerate(val.names):
        cd = solver_cd = 0.0
        for region in val.chunks(index, "surface"):
            with torch.no_grad():
                predicted = net(dp.collate([region]))[0]
            errors = (predicted - region["surface_fields"])[region["surface_core_mask"]]
            squares, count = squares + errors.square().sum().item(), count + errors.numel()
            cd += val.forces(index, region, predicted)["cd"]
            solver_cd += val.forces(index, region, region["surface_fields"])["cd"]
        if epoch == args.epochs:
            print(f"{name}: Cd {cd:.4f}, solver {solver_cd:.4f}")
    print(f"epoch {epoch}: loss {squares / count:.4f}")


torch.manual_seed(0)
ranks, net = dp.DistributedManager(), Net().to(train.device)
model, optimizer = ranks.wrap(net, find_unused_parameters=False), torch.optim.Adam(net.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=args.epochs * len(loader))
if ranks.rank == 0:
    validate(0)
for _ in range(args.epochs):
    for batch in loader:
        errors = (model(batch) - batch["surface_fields"])[batch["surface_core_mask"]]
        optimizer.zero_grad()
        (errors.square().sum() * ranks.world_size / (loader.batch_size * POINTS)).backward()
        optimizer.step()
        schedule.step()
if ranks.rank == 0:
    validate(args.epochs)
