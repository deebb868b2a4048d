"""Self-contained HTML pages, in which the user's text stays text. Each carries its own copy of Plotly."""

import base64
import functools
import importlib.resources
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from domino_pipe.errors import printable
from domino_pipe.runtime.files import write_text


def write_page(
    path: Path,
    template: str,
    answer: str,
    facts: dict[str, str],
    viewer: dict[str, Any] | None = None,
    charts: Sequence[Any] = (),
    **content: Any,
) -> None:
    """`answer` opens the page, and `facts` say how to read its numbers. `viewer` is what `scenes.viewer_of` gives."""
    loader = jinja2.PackageLoader("domino_pipe.reports")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = environment.get_template(template).render(
        answer=answer, facts=facts, viewer=viewer, charts=list(charts), library=_library(), **content
    )
    write_text(path, printable(page.lstrip()))


def deflated(content: bytes) -> str:
    """As text that a browser can unpack by itself."""
    return base64.b64encode(zlib.compress(content)).decode()


@functools.cache
def _library() -> str:
    return deflated((importlib.resources.files("plotly") / "package_data/plotly.min.js").read_bytes())
