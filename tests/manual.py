"""The code blocks of the manual's pages."""

import contextlib
import re
import shlex

from tests.helpers import ROOT, command

BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)


def python_blocks(page):
    return [code for language, _, code in BLOCK.findall((ROOT / page).read_text()) if language == "python"]


def follow(page, folder, training):
    """Runs the page's commands in that folder, with further settings for `train`. `output.txt` gets what they print."""
    blocks = [code for language, _, code in BLOCK.findall((ROOT / page).read_text()) if language == "sh"]
    commands = [shlex.split(line)[1:] for line in "".join(blocks).replace("\\\n", "").splitlines()]
    with contextlib.chdir(folder):
        outputs = [command(*words, *training * (words[0] == "train")) for words in commands]
    (folder / "output.txt").write_text("".join(outputs))
