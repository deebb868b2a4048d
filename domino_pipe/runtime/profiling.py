"""line_profiler's `@profile` when LINE_PROFILE=1; otherwise the bare function, and no import."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


def profile(function: Function) -> Function:
    if os.environ.get("LINE_PROFILE", "").lower() in ("", "0", "off", "false", "no"):
        return function
    import line_profiler

    return line_profiler.profile(function)
