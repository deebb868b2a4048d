"""What several commands share."""

import argparse
import contextlib
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from domino_pipe.errors import ConfigError, listing, warn


def add_overrides(
    parser: argparse.ArgumentParser, meaning: str = "override the config, such as train.steps=100"
) -> None:
    parser.epilog = f"Any further key=value words {meaning}."


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="NAME|FILE", help="a preset's name, such as ahmed_rans, or a YAML file")
    add_overrides(parser)


def add_stores(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("stores", nargs="+", metavar="STORE", help="a folder or an s3:// address; or several")


def paths_and_settings(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Separates paths from `key=value` words, which argparse cannot do."""
    settings = [word for word in words if re.match(r"[^/:]*=", word) and not os.path.lexists(word)]
    return [word for word in words if word not in settings], settings


def stores_and_overrides(args: argparse.Namespace, words: list[str]) -> tuple[list[str], list[str]]:
    """After an option, a word is a store only if it exists. A setting that lacks its `=` then gets the right error."""
    stores, overrides = paths_and_settings(args.stores[1:])
    later = [word for word in paths_and_settings(words)[0] if "://" in word or os.path.lexists(word)]
    return [args.stores[0], *stores, *later], [*overrides, *(word for word in words if word not in later)]


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the results")
    parser.add_argument("--checkpoint", choices=("latest", "best"), default="latest")
    parser.add_argument("--model", metavar="MODULE:NAME", help="allow the import of the run's own model")
    parser.add_argument(
        "--chunk-size", type=count, metavar="N", help="points per pass of the network; default: by the device"
    )


def add_shape_options(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument("--device", default="auto")
    add_overrides(parser, f"are flow conditions, such as {example}, or settings, such as forces.area=2.6")


def shapes_and_settings(words: Sequence[str]) -> tuple[list[Path], dict[str, Any], dict[str, Any]]:
    """The files, the conditions, and any sections of the config."""
    from domino_pipe.config.syntax import parse_overrides
    from domino_pipe.runtime.files import local_path

    settings = [word for word in words if "=" in word and not os.path.lexists(word)]
    files, given = [local_path(word, "a shape") for word in words if word not in settings], parse_overrides(settings)
    if not files:
        raise ConfigError("FILE: none was given. Name an STL or a mesh.")
    sections = {name: value for name, value in given.items() if isinstance(value, dict)}
    return files, {name: value for name, value in given.items() if name not in sections}, sections


def _number(kind: type, is_allowed: Callable[[float], bool], wanted: str) -> Callable[[str], Any]:
    """An option's `type`, whose error says what is wanted."""

    def parsed(text: str) -> Any:
        with contextlib.suppress(ValueError):
            if is_allowed(kind(text)):
                return kind(text)
        raise argparse.ArgumentTypeError(f"'{text}' is not {wanted}")

    return parsed


count = _number(int, lambda value: value > 0, "a whole number above 0")
length = _number(float, lambda value: 0 < value < math.inf, "a length above 0")
gigabytes = _number(float, lambda value: 0 <= value < math.inf, "a number of gigabytes, such as 50 or 0.5")


def warn_of_other_sections(overrides: Sequence[str], *read: str) -> None:
    """A config file serves all commands, but a word on the command line is meant for this one."""
    keys = [word.partition("=")[0] for word in overrides]
    if unread := [key for key in keys if key.partition(".")[0] not in read]:
        warn(f"{listing(unread)}: no effect here. This command reads only the sections {listing(read)}.")


def is_first_rank() -> bool:
    from domino_pipe.runtime.distributed.launchers import detect_launch

    return detect_launch().rank == 0
