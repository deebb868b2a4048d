"""Tells a transform where its sample comes from, also if a user's function calls that transform."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

from domino_pipe.cases.case import Case
from domino_pipe.config.schema import DataConfig
from domino_pipe.data.normalization import Normalization


class Origin(NamedTuple):
    case: Case
    normalization: Normalization
    config: DataConfig


current_origin: ContextVar[Origin | None] = ContextVar("origin", default=None)


@contextlib.contextmanager
def transforming(origin: Origin) -> Iterator[None]:
    token = current_origin.set(origin)
    try:
        yield
    finally:
        current_origin.reset(token)
