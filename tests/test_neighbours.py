"""The store and the dataset in other libraries' hands."""

import numpy as np
import pytest
import torch

import domino_pipe as dp
from tests.helpers import ROOT, assert_same, run, small_config, torchrun
from tests.manual import python_blocks

KEYS = ["geometry_coordinates"]


def test_a_case_opens_in_xarray_with_named_dimensions_and_units(store):
    xarray = pytest.importorskip("xarray")
    opened, case = xarray.open_zarr(store / "run_1.zarr", consolidated=False), dp.DoMINODataset(store).case(0)
    assert opened["volume_mesh_centers"].dims == ("volume_cell", "xyz")
    assert opened["surface_fields"].dims == ("surface_cell", "surface_field")
    units = {name: opened[name].attrs["units"] for name in ("stl_coordinates", "surface_areas", "volume_fields")}
    assert units == {"stl_coordinates": "m", "surface_areas": "m2", "volume_fields": "1"}
    assert opened["volume_fields"].attrs["columns"] == ["u", "v", "w", "p", "nut"]
    for name, array in case.arrays.items():
        np.testing.assert_array_equal(opened[name].values, array[:], strict=True)


def height(rows, shape):
    return 1 + rows["centers"][:, 2:]


@pytest.mark.parametrize("target", [{"_target_": "domino_pipe.DataConfig"}, {}])
def test_hydra_instantiates_the_dataset_and_the_loader(store, tmp_path, target):
    hydra, omegaconf = pytest.importorskip("hydra.utils"), pytest.importorskip("omegaconf")
    settings = {"surface_points": 300, "grid": [4, 4, 4], "graph": {"halo": 1}, "cache_dir": str(tmp_path)}
    options = {"cases": ["run_1", "run_2"], "keys": ["surface_edges", "height"], "importance": {"surface": "height"}}
    function = {"_target_": f"{__name__}.height", "_partial_": True}
    dataset = {
        "_target_": "domino_pipe.DoMINODataset",
        "store": [str(store)],
        "config": target | settings,
        "derived": {"height": {"_target_": "domino_pipe.Derived", "function": function, "part": "surface"}},
        "transform": {"_target_": "domino_pipe.transforms.Rigid", "mirror": "y"},
    }
    loader = {"_target_": "domino_pipe.Loader", "data": dataset | options, "batch_size": 3, "case_weights": [1, 2]}
    found = hydra.instantiate(omegaconf.OmegaConf.create(loader))
    data = dp.DoMINODataset(store, settings, derived={"height": dp.Derived(height, "surface")}, **options)
    assert_same(next(iter(found)), next(iter(dp.Loader(data, 3, case_weights=[1, 2]))))
    described = {"_target_": "domino_pipe.datasets", "store": str(store), "config": {"base": "demo"}, "keys": KEYS}
    assert len(hydra.instantiate(omegaconf.OmegaConf.create(described))[1]) == 4


def expected_sums(store, epochs):
    data = dp.DoMINODataset(store, small_config(), keys=KEYS)
    return sorted(data.sample(index, epoch)[KEYS[0]].sum().item() for index in range(5) for epoch in range(epochs))


def test_lightning_takes_new_points_in_each_epoch_also_after_a_resume(mixed, tmp_path):
    lightning, seen = pytest.importorskip("lightning"), []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch, _):
            seen.extend(points.sum().item() for points in batch[KEYS[0]])
            return self.layer(batch[KEYS[0]]).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}
    for epochs, checkpoint in ((2, None), (4, tmp_path / "last.ckpt")):
        trainer = lightning.Trainer(max_epochs=epochs, default_root_dir=tmp_path, **quiet)
        trainer.fit(Module(), dp.Loader(dp.DoMINODataset(mixed, small_config(), keys=KEYS), 2), ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
    assert sorted(seen) == expected_sums(mixed, 4)


def test_two_ranks_under_accelerate_take_each_sample_once_and_make_a_dtensor(mixed, store, tmp_path):
    pytest.importorskip("accelerate")
    dtensor = next(code for code in python_blocks("docs/shards.md") if "DTensor" in code)
    (tmp_path / "dtensor.py").write_text(dtensor.replace('"cases/"', repr(str(store))))
    run(*torchrun(), ROOT / "tests/under_accelerate.py", mixed, tmp_path)
    for kind in ("ours", "torchs"):
        seen = [value for rank in range(2) for value in torch.load(tmp_path / f"{rank}.pt")[kind]]
        assert (sorted(seen) if kind == "ours" else sorted(set(seen))) == expected_sums(mixed, 2)
