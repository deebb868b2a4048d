"""Prepare, train, evaluate, predict, compare and optimize on a small set of real cases."""

import argparse

from domino_pipe.cli.arguments import add_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", default="demo", metavar="DIR")
    add_overrides(parser)


def run(args: argparse.Namespace, overrides: list[str]) -> None:
    from domino_pipe.demo import run_demo
    from domino_pipe.reports.terminal import changes_text, scores_text
    from domino_pipe.runtime.files import local_path

    out = local_path(args.out, "the folder for results")
    metrics, changes, optimization = run_demo(out, overrides)
    print(f"{scores_text(metrics)}\n\n{changes_text(changes)}")
    print(f"\nFields and forces for an unseen STL: {out / 'prediction'}")
    print(f"Scores: {out / 'evaluation/metrics.json'}\nReport: {(out / 'evaluation/report.html').resolve()}")
    print(f"Comparison: {(out / 'comparison/report.html').resolve()}\n\n{optimization}")
