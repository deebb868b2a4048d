"""Train a surrogate, or resume a run."""

import argparse

from domino_pipe.cli.arguments import add_config, add_stores, stores_and_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stores(parser)
    parser.add_argument("--out", required=True, metavar="RUN", help="the run's folder")
    add_config(parser)


def run(args: argparse.Namespace, words: list[str]) -> None:
    from domino_pipe.api import train

    stores, overrides = stores_and_overrides(args, words)
    train(stores, args.out, args.config, overrides=overrides)
