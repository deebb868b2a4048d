"""The manual's examples run, its links lead somewhere, and it names every config key."""

import dataclasses
import re
import shlex
import shutil

import pytest

from domino_pipe.cli import make_parser
from domino_pipe.config import schema
from domino_pipe.config.loading import load_config
from tests.helpers import DEMO_DATA, ROOT, copy_runs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copy_runs(tmp_path / "raw", "run_1", "run_2", "run_41")
    shutil.copytree(trained, tmp_path / "run")
    shutil.copy(DEMO_DATA / "run_1/ahmed_1.stl", "new.stl")
    for code in blocks(page, "python"):
        names = {}
        exec(code, names)
        assert len(names) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_configs_load_commands_parse_and_links_resolve(page, tmp_path):
    for text in blocks(page, "yaml"):
        (tmp_path / "example.yaml").write_text(text)
        assert load_config(tmp_path / "example.yaml") != load_config()
    for line in re.findall(r"(?:^domino-pipe|-m domino_pipe) ([^\n\[#]*)", "".join(blocks(page, "sh")), re.MULTILINE):
        assert all("=" in word for word in make_parser().parse_known_args(shlex.split(line))[1])
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_every_config_key_is_documented():
    sections = [item for item in vars(schema).values() if dataclasses.is_dataclass(item)]
    words = set(re.findall(r"\w+", (ROOT / "docs/config.md").read_text()))
    assert {field.name for section in sections for field in dataclasses.fields(section)} <= words
