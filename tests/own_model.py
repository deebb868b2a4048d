"""A user's own model, for the tests of `model.factory`."""

import torch


class Pointwise(torch.nn.Module):
    def __init__(self, surface_channels, volume_channels, hidden=8):
        super().__init__()
        self.surface, self.volume = (
            torch.nn.Sequential(torch.nn.Linear(3, hidden), torch.nn.Dropout(0.1), torch.nn.Linear(hidden, channels))
            for channels in (surface_channels, volume_channels)
        )

    def forward(self, batch):
        assert not any(key.endswith("fields") for key in batch)
        volume, surface = batch["volume_mesh_centers"], batch["surface_mesh_centers"]
        return None if volume is None else self.volume(volume), None if surface is None else self.surface(surface)
