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


class SurfaceAttention(torch.nn.Module):
    """Offers the whole contract, and reads no grid and no volume."""

    batch_keys = ("geometry_coordinates", "surface_mesh_centers")
    encoded = 0

    def __init__(self, surface_channels, width=8):
        super().__init__()
        self.tokens, self.queries = torch.nn.Linear(3, width), torch.nn.Linear(3, width)
        self.mix, self.head = torch.nn.Linear(width, width, bias=False), torch.nn.Linear(width, surface_channels)
        self.register_buffer("cases_seen", torch.zeros(()))

    def calibrate(self, batches):
        self.cases_seen += sum(batch["surface_fields"] is not None for batch in batches)

    def augment(self, sample, generator):
        return sample | {"jitter": torch.tensor(generator.normal(0, 0.01), dtype=torch.float32)}

    def parameter_groups(self):
        return [{"params": [self.mix.weight], "optimizer": "muon"}, {"params": [self.head.bias], "lr_scale": 0}]

    def encode(self, batch):
        assert batch.keys() - {"jitter"} == {"geometry_coordinates", "geometry_mask"}
        assert "jitter" in batch or not self.training
        SurfaceAttention.encoded += 1
        return self.tokens(batch["geometry_coordinates"])

    def decode(self, state, points):
        assert points.keys() == {"surface_mesh_centers", "surface_mask"}
        if points["surface_mask"] is None:
            return None, None
        queries = self.queries(points["surface_mesh_centers"])
        attended = torch.nn.functional.scaled_dot_product_attention(queries, state, state)
        return None, self.head(self.mix(attended) + queries)


class Fourier(torch.nn.Module):
    """Its weights are complex."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(3, 9, dtype=torch.complex64))

    def forward(self, batch):
        volume, surface = (
            None if points is None else ((1j * points).exp() @ self.weight).real
            for points in (batch["volume_mesh_centers"], batch["surface_mesh_centers"])
        )
        return None if volume is None else volume[..., 4:], None if surface is None else surface[..., :4]


class SliceAttention(torch.nn.Module):
    """Like Transolver, it takes no mask and pools over all its points. Like DoMINO, it is noisy and minds the order."""

    batch_keys = ("geometry_coordinates", "surface_mesh_centers", "surface_areas", "volume_mesh_centers", "sdf_nodes")
    couples_points = True
    seen = None  # a list, to record the batches in

    def __init__(self, surface_channels, volume_channels):
        super().__init__()
        self.tokens, self.slices = torch.nn.Linear(3, 8), torch.nn.Linear(8, 4)
        self.surface, self.volume = torch.nn.Linear(8, surface_channels), torch.nn.Linear(8, volume_channels)

    def forward(self, batch):
        if self.seen is not None:
            self.seen.append(batch)
        volume, surface = batch["volume_mesh_centers"], batch["surface_mesh_centers"]
        assert (volume is None) != (surface is None)
        tokens = self.tokens(surface if volume is None else volume) + self.tokens(batch["geometry_coordinates"][:, :1])
        weights = self.slices(tokens).softmax(-1)
        tokens = tokens + weights @ (weights.mT @ tokens / weights.sum(1)[..., None]) + 0.01 * torch.randn_like(tokens)
        return (None, self.surface(tokens)) if volume is None else (self.volume(tokens), None)
