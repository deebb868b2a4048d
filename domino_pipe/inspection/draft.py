"""A config in the making, with the reason for each value, and the file that it is written to."""

import json
import os
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from domino_pipe.config.loading import load_config
from domino_pipe.config.schema import Config
from domino_pipe.errors import DataError
from domino_pipe.runtime.files import write_text
from domino_pipe.runtime.lock import in_turn
from domino_pipe.store.description import digest

_LEGEND = "A starter config. Check each GUESS against its reason. SET marks what the files cannot tell."


class Draft:
    """Values by dotted key. What the user gave is never replaced."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._given = dict(_flat(given))
        self.values = dict(self._given)
        self._reasons = dict.fromkeys(self._given, "Given on the command line.")
        self.notes: list[str] = []

    def guess(self, key: str, value: Any, reason: str) -> None:
        self._put(key, value, f"GUESS: {reason}")

    def ask(self, key: str, placeholder: Any, question: str) -> None:
        self._put(key, placeholder, f"SET: {question}")

    def withdraw(self, key: str) -> None:
        if not self.is_given(key):
            self.values.pop(key, None)
            self._reasons.pop(key, None)

    def is_given(self, key: str) -> bool:
        return any(given == key or given.startswith(f"{key}.") for given in self._given)

    def is_settled(self, key: str) -> bool:
        return self.is_given(key) or self._reasons.get(key, "").startswith("GUESS")

    def open_keys(self) -> list[str]:
        """Those that are marked SET."""
        return [key for key in self.values if not self.is_settled(key)]

    def config(self, changes: Mapping[str, Any] | None = None) -> Config:
        return load_config(None, self.values | dict(changes or {}))

    def text(self) -> str:
        lines = [line for note in (_LEGEND, *self.notes) for line in _comment(note, "")]
        opened: list[str] = []
        for key in sorted(self.values, key=lambda key: (not key.startswith("raw."), key.split(".")[:-1])):
            *sections, name = key.split(".")
            for depth, section in enumerate(sections):
                if opened[: depth + 1] != sections[: depth + 1]:
                    lines.append(f"{'  ' * depth}{section}:")
            opened, indent = sections, "  " * len(sections)
            lines += _comment(self._reasons[key], indent)
            lines.append(f"{indent}{name}: {json.dumps(self.values[key], ensure_ascii=False)}")
        return "\n".join(lines) + "\n"

    def _put(self, key: str, value: Any, reason: str) -> None:
        if not self.is_given(key):
            self.values[key], self._reasons[key] = value, reason


def check_replaceable(path: Path) -> None:
    """Refuses a file that is not an unedited starter config."""
    try:
        text = path.read_text(encoding="utf-8")
    except (OSError, ValueError):
        text = ""
    if os.path.lexists(path) and text != _marked(text.partition("\n")[2]):
        raise DataError(
            f"{path}: it would be replaced, but `inspect` did not write it, or it was edited since. Move it, or "
            "choose another --write-config."
        )


def write_config(path: Path, draft: Draft) -> None:
    """Jobs that write the same file take turns."""
    with in_turn(path.with_name(f".{path.name}.lock")):
        check_replaceable(path)
        write_text(path, _marked(draft.text()))


def _marked(body: str) -> str:
    return f"# Written by `inspect` ({digest(body)[:8]}). Once edited, it is yours, and stays.\n{body}"


def _comment(text: str, indent: str) -> list[str]:
    return [f"{indent}# {line}" for line in textwrap.wrap(text, 114 - len(indent), break_on_hyphens=False)]


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
