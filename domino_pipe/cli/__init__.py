"""The commands: parsing and printing only. Each imports what it needs, so that `--help` answers at once."""

import argparse
import atexit
import contextlib
import gc
import io
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterator, Sequence

from domino_pipe import __version__
from domino_pipe.cli import cache, compare, demo, evaluate, inspect, optimize, predict, prepare, train
from domino_pipe.cli.arguments import is_first_rank
from domino_pipe.errors import ConfigError, DataError, RankFailure, Stopped, log


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 1 for bad input, 128 plus the signal's number after a stop."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a case's name may hold letters that the terminal lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # skips a slow, last garbage collection among the objects of torch and Numba
    parser = make_parser()
    args, words = parser.parse_known_args(arguments)
    for word in words:
        if word.startswith("-"):
            parser.error(f"unrecognized argument: {word}")
    try:
        with _messages_on_stderr(args.debug):
            return args.run_command(args, words) or 0
    except (DataError, ConfigError, RankFailure) as error:
        if args.debug:
            error.__suppress_context__ = False
            traceback.print_exception(error)
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 1
    except Stopped as stop:
        print(stop, file=sys.stderr)
        return stop.exit_code
    except KeyboardInterrupt:
        print("Interrupted. What was finished is kept.", file=sys.stderr)
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again at exit
        return 141


def make_parser() -> argparse.ArgumentParser:
    description = "From raw CFD files to a trained surrogate and its predictions."
    parser = argparse.ArgumentParser("domino-pipe", description=description)
    parser.add_argument("--version", action="version", version=__version__)
    parser.add_argument("--debug", action="store_true", help="show the traceback of an error")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in (demo, inspect, prepare, cache, train, evaluate, predict, compare, optimize):
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        command.set_defaults(run_command=module.run)
        module.add_arguments(command)
        command.add_argument("--debug", action="store_true", default=argparse.SUPPRESS, help="show tracebacks")
    return parser


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)  # looked up each time, since a progress bar replaces it


@contextlib.contextmanager
def _messages_on_stderr(debug: bool) -> Iterator[None]:
    handler, level = _Stderr(), log.level
    usual = logging.INFO if is_first_rank() else logging.WARNING
    log.setLevel(logging.DEBUG if debug else usual)
    log.addHandler(handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: log.warning(f"Warning: {message}")
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
