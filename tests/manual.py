"""The code blocks of the manual's pages."""

import re
import shlex

from tests.helpers import ROOT

BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)


def python_blocks(page):
    return [code for language, _, code in BLOCK.findall((ROOT / page).read_text()) if language == "python"]


def shell_commands(page):
    """Each one's words, after the program's name."""
    blocks = [code for language, _, code in BLOCK.findall((ROOT / page).read_text()) if language == "sh"]
    return [shlex.split(line)[1:] for line in "".join(blocks).replace("\\\n", "").splitlines()]
