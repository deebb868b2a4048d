"""Turn raw CFD files into a case store."""

import argparse

from domino_pipe.cli.arguments import add_config, warn_of_other_sections


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("raw", metavar="RAW")
    parser.add_argument("store", metavar="STORE")
    add_config(parser)


def run(args: argparse.Namespace, overrides: list[str]) -> None:
    from domino_pipe.config.loading import load_config
    from domino_pipe.ingest.prepare import prepare

    config = load_config(args.config, overrides)
    warn_of_other_sections(overrides, "raw", "forces")
    prepare(args.raw, args.store, config)
