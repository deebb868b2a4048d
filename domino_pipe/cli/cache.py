"""Fill a store's cache now, instead of on first use."""

import argparse

from domino_pipe.cli.arguments import add_config, warn_of_other_sections


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", metavar="STORE")
    add_config(parser)


def run(args: argparse.Namespace, overrides: list[str]) -> None:
    from domino_pipe.training.filling import fill_for_training
    from domino_pipe.training.settings import Request

    warn_of_other_sections(overrides, "data", "split", "model")
    fill_for_training(args.store, Request(args.config, overrides))
