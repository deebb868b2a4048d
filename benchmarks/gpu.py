"""`make gpu-check`: the parity tests on real CuPy, a short training run, and the GPU benchmarks, in one table."""

import argparse
import importlib.util
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import domino_pipe as dp
from benchmarks import car
from benchmarks.commands import data_wait
from benchmarks.kernels import stretched_mesh
from benchmarks.measuring import ROOT, median_seconds
from benchmarks.tables import duration
from domino_pipe.demo import RAW
from domino_pipe.kernels import WeightTable

PARITY_TESTS = ("kernels/test_cuda_kernels", "data/sampling/test_gpu_placement", "training/test_on_gpu")
Row = tuple[str, str, str, str]


def timed(work: Callable[[int], object], repeats: int = 9) -> float:
    """After a call that compiles, and until the GPU has finished."""

    def finished(repeat: int) -> None:
        work(repeat)
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    finished(0)
    return median_seconds(finished, repeats)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def warp_distances(mesh: dict[str, np.ndarray], device: str) -> float | None:
    """Warp's time, with its tree's build, if it is installed."""
    if importlib.util.find_spec("warp") is None:
        return None
    from benchmarks.warp_distance import prepared

    return timed(prepared(mesh, device), 3)


def kernel_rows(device: str, scale: float) -> list[Row]:
    import cupy

    kernels, count, rows = dp.kernels, int(10_000_000 * scale), []
    k, rng = min(8192, count // 8), np.random.default_rng(0)
    weights, points = (cupy.asarray(rng.random(shape, np.float32), blocking=True) for shape in (count, (count // 5, 3)))
    torch_weights, torch_points, table = torch.from_dlpack(weights), torch.from_dlpack(points), WeightTable(weights)
    here, padded = torch_points.device, len(points) + 1000

    def plain_nearest(_: int) -> None:
        for queries in torch_points[:k].split(256):
            torch.cdist(queries, torch_points).topk(7, largest=False)

    pairs = {
        "Uniform draw": (
            lambda seed: kernels.sample_indices(count, k, seed, device=device),
            lambda _: torch.randperm(count, device=here)[:k],
        ),
        "Weighted draw": (
            lambda seed: kernels.sample_indices(count, k, seed, weights),
            lambda _: torch.multinomial(torch_weights, k),
        ),
        "Weighted draw, table kept": (
            lambda seed: kernels.sample_indices(count, k, seed, table),
            lambda _: torch.multinomial(torch_weights, k),
        ),
        "Shuffle": (
            lambda seed: kernels.shuffle(points, seed),
            lambda _: torch_points[torch.randperm(len(points), device=here)],
        ),
        "Gather and pad": (
            lambda _: kernels.pad(points, padded),
            lambda _: torch.nn.functional.pad(torch_points, (0, 0, 0, 1000)),
        ),
        "Nearest neighbours, with the tree's build": (lambda _: kernels.nearest(points, points[:k], 7), plain_nearest),
    }
    rows += [
        (name, duration(timed(ours)), f"{duration(timed(plain))} (torch)", "") for name, (ours, plain) in pairs.items()
    ]
    for kind in ("clean", "hard"):
        mesh = stretched_mesh(kind, max(int(car.TRIANGLES * scale), 5000))
        mesh["points"] = mesh["points"][:: round(1 / scale)].copy()
        on_gpu = mesh | {"points": cupy.asarray(mesh["points"], blocking=True)}
        ours, warp = (
            timed(lambda _, on_gpu=on_gpu: kernels.signed_distance(**on_gpu), 3),
            warp_distances(mesh, str(here)),
        )
        against = (f"{duration(warp)} (Warp)", verdict(ours <= warp)) if warp else ("Warp is not installed", "")
        rows.append((f"Signed distance, {kind} mesh, with the tree's build", duration(ours), *against))
    return rows


def batch_rows(device: str, scale: float, folder: Path) -> list[Row]:
    store = car.write_car(
        folder / "car", *(int(count * scale) for count in (car.SURFACE_CELLS, car.VOLUME_CELLS, car.TRIANGLES))
    )
    grid, rows = (128, 64, 64) if scale == 1 else (8, 8, 8), []
    for name, budget in (("kept on the GPU", 4.0), ("streamed", 0.0)):
        data = dp.DoMINODataset(store, dp.DataConfig(grid=grid, device=device, device_budget_gb=budget, **car.BOXES))
        data.fill_cache()
        loader = dp.Loader(data)
        one = timed(lambda epoch, data=data: dp.collate([data.sample(0, epoch)]), 51)
        rate = 20 / timed(lambda _, loader=loader: [list(loader) for _ in range(20)], 3)
        rows.append(
            (
                f"A cached batch, {name}",
                duration(one),
                f"{rate:,.0f} a second from the loader",
                verdict(one < 1e-3) if budget else "",
            )
        )
    return rows


def training_rows(device: str, folder: Path) -> list[Row]:
    found = data_wait(str(RAW), str(folder / "training"), device, steps=400)
    first, last = found["loss"]
    if not last < first / 2:
        raise SystemExit(f"Training on {device} did not learn: the loss went from {first} to {last}.")
    return [
        ("Loss after 400 steps", f"{last:.3f}", f"{first:.3f} at first", ""),
        ("Share of a step spent waiting for data", f"{found['share']:.1%}", "2%", verdict(found["share"] < 0.02)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="shrinks the data, for a quick look")
    scale = parser.parse_args().scale
    if not torch.cuda.is_available():
        raise SystemExit(f"gpu-check needs a GPU, and torch {torch.__version__} sees none.")
    import pytest

    if pytest.main(["-q", "--gpu", *(str(ROOT / f"tests/{name}.py") for name in PARITY_TESTS)]):
        raise SystemExit("The parity tests failed on this GPU.")
    with tempfile.TemporaryDirectory() as folder:
        rows = (
            kernel_rows("cuda:0", scale)
            + batch_rows("cuda:0", scale, Path(folder))
            + training_rows("cuda:0", Path(folder))
        )
    print(
        f"\n{torch.cuda.get_device_name(0)}, torch {torch.__version__}, CuPy {sys.modules['cupy'].__version__}: "
        "the parity tests pass.\n"
    )
    for row in (("Measure", "Ours", "Against", "Target"), ("---",) * 4, *rows):
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
