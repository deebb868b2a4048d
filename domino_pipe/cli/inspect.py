"""Check raw files, a store or a run, and say what is in them."""

import argparse

from domino_pipe.cli.arguments import add_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH")
    add_config(parser)


def run(args: argparse.Namespace, overrides: list[str]) -> int:
    from domino_pipe.inspection.survey import inspect
    from domino_pipe.runtime.files import local_path

    return 0 if inspect(local_path(args.path, "what is inspected"), args.config, overrides, print) else 1
