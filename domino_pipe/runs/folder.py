"""A run's folder, whose `config.yaml` and `split.json` never replace files of those names that are the user's."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import yaml

from domino_pipe.runs.checkpoint import has_checkpoint
from domino_pipe.runs.description import Facts
from domino_pipe.runs.journal import FILE_NAME
from domino_pipe.runtime.files import foreign_file, remove_stale_temporaries, write_json, write_text
from domino_pipe.runtime.lock import locked
from domino_pipe.store.description import digest

_CONFIG_NAMES = ("config.yaml", "config.used.yaml")  # the second, if the user has the first


@contextlib.contextmanager
def output_folder(path: Path) -> Iterator[None]:
    """Keeps other jobs out of a command's folder. A new one in which nothing was written is removed again."""
    is_new = not path.exists()
    try:
        with locked(path):
            remove_stale_temporaries(path)
            yield
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                path.rmdir()


def check_run_folder(run: Path) -> None:
    """Refuses a folder in which training would replace a file that it did not write."""
    if has_checkpoint(run) or any(_is_unedited(run / name) for name in _CONFIG_NAMES):
        return
    for path in (run / "split.json", run / FILE_NAME):
        if path.exists():
            raise foreign_file(path)


def write_settings(run: Path, facts: Facts, config_file: Path | None) -> None:
    """`config_file` is the one that the user gave, and is left as it is."""
    text = _marked(yaml.safe_dump(facts["config"], sort_keys=False, default_flow_style=None))
    for path in (run / name for name in _CONFIG_NAMES):
        if path.exists() and path.read_bytes() == text.encode():
            break
        if not path.exists() or (_is_unedited(path) and not (config_file and path.samefile(config_file))):
            write_text(path, text)
            break
    else:
        raise foreign_file(path)
    write_json(run / "split.json", facts["split"])


def _marked(body: str) -> str:
    return f"# Written by `train` ({digest(body)[:8]}). Once edited, it is yours, and stays.\n{body}"


def _is_unedited(path: Path) -> bool:
    try:
        text = path.read_text(encoding="utf-8")
    except (OSError, ValueError):
        return False
    return text == _marked(text.partition("\n")[2])
