"""Errors and warnings. A message names the file or key, the cause and the remedy."""

import contextlib
import difflib
import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

log = logging.getLogger("domino_pipe")
_held: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


class DataError(ValueError):
    """A file or an array cannot be used as it is."""


class ConfigError(ValueError):
    """A setting is misspelt, out of range, or impossible on this machine."""


class RankFailure(RuntimeError):
    """Another rank has died."""


class Stopped(Exception):
    """A signal ended a run, after its checkpoint was saved."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def warn(message: str) -> None:
    """Something that may make a result wrong, though the work can go on."""
    if (held := _held.get()) is None:
        warnings.warn(message, stacklevel=2)
    else:
        held.append(message)


@contextlib.contextmanager
def warnings_held_in(messages: list[str]) -> Iterator[None]:
    """`warn` only adds to the list, in this thread alone. `warnings.catch_warnings` would act on every thread."""
    token = _held.set(messages)
    try:
        yield
    finally:
        _held.reset(token)


def suggest(word: object, choices: Iterable[str]) -> str:
    """The remedy for an unknown word: the nearest choice, then all of them."""
    choices = list(choices)
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(word).lower(), by_lower_case, n=1)
    guess = f"Did you mean '{by_lower_case[close[0]]}'? " if close else ""
    return f"{guess}Choose from: {listing(choices, 40) or '(none)'}."


def listing(names: Iterable[object], most: int = 8) -> str:
    """Names joined by commas, cut short when there are many."""
    words = [str(name) for name in names]
    rest = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def printable(text: str) -> str:
    """The bytes of a file's name that are not UTF-8 become %E9 and the like, so that the text can be written."""
    return re.sub("[\udc80-\udcff]", lambda byte: f"%{ord(byte[0]) - 0xDC00:02X}", text)
