"""Predict fields and forces for new shapes."""

import argparse
from pathlib import Path
from typing import Any

from domino_pipe.cli.arguments import add_overrides, add_run_options
from domino_pipe.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("files", nargs="+", metavar="FILE", help="an STL, a folder of them, or a solver's mesh")
    add_run_options(parser)
    parser.add_argument("--only", choices=("surface", "volume"), help="predict one part")
    parser.add_argument("--geometry", type=Path, metavar="STL", help="the body's shape, for a mesh")
    parser.add_argument("--device", default="auto")
    add_overrides(
        parser, "are flow conditions, such as inlet_velocity=40, or say how to read, as raw.patches=[body] does"
    )


def run(args: argparse.Namespace, conditions: list[str]) -> None:
    from domino_pipe.config.syntax import parse_overrides
    from domino_pipe.inference.files import FilePredictor
    from domino_pipe.inference.trained import TrainedModel
    from domino_pipe.runtime.files import local_path

    words = [*args.files, *conditions]
    settings = [word for word in words if "=" in word and not Path(word).exists()]
    files = [local_path(word, "a shape") for word in words if word not in settings]
    given, out = parse_overrides(settings), local_path(args.out, "the folder for results")
    if not files:
        raise ConfigError("FILE: none was given. Name an STL or a mesh.")
    trained = TrainedModel(args.run, args.device, args.checkpoint, args.model)
    raw = given.pop("raw") if isinstance(given.get("raw"), dict) else None
    for row in FilePredictor(trained, args.only, args.geometry, args.chunk_size, raw).predict(files, out, given):
        print(
            f"{row['case']}: {_shown(row, 'cd')}, {_shown(row, 'cl')}, drag {row['drag']:.4g}, lift {row['lift']:.4g}"
        )
    print(f"Results: {out}")


def _shown(row: dict[str, Any], name: str) -> str:
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return f"{name.title()} {row[name]:.4f}" + ("" if low is None else f" ({low:.3f} to {high:.3f})")
