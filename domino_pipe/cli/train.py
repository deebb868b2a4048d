"""Train a surrogate, or resume a run."""

import argparse

from domino_pipe.cli.arguments import add_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    parser.add_argument("--out", required=True, metavar="RUN", help="the run's folder")
    add_config(parser)


def run(args: argparse.Namespace, overrides: list[str]) -> None:
    from domino_pipe.api import train

    train(args.store, args.out, args.config, overrides=overrides)
