"""Score a run, and write a report."""

import argparse
from pathlib import Path

from domino_pipe.cli.arguments import (
    add_overrides,
    add_run_options,
    add_stores,
    count,
    is_first_rank,
    stores_and_overrides,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN")
    add_stores(parser)
    add_run_options(parser)
    default = "default: the shapes that were never trained on, of val, or else of test, or else of all"
    parser.add_argument("--split", choices=("train", "val", "test", "all"), help=default)
    parser.add_argument("--volume-points", type=count, metavar="N", help="score only N volume cells of each case")
    parser.add_argument("--from-geometry", action="store_true", help="score what `predict` gives for the bare shapes")
    parser.add_argument("--export", action="store_true", help="write predicted, true and error fields")
    parser.add_argument(
        "--submission", choices=("fluidsbench",), help="write every cell's prediction for a leaderboard"
    )
    parser.add_argument("--no-report", dest="report", action="store_false", help="skip report.html")
    add_overrides(parser, "set data.device, data.cache_dir or data.curated")


def run(args: argparse.Namespace, words: list[str]) -> None:
    from domino_pipe.api import evaluate
    from domino_pipe.reports.terminal import scores_text

    names = ("out", "split", "model", "checkpoint", "volume_points", "chunk_size", "export", "report", "from_geometry")
    stores, overrides = stores_and_overrides(args, words)
    options = {name: getattr(args, name) for name in names}
    metrics = evaluate(args.run, stores, overrides=overrides, submission=args.submission, **options)
    if is_first_rank():
        print(f"{scores_text(metrics)}\n\nScores: {Path(args.out, 'metrics.json')}")
        if args.submission:
            print(f"Submission: {Path(args.out, 'submission')}")
        if args.report:
            print(f"Report: {Path(args.out, 'report.html')}")
