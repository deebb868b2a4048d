"""`demo`: the whole way from raw files to a report, on the cases that ship with the package."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from domino_pipe.api import evaluate, train
from domino_pipe.config.loading import load_config
from domino_pipe.inference.files import FilePredictor
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.ingest.prepare import prepare

RAW = Path(__file__).with_name("demo_data")


def run_demo(out: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Returns the metrics."""
    prepare(RAW, out / "cases", load_config("demo", overrides))
    train(out / "cases", out / "run", "demo", overrides=overrides)
    metrics = evaluate(out / "run", out / "cases", out=out / "evaluation", split="val")
    shape = next((RAW / next(iter(metrics["cases"]))).glob("*.stl"))
    FilePredictor(TrainedModel(out / "run")).predict([shape], out / "prediction", {"inlet_velocity": 40})
    return metrics
