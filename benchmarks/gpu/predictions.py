"""What a user does after training, on the network that a config with no model gets on this device."""

import csv
import importlib.util
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import domino_pipe as dp
from benchmarks import car
from benchmarks.gpu import training
from benchmarks.gpu.runner import Setting
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.training.calibration import left_out_predictions

TOLERANCE = 1e-3
_TRIANGLES, _POINTS = 20_000, 100_000
_FINE_CELLS, _GPU_SIZES = 60_000, (4096, 4096, 96)


def _results(predictor: dp.Predictor, mesh: tuple[np.ndarray, np.ndarray], points: np.ndarray) -> dict[str, np.ndarray]:
    result = predictor(*mesh, points=points)
    forces = predictor.forces(*mesh)
    fields = result["surface"] | result["volume"]
    coefficients = [result["cd"], result["cl"], forces["cd"], forces["cl"], *result["cd_interval"]]
    return fields | {"coefficients": np.array(coefficients), "gradient": predictor.gradient(*mesh)}


def _relative_gap(found: np.ndarray, expected: np.ndarray, name: str) -> float:
    np.testing.assert_array_equal(np.isnan(found), np.isnan(expected), f"{name}: NaN in other places than on the CPU")
    gap = np.linalg.norm(np.nan_to_num(found - expected)) / np.linalg.norm(np.nan_to_num(expected))
    if not gap < TOLERANCE:
        raise SystemExit(f"{name}: {gap:.1e} away from the CPU's.")
    return float(gap)


def _store(setting: Setting) -> Path:
    """A card's cases have cells so fine that the defaults choose their largest sizes."""
    return training.small_store(setting.folder, 2000 if setting.rehearsal else _FINE_CELLS)


def _default_run(setting: Setting) -> Path:
    """The first step that needs it trains it."""
    run = setting.folder / "defaults"
    overrides = [f"data.device={training.device_of(setting)}", f"data.accept={car.MADE_UP}", "train.validations=1"]
    overrides += ["split.train=run_{1..20}", "split.val=run_41", "train.steps=20"]
    if setting.rehearsal:
        overrides += [*training.TINY, "model.members=3", "train.steps=5"]
    dp.train(_store(setting), run, overrides=overrides)
    return run


def _mesh(setting: Setting) -> tuple[np.ndarray, np.ndarray]:
    directions, corners = car.quads(max(int(_TRIANGLES * setting.scale), 1000) // 2)
    return training.ellipsoid(np.array(training.RADII), directions), car.triangulated(corners)


def _left_out_coefficients(trained: TrainedModel, store: Path) -> np.ndarray:
    """What calibration finds for one training shape."""
    data = dp.DoMINODataset(
        store, trained.data_config, cases=["run_1"], normalization=trained.normalization, keys=trained.keys
    )
    (left_out,) = left_out_predictions(trained, data, [0])
    return np.array([left_out.predicted[name] for name in ("cd", "cl")])


def defaults(setting: Setting) -> Iterator[str]:
    device, run, mesh = training.device_of(setting), _default_run(setting), _mesh(setting)
    models = [TrainedModel(run, place) for place in (device, "cpu")]
    data = models[0].config.data
    sizes = data.surface_points, data.volume_points, data.flow_resolution
    if not setting.rehearsal and sizes != _GPU_SIZES:
        raise SystemExit(f"The run's points and resolution are {sizes}, and not a GPU's defaults, {_GPU_SIZES}.")
    gap = _relative_gap(*(_left_out_coefficients(own, _store(setting)) for own in models), "calibration")
    yield f"  Calibration on {device}, at a resolution of {data.flow_resolution}: within {gap:.1e} of the CPU's"
    points = np.random.default_rng(0).uniform((-1.2, -0.3, 0.1), (0.2, 0.3, 0.4), (int(_POINTS * setting.scale), 3))
    predictors = {place: dp.Predictor(run, place) for place in (device, "cpu")}
    found, expected = (_results(predictors[place], mesh, points) for place in (device, "cpu"))
    gap = max(_relative_gap(found[name], expected[name], name) for name in expected)
    yield f"  Fields, forces, intervals and the gradient on {device}: within {gap:.1e} of the CPU's"
    if not setting.rehearsal:
        for place, predictor in predictors.items():
            start = time.perf_counter()
            predictor(mesh[0] * np.float32([1, 0.98, 1]), mesh[1], points=points)
            yield f"  A further shape's fields and forces on {place}: {time.perf_counter() - start:.2f} s"


def write_stl(path: Path, corners: np.ndarray) -> None:
    """Of triangles (F, 3, 3). The node may have no library for it."""
    records = np.zeros(len(corners), [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
    records["corners"] = corners
    path.write_bytes(bytes(80) + len(corners).to_bytes(4, "little") + records.tobytes())


def table_gap(setting: Setting, table: str, *words: object) -> Iterator[str]:
    """Runs a command on the device and on the CPU, and compares the coefficients in the table that it writes."""
    device, values, seconds = training.device_of(setting), {}, {}
    for place in {device, "cpu"}:
        out, start = setting.folder / f"{words[0]} on {place}", time.perf_counter()
        training.command(*words, "--out", out, "--device", place)
        seconds[place] = time.perf_counter() - start
        rows = sorted(csv.DictReader((out / table).read_text().splitlines()), key=lambda row: row["case"])
        values[place] = np.array([[float(row["cd"]), float(row["cl"])] for row in rows])
    gap = _relative_gap(values[device], values["cpu"], table)
    times = "" if setting.rehearsal else f"; {seconds[device]:.1f} s, and {seconds['cpu']:.1f} s on the CPU"
    yield f"  `{words[0]}` of {len(values[device])} shapes on {device}: within {gap:.1e} of the CPU's{times}"


def commands(setting: Setting) -> Iterator[str]:
    run, (vertices, faces) = _default_run(setting), _mesh(setting)
    files = [setting.folder / f"shape_{number}.stl" for number in range(2 if setting.rehearsal else 5)]
    for number, path in enumerate(files):
        write_stl(path, (vertices * np.float32([1, 1 - 0.02 * number, 1]))[faces])
    yield from table_gap(setting, "forces.csv", "predict", run, *files, "--only", "surface")
    if missing := [name for name in ("plotly", "jinja2") if importlib.util.find_spec(name) is None]:
        yield f"  `compare` was left out: its page needs {' and '.join(missing)}, which this node lacks."
    else:
        yield from table_gap(setting, "changes.csv", "compare", run, *files)
