"""What a training loop pays for its data: in each step, and before the first."""

import itertools
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import domino_pipe as dp
from benchmarks import car, samples
from benchmarks.measuring import seconds
from domino_pipe.config.coercion import plain
from domino_pipe.training.settings import Request
from domino_pipe.training.setup import set_up
from domino_pipe.training.stepper import Stepper

SOLVED_PRESETS = ("demo", "ahmed_rans", "cars_rans")
DATASET_PRESETS = ("drivaerml", "ahmedml", "windsorml", "drivaernet")
# A dataset preset's own step takes minutes on a CPU, and would hide any loader. Its samples keep their sizes.
_SHORT_STEP = {
    "train.batch_size": 1,
    "train.precision": "fp32",
    "model.members": 1,
    "model.options": {"width": 64, "depth": 3, "tokens": 16, "token_width": 32, "heads": 2, "probes": 128},
}
_FIRST_BATCH = """
import domino_pipe as dp
data = dp.DoMINODataset({store!r}, dp.DataConfig(**{settings!r}), keys={keys!r})
next(iter(dp.Loader(data)))
"""


def _with_and_without(loader: dp.Loader, step: Callable[[dict], object], rounds: int = 12, steps: int = 8) -> dict:
    """Seconds a step, on one thread. Short rounds of each kind take turns, since the machine's speed drifts."""
    torch.set_num_threads(1)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    loaded = (batch for batch in batches if len(batch["case_index"]) == loader.batch_size)
    kept = itertools.repeat(next(loaded))

    def one_round(source: object) -> float:
        for batch in itertools.islice(source, 2):  # the other kind's prefetching ends, or this kind's begins
            step(batch)
        return seconds(lambda: [step(batch) for batch in itertools.islice(source, steps)]) / steps

    times = np.array([(one_round(loaded), one_round(kept)) for _ in range(rounds + 1)])[1:]
    with_loader, without = np.median(times, axis=0).tolist()
    return {"loader": with_loader, "kept": without, "ratio": float(np.median(times[:, 0] / times[:, 1]))}


def little_operations(work: str, part: str, scale: float = 1.0) -> dict:
    """Like a host that launches a GPU's kernels, this step is mostly Python, and wants the GIL thousands of times."""
    layers = [torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.LayerNorm(3), torch.nn.GELU()) for _ in range(200)]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.AdamW(model.parameters())

    def step(batch: dict) -> None:
        optimizer.zero_grad()
        errors = model(batch[f"{part}_mesh_centers"][:, :64]) - batch[f"{part}_fields"][:, :64, :3]
        errors.square().mean().backward()
        optimizer.step()

    return _with_and_without(dp.Loader(samples.dataset(work, part, scale)), step)


def preset(raw: str, folder: str, name: str, network: str, scale: float = 1.0) -> dict:
    """The steps of `train` with a preset's data settings, from a filled cache."""
    overrides = {"data.device": "cpu", "model.name": network}
    if name in SOLVED_PRESETS:
        store = Path(folder, "cases")
        if not store.exists():
            dp.prepare(raw, store, "ahmed_rans")
        overrides |= {"split.train": "run_{1..40}", "split.val": "run_{41..48}", "split.optional": True}
    else:
        store = car.write_cars(Path(folder, "cars"), 2, scale / 10)
        overrides |= _SHORT_STEP | {
            "data.accept": car.MADE_UP.strip("[]").split(","),
            "split.train": ["car_0", "car_1"],
        }
    setup = set_up(store, Path(folder, "no_run"), Request(name, overrides))
    setup.training.fill_cache()
    settings = setup.config.train
    stepper = Stepper(setup.network, settings, setup.training.normalization, torch.device("cpu"))
    cases_with = dict.fromkeys(("surface", "volume"), settings.batch_size)
    loader = dp.Loader(setup.training, settings.batch_size)
    lengths = {} if name in SOLVED_PRESETS else {"rounds": 8, "steps": 3}
    return _with_and_without(loader, lambda batch: stepper.step(batch, cases_with, 1e-3), **lengths)


def start_up(work: str, part: str, scale: float = 1.0) -> dict:
    """From a new process's start to its first batch, and to the end of `import torch`."""
    data = samples.dataset(work, part, scale)
    store = str(Path(data.case(0).origin).parent)
    program = _FIRST_BATCH.format(store=store, settings=plain(data.config), keys=samples.KEYS[part])

    def until_done(code: str) -> float:
        start = time.time()
        done = subprocess.run(
            [sys.executable, "-c", f"{code}\nimport time; print(time.time())"], capture_output=True, check=True
        )
        return float(done.stdout.split()[-1]) - start

    times = [(until_done(program), until_done("import torch")) for _ in range(6)][1:]  # the first may compile
    return dict(zip(("first_batch", "torch"), np.median(times, axis=0).tolist(), strict=True))
