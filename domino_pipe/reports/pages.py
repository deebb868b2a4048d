"""Self-contained HTML pages, in which the user's text stays text."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2

from domino_pipe.errors import printable
from domino_pipe.runtime.files import write_text


def write_page(path: Path, template: str, **content: Any) -> None:
    loader = jinja2.PackageLoader("domino_pipe.reports")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["embedded"] = _embedded
    write_text(path, printable(environment.get_template(template).render(**content).lstrip()))


def _embedded(figure: Any) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110, bbox_inches="tight")
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()
