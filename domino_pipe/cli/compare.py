"""Rank variants of a shape by their change in drag, and show where it comes from."""

import argparse

from domino_pipe.cli.arguments import add_run_options, add_shape_options, is_first_rank, shapes_and_settings
from domino_pipe.errors import ConfigError
from domino_pipe.runtime.garbage import heavy_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("base", metavar="BASE", help="the baseline's STL")
    parser.add_argument("variants", nargs="+", metavar="VARIANT", help="an STL, or a folder of them")
    add_run_options(parser)
    add_shape_options(parser, "inlet_velocity=40")


def run(args: argparse.Namespace, words: list[str]) -> None:
    with heavy_imports():
        from domino_pipe.inference.trained import TrainedModel
        from domino_pipe.prediction.inputs import InputReader
        from domino_pipe.reports.comparison import write_comparison
        from domino_pipe.reports.terminal import changes_text
        from domino_pipe.runtime.files import local_path

    (base, *variants), conditions, sections = shapes_and_settings([args.base, *args.variants, *words])
    if not variants:
        raise ConfigError("VARIANT: none was given. Name an STL, or a folder of them, after the baseline.")
    out = local_path(args.out, "the folder for results")
    trained = TrainedModel(args.run, args.device, args.checkpoint, args.model)
    trained.say_if_no_intervals()
    rows = write_comparison(trained, InputReader(trained, sections), base, variants, out, conditions, args.chunk_size)
    if is_first_rank():
        remarks = (
            f"Every change is on the baseline's reference area, {rows[0]['reference_area']:.5g}. {rows[0]['notes']}"
        )
        print(
            f"{changes_text(rows)}\n\n{remarks.strip()}\nChanges: {out / 'changes.csv'}\nReport: {out / 'report.html'}"
        )
