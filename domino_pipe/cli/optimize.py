"""Deform a shape so that its drag, or another coefficient, falls."""

import argparse

from domino_pipe.cli.arguments import add_run_options, add_shape_options, count, length, shapes_and_settings
from domino_pipe.errors import ConfigError
from domino_pipe.runtime.garbage import heavy_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("base", metavar="BASE", help="the shape to start from, such as an STL or a STEP file")
    add_run_options(parser)
    parser.add_argument("--minimize", default="cd", metavar="NAME", help="the coefficient to lower; default: cd")
    repeated = {
        "--hold": ("NAME", "a coefficient that keeps its value, such as cl"),
        "--fix": ("PATCH", "a patch that does not move, by name or by pattern"),
        "--release": ("WHAT", "volume, symmetry or ground, which are otherwise kept"),
    }
    for flag, (name, meaning) in repeated.items():
        parser.add_argument(flag, action="append", default=[], metavar=name, help=f"{meaning}; may be repeated")
    parser.add_argument("--max-move", type=length, metavar="METRES", help="default: volume / area / 4")
    parser.add_argument("--steps", type=count, default=20, metavar="N", help="the most steps; default: 20")
    add_shape_options(parser, "inlet_velocity=40 or alpha=[2,6]")


def run(args: argparse.Namespace, words: list[str]) -> None:
    with heavy_imports():
        from domino_pipe.inference.trained import TrainedModel
        from domino_pipe.prediction.inputs import InputReader
        from domino_pipe.prediction.optimization.function import goal_of
        from domino_pipe.reports.optimization import shape_name, write_optimization
        from domino_pipe.runtime.files import local_path
        from domino_pipe.runtime.memory import keep_freed_memory

    (base, *others), conditions, sections = shapes_and_settings([args.base, *words])
    if others:
        raise ConfigError(
            f"BASE: it is one shape, so {others[0]} is one too many. Repeat a flag for each of its values."
        )
    hold, release = ([name for text in texts for name in text.split(",")] for texts in (args.hold, args.release))
    goal = goal_of(args.minimize, hold, args.fix, release, args.max_move, args.steps)
    out, trained = (
        local_path(args.out, "the folder for results"),
        TrainedModel(args.run, args.device, args.checkpoint, args.model),
    )
    trained.say_if_no_intervals()
    keep_freed_memory()
    summary = write_optimization(trained, InputReader(trained, sections), base, out, conditions, goal, args.chunk_size)
    print(summary["answer"], *[summary["stopped"]] * (len(summary["steps"]) > 1), sep="\n")
    print(f"Shape: {out / shape_name(trained)}\nSteps: {out / 'steps.csv'}\nReport: {out / 'report.html'}")
