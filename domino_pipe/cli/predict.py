"""Predict fields and forces for new shapes."""

import argparse
from pathlib import Path

from domino_pipe.cli.arguments import add_run_options, add_shape_options, is_first_rank, length, shapes_and_settings
from domino_pipe.runtime.garbage import heavy_imports

_MOST_LINES = 40
_COEFFICIENTS = ("cd", "cl", "cs", "c_roll", "c_pitch", "c_yaw")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="a shape such as an STL or a STEP file, a folder of them, or a mesh"
    )
    add_run_options(parser)
    parser.add_argument("--only", choices=("surface", "volume"), help="predict one part")
    parser.add_argument("--forces-only", action="store_true", help="write no fields, which is quicker")
    parser.add_argument("--report", action="store_true", help="also write a page for each shape")
    parser.add_argument("--gradient", choices=_COEFFICIENTS, help="also write its derivative by the shape")
    parser.add_argument(
        "--smoothing", type=length, metavar="LENGTH", help="of the sensitivity; default: 4%% of the body"
    )
    parser.add_argument("--geometry", type=Path, metavar="STL", help="the body's shape, for a mesh")
    add_shape_options(parser, "inlet_velocity=40, inlet_velocity=[30,40] or alpha=[0,4,8]")


def run(args: argparse.Namespace, words: list[str]) -> None:
    with heavy_imports():
        from domino_pipe.inference.trained import TrainedModel
        from domino_pipe.prediction.files import FilePredictor, PredictOptions
        from domino_pipe.prediction.folder import POLAR_PAGE
        from domino_pipe.prediction.inputs import InputReader
        from domino_pipe.reports.polar import write_polars
        from domino_pipe.reports.prediction import write_prediction
        from domino_pipe.runtime.files import local_path

    files, conditions, sections = shapes_and_settings([*args.files, *words])
    out, reporter = local_path(args.out, "the folder for results"), write_prediction if args.report else None
    options = PredictOptions(args.only, args.forces_only, args.gradient, args.smoothing, reporter, write_polars)
    trained = TrainedModel(args.run, args.device, args.checkpoint, args.model)
    trained.say_if_no_intervals()
    predictor = FilePredictor(trained, InputReader(trained, sections, args.geometry), options, args.chunk_size)
    rows = predictor.predict(files, out, conditions)
    if is_first_rank():
        for row in rows[:_MOST_LINES]:
            forces = f"drag {float(row['drag']):.4g}, lift {float(row['lift']):.4g} {row['force_units']}"
            sizes = [f"{name} {float(size):.4g}" for name in ("area", "length") if (size := row[f"reference_{name}"])]
            print(f"{row['case']}: {', '.join(_coefficients(row))}, {forces}; reference {', '.join(sizes)}")
        if len(rows) > _MOST_LINES:
            print(f"... and {len(rows) - _MOST_LINES:,} more in forces.csv")
        for notes in dict.fromkeys(row["notes"] for row in rows if row["notes"]):
            print(notes)
        if (out / POLAR_PAGE).exists() and any(row.get("alpha") for row in rows):
            print(f"Polar: {out / POLAR_PAGE}")
        print(f"Results: {out}")


def _coefficients(row: dict[str, str]) -> list[str]:
    texts = [_shown(row, "cd"), _shown(row, "cl")]
    if row.get("cl_front"):
        texts.append(f"front {float(row['cl_front']):.4f}, rear {float(row['cl_rear']):.4f}")
    if row.get("alpha") and row.get("lift_to_drag"):
        texts.append(f"L/D {float(row['lift_to_drag']):.1f}")
    return texts


def _shown(row: dict[str, str], name: str) -> str:
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return f"{name.title()} {float(row[name]):.4f}" + (low and f" ({float(low):.3f} to {float(high):.3f})")
