"""`demo`: the whole way from raw files to a better shape, on the cases that ship with the package."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from domino_pipe.api import evaluate, train
from domino_pipe.config.loading import load_config
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.ingest.prepare import prepare
from domino_pipe.prediction.files import FilePredictor, PredictOptions
from domino_pipe.prediction.inputs import InputReader
from domino_pipe.prediction.optimization.problem import Goal
from domino_pipe.reports.comparison import write_comparison
from domino_pipe.reports.optimization import write_optimization

RAW = Path(__file__).with_name("demo_data")


def run_demo(out: Path, overrides: Sequence[str] = ()) -> tuple[dict[str, Any], list[dict[str, Any]], str]:
    """Returns the metrics, the changes from the first unseen shape to the others, and what an optimization gained."""
    prepare(RAW, out / "cases", load_config("demo", overrides))
    train(out / "cases", out / "run", "demo", overrides=overrides)
    metrics = evaluate(out / "run", out / "cases", out=out / "evaluation", split="val")
    base, *variants = (next((RAW / name).glob("*.stl")) for name in metrics["cases"])
    trained, conditions = TrainedModel(out / "run"), {"inlet_velocity": 40}
    reader = InputReader(trained, None)
    FilePredictor(trained, reader, PredictOptions()).predict([base], out / "prediction", conditions)
    changes = write_comparison(trained, reader, base, variants or [base], out / "comparison", conditions)
    if reason := trained.why_not_differentiable:
        return metrics, changes, f"This model cannot optimize a shape, since {reason}."
    # The first unseen shape lies at the edge of the model's range, with no room to move.
    start = variants[0] if variants else base
    summary = write_optimization(trained, reader, start, out / "optimization", conditions, Goal(hold=("cl",), steps=8))
    return metrics, changes, f"{summary['answer']}\nOptimization: {(out / 'optimization/report.html').resolve()}"
